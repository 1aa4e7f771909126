/** In place of a server: a worker runs the bundle, and keeps the templates in this browser. */
import { Problem } from "./problem.js";

const worker = new Worker("worker.js", { type: "module" });
const failed = new Promise((_, reject) => {
  worker.onerror = () => reject(new Problem({ error: "The model didn't load. Go online, and reload the page." }));
});

function call(method) {
  return (...values) => {
    const { port1, port2 } = new MessageChannel();
    worker.postMessage({ method, values }, [port2]);
    const answered = new Promise((resolve, reject) => {
      port1.onmessage = ({ data }) => (data.error ? reject(new Problem(data)) : resolve(data));
    });
    return Promise.race([answered, failed]).finally(() => port1.close());
  };
}

export const backend = {
  locate: call("locate"),
  verify: call("verify"),
  identify: call("identify"),
  list: call("list"),
  remove: call("remove"),
  enrol(...values) {
    navigator.storage?.persist?.(); // or the browser may clear the templates when space runs low
    return call("enrol")(...values);
  },
};

navigator.serviceWorker?.register("offline.js");
