/** The three photos of one hand. They are kept through any failure, and only a bad one is asked for again. */
import { backend } from "./backend.js";
import { Problem } from "./problem.js";
import { say, short } from "./result.js";

export const PHOTOS = 3;

export class Enrolment {
  photos = [];

  constructor(name, hand, onChange) {
    Object.assign(this, { name, hand, onChange });
  }

  async fromCamera(guide, signal) {
    let why = "";
    for (;;) {
      while (this.photos.length < PHOTOS) {
        say(`${why}Show your ${this.hand} palm for photo ${this.photos.length + 1} of ${PHOTOS}.`, why && "retry");
        this.#keep([...this.photos, await guide.take(true, signal)]);
        why = "";
      }
      why = await this.#store();
      if (!why) return;
    }
  }

  async fromFiles(files) {
    let why = "";
    for (const file of files) {
      if (this.photos.length === PHOTOS) break;
      const { flaw } = await backend.locate(file).catch((error) => {
        if (!error.reason) throw error;
        return { flaw: error };
      });
      if (flaw) why = `${file.name} can't be used. ${flaw.advice} `;
      else this.#keep([...this.photos, file]);
    }
    if (this.photos.length === PHOTOS) why = await this.#store();
    if (why || this.photos.length) {
      say(`${why}Press the button again for photo ${this.photos.length + 1} of ${PHOTOS}.`, why && "retry");
    }
  }

  /** Returns why some photos were dropped, or nothing when the enrolment is over. */
  async #store(replace = false) {
    say("Enrolling…");
    try {
      await backend.enrol(this.name, this.hand, this.photos, replace);
      say(`The ${this.hand} palm of ${short(this.name)} is enrolled.`, "success");
    } catch (error) {
      const bad = error.photos ?? (error.photo ? [error.photo] : null);
      if (bad) {
        this.#keep(this.photos.filter((_, index) => !bad.includes(index + 1)));
        return `${error.advice ?? (bad.length > 1 ? "The photos don't match." : "One photo didn't match.")} `;
      }
      if (typeof error.replaceable !== "boolean") {
        throw new Problem({ error: `${error.message} Your photos are kept: press the button again.` });
      }
      if (error.replaceable && confirm(`Replace the enrolled palm of ${this.name}?`)) return this.#store(true);
      say(error.replaceable ? "The enrolled palm was kept." : error.message, "retry");
    }
    this.#keep([]);
    return "";
  }

  #keep(photos) {
    this.photos = photos;
    this.onChange();
  }
}
