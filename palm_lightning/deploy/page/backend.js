/** The server of `palm-lightning serve`. The static site has a module of this name that stays on the device. */
import { Problem } from "./problem.js";

const QUICK = 8; // seconds to wait for an answer
const SLOW = 60;

async function request(method, path, { query = {}, body, type = "application/octet-stream", seconds = SLOW }) {
  const headers = { "Content-Type": type, Authorization: `Bearer ${location.hash.slice(1)}` };
  const signal = AbortSignal.timeout(1000 * seconds);
  let response;
  let answer;
  try {
    response = await fetch(`api/${path}?${new URLSearchParams(query)}`, { method, headers, body, signal });
    answer = await response.json();
  } catch {
    if (signal.aborted) throw new Problem({ error: "The server doesn't answer. Wait a little, or restart it." });
    if (response) throw new Problem({ error: `The server failed with status ${response.status}. Its log says why.` });
    throw new Problem({ error: "The server can't be reached. Check the network, and that the server is running." });
  }
  if (!response.ok) throw new Problem(answer);
  return answer;
}

function base64(photo) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.slice(reader.result.lastIndexOf(",") + 1));
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(photo);
  });
}

export const backend = {
  locate: (photo, live) => request("POST", "locate", { body: photo, seconds: live ? QUICK : SLOW }),
  verify: (name, photo) => request("POST", "verify", { query: { name }, body: photo }),
  identify: (photo) => request("POST", "identify", { body: photo }),
  list: (query) => request("GET", "palms", { query, seconds: QUICK }),
  remove: (name, hand) => request("DELETE", "palms", { query: { name, hand } }),
  async enrol(name, hand, photos, replace) {
    const body = JSON.stringify({ name, hand, replace, photos: await Promise.all(photos.map(base64)) });
    return request("POST", "palms", { body, type: "application/json" });
  },
};
