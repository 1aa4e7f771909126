/** Answers the page's calls one at a time, off the thread that draws the camera. */
import { Bundle } from "./bundle.js";
import { Gallery } from "./gallery.js";
import { Verifier } from "./verifier.js";

const opening = Promise.all([Bundle.open(), Gallery.open()]).then((parts) => new Verifier(...parts));
let queue = Promise.resolve();

async function answer({ method, values }) {
  try {
    const verifier = await opening;
    return { ...(await verifier[method](...values)), warning: verifier.bundle.settings.warning };
  } catch (error) {
    return { ...error, error: error.message ?? String(error) };
  }
}

self.onmessage = ({ data, ports: [port] }) => {
  queue = queue.then(async () => port.postMessage(await answer(data)));
};
