const element = (id) => document.getElementById(id);
const [camera, overlay, nameField] = ["camera", "overlay", "name"].map(element);
const FAILED_SCAN = 422;

// An enrolment's photos wait here until all three are taken, so the server stores all or nothing.
let pending = { left: [], right: [] };
let enrolled = [];
let facing = "environment";

async function api(method, path, query, body, type = "application/octet-stream") {
  const headers = { "Content-Type": type, Authorization: `Bearer ${location.hash.slice(1)}` };
  const response = await fetch(`api/${path}?${new URLSearchParams(query)}`, { method, headers, body });
  const answer = await response.json();
  element("warning").textContent = answer.warning ?? "";
  element("warning").hidden = !answer.warning;
  if (!response.ok) throw Object.assign(new Error(answer.error), { status: response.status });
  return answer;
}

function say(text, kind = "") {
  Object.assign(element("result"), { textContent: text, className: kind });
}

function showHands() {
  for (const hand of ["left", "right"]) {
    const done = enrolled.includes(hand);
    const thirds = done ? 3 : pending[hand].length;
    element(hand).dataset.thirds = thirds;
    element(hand).firstChild.textContent = `${done ? "Reset" : "Enrol"} ${hand} `;
    element(hand).lastChild.textContent = `${thirds}/3`;
  }
}

async function refresh() {
  const name = nameField.value;
  const { hands } = await api("GET", "palms", { name });
  if (name === nameField.value) enrolled = hands;
  showHands();
}

async function snapshot(longestSide) {
  const scale = Math.min(1, longestSide / Math.max(camera.videoWidth, camera.videoHeight));
  const canvas = document.createElement("canvas");
  [canvas.width, canvas.height] = [camera.videoWidth * scale, camera.videoHeight * scale];
  canvas.getContext("2d").drawImage(camera, 0, 0, canvas.width, canvas.height);
  const photo = await new Promise((resolve) => canvas.toBlob(resolve, "image/jpeg", 0.92));
  return { photo, width: canvas.width, height: canvas.height };
}

async function takePhoto() {
  if (!element("upload").checked && camera.videoWidth) return (await snapshot(1280)).photo;
  const picker = element("file");
  picker.value = "";
  return new Promise((resolve) => {
    picker.onchange = picker.oncancel = () => resolve(picker.files[0]);
    picker.click();
  });
}

function base64(photo) {
  return new Promise((resolve) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.split(",")[1]);
    reader.readAsDataURL(photo);
  });
}

async function enrol(name, hand) {
  if (enrolled.includes(hand)) {
    if (!confirm(`Delete the ${hand} palm of ${name}?`)) return;
    await api("DELETE", "palms", { name, hand });
    return say(`The ${hand} palm was deleted.`);
  }
  const photo = await takePhoto();
  if (!photo) return;
  await api("POST", "locate", {}, photo);
  pending[hand].push(await base64(photo));
  if (pending[hand].length < 3) return say(`Photo ${pending[hand].length} of 3. Move the hand a little.`);
  await api("POST", "palms", {}, JSON.stringify({ name, hand, photos: pending[hand].splice(0) }), "application/json");
  say(`The ${hand} palm is enrolled.`, "success");
}

async function verify(name) {
  const photo = await takePhoto();
  if (!photo) return;
  const { match } = await api("POST", "verify", { name }, photo);
  say(match ? "Verification succeeded." : "Verification failed.", match ? "success" : "failure");
}

function onPress(id, action) {
  element(id).onclick = async () => {
    if (!nameField.value.trim()) return say("Type a name first.", "retry");
    const controls = ["left", "right", "verify", "name"].map(element);
    controls.forEach((control) => (control.disabled = true));
    say("Working…");
    try {
      await action(nameField.value, id);
      if (element("result").textContent === "Working…") say("Cancelled.");
    } catch (error) {
      say(error.status === FAILED_SCAN ? `Scan failed, try again: ${error.message}.` : error.message, "retry");
    }
    await refresh().catch(showHands);
    controls.forEach((control) => (control.disabled = false));
  };
}

function draw(found, width, height) {
  Object.assign(overlay, { width, height }); // which also clears it
  element("hint").textContent = found ? "Palm found" : "Show an open palm";
  if (!found) return;
  const pen = Object.assign(overlay.getContext("2d"), { lineWidth: width / 130, lineCap: "round" });
  for (const [points, colour] of [[found.corners, "#3ee07f"], [found.frame, "#ffd23e"]]) {
    pen.strokeStyle = colour;
    pen.beginPath();
    points.forEach(([x, y]) => pen.lineTo(x, y));
    pen.closePath();
    pen.stroke();
  }
}

async function track() {
  if (camera.videoWidth && !document.hidden && !element("upload").checked) {
    const { photo, width, height } = await snapshot(480);
    draw(await api("POST", "locate", {}, photo).catch(() => null), width, height);
  }
  setTimeout(track, 100);
}

async function useCamera() {
  camera.srcObject?.getTracks().forEach((track) => track.stop());
  camera.srcObject = null;
  draw(null, 1, 1);
  if (!element("upload").checked) {
    try {
      const video = { facingMode: facing, width: { ideal: 1280 }, height: { ideal: 960 } };
      camera.srcObject = await navigator.mediaDevices.getUserMedia({ video });
      return;
    } catch {
      element("upload").checked = true;
    }
  }
  element("hint").textContent = "No camera in use: each button asks for a photo";
}

onPress("left", enrol);
onPress("right", enrol);
onPress("verify", verify);
element("upload").onchange = useCamera;
element("flip").onclick = () => {
  facing = facing === "user" ? "environment" : "user";
  useCamera();
};
nameField.oninput = () => {
  [pending, enrolled] = [{ left: [], right: [] }, []];
  refresh().catch((error) => say(error.message, "retry"));
};
nameField.oninput();
useCamera();
track();
