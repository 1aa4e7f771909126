/** The decisions of `deploy/decisions.py` and `deploy/enrolment.py`. A test holds the two equal. */
import { firstRow } from "./bundle.js";
import { Problem } from "./problem.js";

const MINUTE = 60_000;

function checkedName(typed) {
  const name = typed.normalize("NFC").trim();
  if (/^[^\p{Cc}\p{Cs}]{1,200}$/u.test(name)) return name;
  throw new Problem({ error: "A name has 1 to 200 characters, and no control characters." });
}

/** Each green pixel less its four neighbours. It is mostly noise, which no two photos share. */
function detail({ rois: { data, dims } }) {
  const side = dims.at(-1);
  return Float32Array.from({ length: (side - 2) ** 2 }, (_, index) => {
    const at = side * (side + 1 + Math.floor(index / (side - 2))) + 1 + (index % (side - 2));
    return 4 * data[at] - data[at - 1] - data[at + 1] - data[at - side] - data[at + side];
  });
}

const dot = (a, b) => a.reduce((sum, value, index) => sum + value * b[index], 0);
const correlation = (a, b) => dot(a, b) / Math.sqrt(dot(a, a) * dot(b, b));

export class Verifier {
  #failures = []; // each failed attempt is another chance of a false accept

  constructor(bundle, gallery) {
    Object.assign(this, { bundle, gallery, settings: bundle.settings });
  }

  async locate(photo) {
    const { frame, corners, enrolmentFlaw, refused } = await this.bundle.look(photo);
    return { frame, corners, flaw: enrolmentFlaw && { ...this.settings.failures[enrolmentFlaw], refused } };
  }

  async list({ name = "", search = "" }) {
    const named = name && checkedName(name);
    const wanted = (palm) =>
      named ? palm.name === named : palm.name.toLowerCase().includes(search.trim().toLowerCase());
    const palms = (await this.gallery.palms())
      .filter(wanted)
      .map((palm) => ({ name: palm.name, hand: palm.hand, outdated: palm.weights !== this.settings.weights }));
    const hands = palms.filter((palm) => named && !palm.outdated).map((palm) => palm.hand);
    return { hands, palms, total: palms.length };
  }

  async remove(name, hand) {
    await this.gallery.change([{ name: checkedName(name), hand }]);
  }

  async verify(typed, photo) {
    const name = checkedName(typed);
    const palms = (await this.#usablePalms()).filter((palm) => palm.name === name);
    if (!palms.length) throw new Problem({ error: `${name} is not enrolled.` });
    return this.#decide(name, photo, palms);
  }

  async identify(photo) {
    const palms = await this.#usablePalms();
    if (!palms.length) throw new Problem({ error: "Nobody is enrolled." });
    return this.#decide(null, photo, palms);
  }

  async enrol(typed, hand, photos, replace) {
    const [name, scans] = [checkedName(typed), await this.#scansToEnrol(photos)];
    const added = {
      name,
      hand,
      weights: this.settings.weights,
      templates: scans.map((scan) => firstRow(scan.templates)),
    };
    await navigator.locks.request("enrolling", async () => {
      const palms = await this.#usablePalms();
      const own = palms.find((palm) => palm.name === name && palm.hand === hand);
      const threshold = this.bundle.threshold(this.settings.surely_enrolled * palms.length);
      for (const palm of palms.filter((other) => other !== own)) {
        for (const scan of scans) {
          if ((await this.bundle.score(scan, palm.templates)) < threshold) continue;
          const error = `This palm is already enrolled as ${palm.name} (${palm.hand} hand). Delete that first.`;
          throw new Problem({ error, replaceable: false });
        }
      }
      if (own && !replace)
        throw new Problem({ error: `${name} is already enrolled (${hand} hand).`, replaceable: true });
      await this.gallery.change([], added);
    });
    return { enrolled: true };
  }

  async #usablePalms() {
    return (await this.gallery.palms()).filter((palm) => palm.weights === this.settings.weights);
  }

  async #scansToEnrol(photos) {
    const scans = [];
    for (const [index, photo] of photos.entries()) {
      const scanning = this.bundle.scan(photo, true);
      scans.push(await scanning.catch((error) => Promise.reject(Object.assign(error, { photo: index + 1 }))));
    }
    const details = scans.map(detail);
    const repeats = (later, index) =>
      details.slice(0, index).some((each) => correlation(each, later) > this.settings.same_photo);
    if (details.some(repeats)) throw this.bundle.failure("repeated", details.findIndex(repeats) + 1);

    const strays = new Set(scans.length > 1 ? scans : []);
    for (const probe of scans) {
      for (const other of scans.filter((each) => each !== probe)) {
        if (!strays.has(probe) && !strays.has(other)) continue;
        if ((await this.bundle.score(probe, [firstRow(other.templates)])) >= this.bundle.threshold()) {
          strays.delete(probe);
          strays.delete(other);
        }
      }
    }
    if (!strays.size) return scans;
    const numbers = [...strays].map((scan) => scans.indexOf(scan) + 1);
    throw new Problem({ error: "The photos don't all match, so nothing was enrolled.", photos: numbers });
  }

  async #decide(name, photo, palms) {
    const scan = await this.bundle.scan(photo);
    this.#failures = this.#failures.filter(({ time }) => time > Date.now() - MINUTE);
    const limiting = this.#failures.filter((failure) => failure.name === name).at(-this.settings.failures_a_minute);
    if (limiting) {
      const seconds = Math.ceil((limiting.time + MINUTE - Date.now()) / 1000);
      throw new Problem({ error: `Too many failed attempts. Try again in ${seconds} s.`, retry_after: seconds });
    }
    let best = { score: -Infinity };
    for (const palm of palms) {
      const score = await this.bundle.score(scan, palm.templates);
      if (score > best.score) best = { score, name: palm.name, hand: palm.hand };
    }
    this.#failures.push({ name, time: Date.now() }); // before `accepts`, since a score in doubt counts too
    if (!this.bundle.accepts(scan, best.score, palms.length)) return { match: false, name: null, hand: null };
    this.#failures.pop();
    return { match: true, name: best.name, hand: best.hand };
  }
}
