/** One camera stream at a time, and the true cause when there is none. */

const LONGEST_SIDE = 1280; // what a bundle works at
const FAULTS = {
  NotAllowedError: "The camera isn't allowed. Allow it in the browser's settings for this site, or use files.",
  NotFoundError: "This device has no camera. Use files instead.",
  NotReadableError: "Another app is using the camera. Close it, or use files.",
};

export class Camera {
  #facing = "environment";
  #starts = 0;
  #canvas = document.createElement("canvas");

  /** `onFault` is given a sentence when the camera can't start, or stops by itself. */
  constructor(video, onFault) {
    Object.assign(this, { video, onFault });
  }

  get running() {
    return Boolean(this.video.srcObject) && this.video.readyState >= HTMLMediaElement.HAVE_CURRENT_DATA;
  }

  async start() {
    this.stop();
    const start = this.#starts;
    if (!navigator.mediaDevices) return this.onFault("A camera needs an https address. Open one, or use files.");
    try {
      const video = { facingMode: this.#facing, width: { ideal: LONGEST_SIDE }, height: { ideal: 960 } };
      const stream = await navigator.mediaDevices.getUserMedia({ video });
      const [track] = stream.getTracks();
      if (start !== this.#starts) return track.stop(); // it was stopped or switched while this one opened
      track.addEventListener("ended", () => {
        this.stop();
        this.onFault("The camera has stopped. Try it again, or use files.");
      });
      this.video.srcObject = stream;
      this.video.parentElement.classList.toggle("mirrored", track.getSettings().facingMode === "user");
    } catch (error) {
      if (start === this.#starts)
        this.onFault(FAULTS[error.name] ?? `The camera failed (${error.message}). Use files.`);
    }
  }

  stop() {
    this.#starts += 1;
    for (const track of this.video.srcObject?.getTracks() ?? []) track.stop();
    this.video.srcObject = null;
  }

  turnAround() {
    this.#facing = this.#facing === "user" ? "environment" : "user";
  }

  /** The present frame as a JPEG, with the stream that it came from. */
  async snapshot() {
    const { videoWidth, videoHeight, srcObject: stream } = this.video;
    const scale = Math.min(1, LONGEST_SIDE / Math.max(videoWidth, videoHeight));
    const size = { width: Math.round(videoWidth * scale), height: Math.round(videoHeight * scale) };
    Object.assign(this.#canvas, size).getContext("2d").drawImage(this.video, 0, 0, size.width, size.height);
    const photo = await new Promise((resolve) => this.#canvas.toBlob(resolve, "image/jpeg", 0.92));
    return { photo, size, stream };
  }
}
