/** Watches the camera, says what to change, and takes a photo when the palm is good and still. */
import { backend } from "./backend.js";
import { setText, sleep } from "./elements.js";
import { clearPalm, drawPalm } from "./overlay.js";

// Movements are shares of the ROI's side.
const STILL = 0.05;
const ANOTHER_POSE = 0.1;
const STILL_MILLISECONDS = 400; // in which a camera also focuses

function movement(from, to) {
  const distance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);
  return Math.max(...to.map((corner, index) => distance(corner, from[index]))) / distance(to[0], to[1]);
}

export class Guide {
  #wanted = null; // the photo that is being waited for
  #held = null; // where the palm came to rest, and when
  #lastEnrolled = null; // where the last photo showed the palm, until it has left that place

  constructor(camera) {
    this.camera = camera;
  }

  /** The next good photo. For `enrolling`, it must be better, and show another pose than the last. */
  take(enrolling, signal) {
    signal.throwIfAborted();
    this.#held = null;
    return new Promise((resolve, reject) => {
      this.#wanted = { enrolling, resolve, signal };
      signal.addEventListener("abort", () => reject(signal.reason));
    });
  }

  async watch() {
    for (;;) await sleep(this.camera.running && !document.hidden ? await this.#look() : 100);
  }

  /** Returns the milliseconds until the next look. */
  async #look() {
    const { photo, size, stream } = await this.camera.snapshot();
    const takenAt = performance.now();
    const found = await backend.locate(photo, true).catch((error) => error);
    if (stream !== this.camera.video.srcObject) return 0;
    if (found instanceof Error) {
      clearPalm();
      setText("hint", found.advice ?? found.message);
      this.#held = null;
      if (found.reason) this.#lastEnrolled = null;
      return found.reason ? 50 : 1000;
    }
    drawPalm(found, size);
    setText("hint", this.#judge(found, photo, takenAt));
    return 50;
  }

  /** Takes the photo if it is wanted and good. Returns what to tell the person. */
  #judge({ corners, flaw }, photo, takenAt) {
    const wanted = this.#wanted?.signal.aborted ? null : this.#wanted;
    if (this.#lastEnrolled && movement(this.#lastEnrolled, corners) > ANOTHER_POSE) this.#lastEnrolled = null;
    if (flaw && (flaw.refused || !wanted || wanted.enrolling)) {
      this.#held = null;
      return flaw.advice;
    }
    if (!wanted) return "Your palm is in view.";
    if (wanted.enrolling && this.#lastEnrolled) return "Move your hand a little, for another view.";
    if (!this.#held || movement(this.#held.corners, corners) > STILL) this.#held = { corners, since: takenAt };
    if (takenAt - this.#held.since < STILL_MILLISECONDS) return "Hold still…";
    if (wanted.enrolling) this.#lastEnrolled = corners;
    this.#wanted = null;
    wanted.resolve(photo);
    return "The photo is taken.";
  }
}
