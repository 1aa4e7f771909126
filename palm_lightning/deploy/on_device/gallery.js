/** Enrolled palms in IndexedDB (format 1): a `name`, a `hand`, the model's `weights` and the `templates` of each. */
import { Problem } from "./problem.js";

const FORMAT = 1;

function settled(source, success) {
  return new Promise((resolve, reject) => {
    source[success] = () => resolve(source.result);
    source.onerror = source.onabort = ({ target }) => {
      reject(new Problem({ error: `This browser's storage can't be used (${target.error?.message}).` }));
    };
  });
}

export class Gallery {
  static async open() {
    // Two sites may share an origin, and each keeps its own palms.
    const request = indexedDB.open(`palms of ${new URL(".", location).pathname}`, FORMAT);
    request.onupgradeneeded = () => request.result.createObjectStore("palms", { keyPath: ["name", "hand"] });
    return Object.assign(new Gallery(), { database: await settled(request, "onsuccess") });
  }

  /** By name. */
  palms() {
    return settled(this.database.transaction("palms").objectStore("palms").getAll(), "onsuccess");
  }

  /** Deletes and adds in one step, which happens whole or not at all. */
  change(deleted, added) {
    const transaction = this.database.transaction("palms", "readwrite", { durability: "strict" });
    for (const { name, hand } of deleted) transaction.objectStore("palms").delete([name, hand]);
    if (added) transaction.objectStore("palms").put(added);
    return settled(transaction, "oncomplete");
  }
}
