/** The bundle's graphs in ONNX Runtime Web, as `deploy/bundle.py` runs them. Every constant comes from site.json. */
import { Problem } from "./problem.js";
import { env, InferenceSession, Tensor } from "./runtime/ort.js";

env.wasm.numThreads = 1; // more need headers that most static hosts can't send
env.logLevel = "error";

async function download(name) {
  const response = await fetch(name).catch(() => null);
  if (!response?.ok) throw new Problem({ error: `${name} didn't load. Go online, and reload the page.` });
  return response;
}

async function openGraph([name, expected]) {
  const content = await (await download(`${name}.onnx`)).arrayBuffer();
  const digest = new Uint8Array(await crypto.subtle.digest("SHA-256", content));
  if (Array.from(digest, (byte) => byte.toString(16).padStart(2, "0")).join("") !== expected) {
    throw new Problem({ error: `${name}.onnx is damaged. The site must be published again.` });
  }
  return [name, await InferenceSession.create(content)];
}

/** The first of a tensor's rows, as a plain object that can be stored. */
export function firstRow({ type, data, dims }) {
  return { type, data: data.slice(0, data.length / dims[0]), dims: [1, ...dims.slice(1)] };
}

const tensor = ({ type, data, dims }) => new Tensor(type, data, dims);
const pairs = ({ data }) =>
  Array.from({ length: data.length / 2 }, (_, index) => [data[2 * index], data[2 * index + 1]]);

export class Bundle {
  static async open() {
    if (!isSecureContext) throw new Problem({ error: "This site needs an https address." });
    const settings = await (await download("site.json")).json();
    const graphs = Object.fromEntries(await Promise.all(Object.entries(settings.sha256).map(openGraph)));
    const { size } = settings.roi;
    // A first run is slow, while the browser is still compiling. No person should wait for that.
    const { templates } = await graphs.encode.run({
      rois: new Tensor("float32", new Float32Array(6 * size ** 2), [2, 3, size, size]),
    });
    await graphs.score.run({ probes: templates, gallery: templates });
    return Object.assign(new Bundle(), { settings, graphs });
  }

  /** For a search among this many palms. */
  threshold(palms = 1) {
    const { far, levels, per_decade: perDecade } = this.settings.calibration;
    const points = levels.map(([rate, threshold]) => [-Math.log10(rate), threshold]);
    const wanted = Math.log10(Math.max(1, palms) / far);
    const next = points.findIndex(([decades]) => decades >= wanted);
    if (next === 0) return points[0][1];
    const [decades, threshold] = points.at(next < 0 ? -1 : next - 1);
    const slope = next < 0 ? perDecade : (points[next][1] - threshold) / (points[next][0] - decades);
    return threshold + (wanted - decades) * slope;
  }

  /** Throws for a score that the photo's flaw alone could have lifted over the threshold. */
  accepts({ flaw, doubt }, score, palms) {
    if (!(score >= this.threshold(palms))) return false;
    if (score < this.threshold(palms * 10 ** doubt)) throw this.failure(flaw);
    return true;
  }

  failure(reason, photo) {
    const answer = this.settings.failures[reason];
    return new Problem(photo ? { ...answer, photo } : answer);
  }

  /** The palm's place, its ROIs and their quality. Throws where the photo shows no palm. */
  async look(photo) {
    const { statuses, flaws, unsure_statuses: unsure, strict } = this.settings;
    const pixels = await this.#pixels(photo);
    const found = await this.graphs.locate.run({ pixels });
    const reason = statuses[found.status.data[0]];
    if (unsure.includes(reason)) {
      const { flaw } = await this.graphs.diagnose.run({ pixels });
      throw this.failure(flaws[flaw.data[0]] ?? reason);
    }
    if (reason !== "found") throw this.failure(reason);
    const { rois } = await this.graphs.crop.run({ pixels, frame: found.frame });
    const [frame, corners] = [found.frame, found.corners].map(pairs);
    const quality = await this.graphs.assess.run({
      roi: tensor({ ...firstRow(rois), dims: rois.dims.slice(1) }),
      span: new Tensor("float32", [Math.hypot(corners[1][0] - corners[0][0], corners[1][1] - corners[0][1])]),
      strict: new Tensor("bool", [strict]),
    });
    const [flaw, enrolmentFlaw] = [quality.flaw, quality.enrolment_flaw].map(({ data }) => flaws[data[0]]);
    const [doubt] = quality.doubt.data;
    return { frame, corners, rois, flaw, doubt, enrolmentFlaw, refused: doubt >= this.settings.most_doubt };
  }

  /** The templates of a palm and of its mirror image. Throws where the photo is too poor. */
  async scan(photo, enrolling = false) {
    const seen = await this.look(photo);
    if (enrolling && seen.enrolmentFlaw) throw this.failure(seen.enrolmentFlaw);
    if (seen.refused) throw this.failure(seen.flaw);
    return { ...seen, templates: (await this.graphs.encode.run({ rois: seen.rois })).templates };
  }

  /** The best score of a scan with any of these stored templates. */
  async score(scan, templates) {
    let best = -Infinity;
    for (const template of templates) {
      const { scores } = await this.graphs.score.run({ probes: scan.templates, gallery: tensor(template) });
      best = Math.max(best, ...scores.data);
    }
    return best;
  }

  async #pixels(photo) {
    // As Python reads it: upright, and with no colour profile applied.
    const image = await createImageBitmap(photo, { colorSpaceConversion: "none" }).catch(() => {
      throw new Problem({ error: "This browser can't read that file. Use a JPEG or a PNG." });
    });
    const scale = Math.min(1, this.settings.working_side / Math.max(image.width, image.height));
    const [width, height] = [image.width, image.height].map((side) => Math.max(1, Math.round(side * scale)));
    const pen = new OffscreenCanvas(width, height).getContext("2d", { willReadFrequently: true });
    Object.assign(pen, { imageSmoothingQuality: "medium" }).drawImage(image, 0, 0, width, height);
    image.close();
    const rgba = pen.getImageData(0, 0, width, height).data;
    const rgb = new Uint8Array(3 * width * height);
    for (let from = 0, to = 0; to < rgb.length; from += 4, to += 3) {
      rgb[to] = rgba[from];
      rgb[to + 1] = rgba[from + 1];
      rgb[to + 2] = rgba[from + 2];
    }
    return new Tensor("uint8", rgb, [height, width, 3]);
  }
}
