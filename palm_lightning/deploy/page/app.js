/** Connects the controls to the camera, the guide and the backend. */
import { backend } from "./backend.js";
import { Camera } from "./camera.js";
import { element, setText } from "./elements.js";
import { Enrolment, PHOTOS } from "./enrolment.js";
import { Guide } from "./guide.js";
import { clearPalm } from "./overlay.js";
import { setUpPalms } from "./palms.js";
import { Problem } from "./problem.js";
import { say, sayProblem, short } from "./result.js";

const HANDS = ["left", "right"];
const camera = new Camera(element("camera"), showCameraFault);
const guide = new Guide(camera);
let enrolments = {}; // of the person whose name is typed, by hand
let enrolledHands = [];
let task = null; // aborts what a button began
let cameraFault = null;

const typedName = () => element("name").value.trim();
const usingFiles = () => element("upload").checked;

function showControls() {
  for (const hand of HANDS) {
    const [taken, enrolled] = [enrolments[hand]?.photos.length, enrolledHands.includes(hand)];
    element(hand).dataset.thirds = taken || (enrolled ? PHOTOS : 0);
    setText(hand, `${enrolled ? "Replace" : "Enrol"} ${hand}${taken ? ` ${taken}/${PHOTOS}` : ""}`);
  }
  for (const id of [...HANDS, "name", "list"]) element(id).disabled = Boolean(task);
  for (const id of ["verify", "identify"]) element(id).hidden = Boolean(task);
  element("cancel").hidden = !task;
}

async function refreshHands() {
  const name = typedName();
  const { hands, warning } = await backend.list({ name });
  setText("warning", warning ?? "");
  if (name === typedName()) enrolledHands = hands;
  showControls();
}

function changeName() {
  [enrolments, enrolledHands] = [{}, []];
  say();
  showControls();
  refreshHands().catch((error) => task || sayProblem(error));
}

function chooseFiles(multiple, signal) {
  const picker = Object.assign(element("file"), { value: "", multiple });
  return new Promise((resolve, reject) => {
    picker.onchange = () => resolve([...picker.files]);
    picker.oncancel = () => task?.abort();
    signal.addEventListener("abort", () => reject(signal.reason));
    picker.click();
  });
}

function requireName() {
  if (!typedName()) throw new Problem({ error: "Type a name first." });
  return typedName();
}

async function enrol(hand, signal) {
  enrolments[hand] ??= new Enrolment(requireName(), hand, showControls);
  const enrolment = enrolments[hand];
  if (!usingFiles()) return enrolment.fromCamera(guide, signal);
  return enrolment.fromFiles(enrolment.photos.length < PHOTOS ? await chooseFiles(true, signal) : []);
}

async function decide(ask, signal) {
  say(usingFiles() ? "Choose a photo." : "Show your palm.");
  const [photo] = usingFiles() ? await chooseFiles(false, signal) : [await guide.take(false, signal)];
  say("Checking…");
  const answer = await ask(photo);
  signal.throwIfAborted();
  return answer;
}

async function verify(signal) {
  const name = requireName();
  // A browser opens its file picker only straight after a press, so that can't wait for this answer.
  if (!usingFiles() && !(await backend.list({ name })).hands.length) {
    throw new Problem({ error: `${short(name)} is not enrolled.` });
  }
  const { match } = await decide((photo) => backend.verify(name, photo), signal);
  say(`Verification ${match ? "succeeded" : "failed"} for ${short(name)}.`, match ? "success" : "failure");
}

async function identify(signal) {
  const { match, name } = await decide(backend.identify, signal);
  say(match ? `This is ${short(name)}.` : "This palm matches nobody.", match ? "success" : "failure");
}

function onPress(id, action) {
  element(id).onclick = async () => {
    if (cameraFault) return say(cameraFault, "retry");
    task = new AbortController();
    showControls();
    try {
      await action(task.signal);
    } catch (error) {
      if (error.name === "AbortError") say("Cancelled.");
      else sayProblem(error);
    }
    task = null;
    showControls();
    refreshHands().catch(() => {}); // the result already names the cause
  };
}

function showCameraFault(message) {
  cameraFault = message;
  clearPalm();
  setText("hint", message);
  element("restart").hidden = false;
  task?.abort(new Problem({ error: message }));
}

function changeSource() {
  cameraFault = null;
  clearPalm();
  element("restart").hidden = true;
  element("flip").disabled = usingFiles();
  setText("hint", usingFiles() ? "The camera is off. Each button asks for a photo." : "Starting the camera…");
  if (usingFiles()) camera.stop();
  else camera.start();
}

for (const hand of HANDS) onPress(hand, (signal) => enrol(hand, signal));
onPress("verify", verify);
onPress("identify", identify);
element("cancel").onclick = () => task?.abort();
element("name").oninput = changeName;
element("restart").onclick = changeSource;
element("upload").onchange = () => {
  task?.abort();
  changeSource();
};
element("flip").onclick = () => {
  camera.turnAround();
  changeSource();
};
addEventListener("hashchange", changeName); // the token was added to the address
setUpPalms(changeName);
changeName();
changeSource();
guide.watch();
