"""Running a bundle, with ONNX Runtime and NumPy alone."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from palm_lightning.errors import FailedScan, InputError
from palm_lightning.files import check_format, read_json
from palm_lightning.images import Photo, Picture
from palm_lightning.matchers.correspondence_layout import KERNEL
from palm_lightning.quality import Quality, assess, failure_to_find
from palm_lightning.reasons import STATUSES

FORMAT = 1
MANIFEST = "bundle.json"
TEMPLATES_PER_PALM = 3
WORKING_SIDE = 1280  # larger photos are reduced while they are decoded
_FEW_PAIRS, _BLOCK = 12, (4, 64)
# Of an ROI's side in the photo. With fewer than the first, it can prove nothing. With fewer than the second, the
# cure for a blur is to come closer.
_LEAST_PIXELS, _FEW_PIXELS = 40, 80


@dataclass(frozen=True)
class Found:
    """In the upright photo's pixels."""

    frame: np.ndarray  # A and B
    corners: np.ndarray  # of the ROI
    confidence: float


@dataclass(frozen=True)
class Scan:
    """A palm, and its mirror image second, since front cameras often save mirrored photos."""

    templates: np.ndarray
    embeddings: np.ndarray
    quality: Quality = Quality()  # noqa: RUF009 (it is frozen)


class Bundle:
    """
    >>> bundle = Bundle("bundle")
    >>> first, second = bundle.scan("a.jpg"), bundle.scan("b.jpg")
    >>> bundle.accepts(first, bundle.score(first.templates, second.templates[:1]).max())

    Photos are paths, PIL images or upright RGB arrays. A bundle may be shared between threads.
    """

    def __init__(self, folder: Path | str, threads: int = 1) -> None:
        self.folder = Path(folder)
        if not (self.folder / MANIFEST).is_file():
            raise InputError(f"{folder} is not a bundle. Make one with `palm-lightning export`.")
        self.manifest: dict[str, Any] = read_json(self.folder / MANIFEST)
        check_format(self.manifest, FORMAT, self.folder / MANIFEST)
        onnxruntime.disable_telemetry_events()
        self._options = onnxruntime.SessionOptions()
        self._options.intra_op_num_threads, self._options.log_severity_level = threads, 3
        self._options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._sessions: dict[str, onnxruntime.InferenceSession] = {}

    @property
    def weights(self) -> str:
        """Templates are comparable between bundles with the same value."""
        return self.manifest["weights"]

    @property
    def warning(self) -> str | None:
        reasons = {
            "trained": self.manifest["trained_on_generated"],
            "calibrated": self.manifest["calibration"]["generated_data"],
        }
        stages = " and ".join(stage for stage, generated in reasons.items() if generated)
        return f"This bundle was {stages} only on generated palms. Don't rely on it for real ones." if stages else None

    @property
    def checks_strictly(self) -> bool:
        return not self.manifest.get("discounts_poor_skin", False)

    def threshold(self, palms: float = 1) -> tuple[float, bool]:
        """The threshold for a search among this many palms, and whether it lies past the measured scores."""
        calibration = self.manifest["calibration"]
        fars, thresholds = np.array(calibration["levels"]).T
        # Each palm is another chance of a false accept, so they share the rate.
        wanted, measured = np.log10(max(1, palms) / calibration["far"]), -np.log10(fars)
        beyond = max(0.0, wanted - measured[-1] - 1e-9)
        return float(np.interp(wanted, measured, thresholds) + beyond * calibration["per_decade"]), bool(beyond)

    def accepts(self, scan: Scan, score: float, palms: int = 1) -> bool:
        """Raises `FailedScan` for a score that the photo's flaw alone could have lifted over the threshold."""
        if score < self.threshold(palms)[0]:
            return False
        if score < self.threshold(palms * 10**scan.quality.doubt)[0]:
            raise scan.quality.failure()
        return True

    def locate(self, photo: Picture) -> Found:
        pixels, scale = _pixels(photo)
        frame, corners, confidence = self._locate(pixels)
        return Found((frame + 0.5) * scale - 0.5, (corners + 0.5) * scale - 0.5, confidence)

    def scan(self, photo: Picture) -> Scan:
        """Raises `FailedScan` where the photo shows no palm, or one of too poor a quality."""
        pixels, _ = _pixels(photo)
        frame, corners, _ = self._locate(pixels)
        (rois,) = self.run("crop", pixels=pixels, frame=frame)
        quality, side = assess(rois[0], self.checks_strictly), np.linalg.norm(corners[1] - corners[0])
        if side < _LEAST_PIXELS:
            quality = Quality("too_far", np.inf)
        elif side < _FEW_PIXELS and quality.flaw in ("blurred", "patterned"):  # its own pixels make a pattern
            quality = Quality("too_far", quality.doubt)
        if quality.refused:
            raise quality.failure()
        templates, embeddings = self.run("encode", rois=rois)
        return Scan(templates, embeddings, quality)

    def score(self, probes: np.ndarray, gallery: np.ndarray) -> np.ndarray:
        if self.manifest.get("kernel") == KERNEL and len(probes) * len(gallery) > _FEW_PAIRS:
            # The graph's result in a fraction of its time, but for the second that Numba takes to start.
            from palm_lightning.matchers.correspondence_kernel import correspondence_scores

            return correspondence_scores(probes, gallery, self._options.intra_op_num_threads)
        # In blocks, since a graph may hold many numbers for each pair.
        rows, columns = (np.split(side, range(step, len(side), step)) for side, step in zip((probes, gallery), _BLOCK))
        return np.block([[self.run("score", probes=row, gallery=part)[0] for part in columns] for row in rows])

    def run(self, graph: str, **inputs: np.ndarray) -> list[np.ndarray]:
        if graph not in self._sessions:
            path = self.folder / f"{graph}.onnx"
            content = path.read_bytes()
            if hashlib.sha256(content).hexdigest() != self.manifest["sha256"][graph]:
                raise InputError(f"{path} is damaged, or belongs to another bundle. Copy the bundle again.")
            self._sessions[graph] = onnxruntime.InferenceSession(content, self._options, ["CPUExecutionProvider"])
        return self._sessions[graph].run(None, inputs)

    def _locate(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        frame, corners, confidence, status = self.run("locate", pixels=pixels)
        if (reason := STATUSES[status.item()]) in ("no_hand", "back_of_hand", "not_open"):
            raise failure_to_find(pixels, reason)
        if reason != "found":
            raise FailedScan.because(reason)
        return frame, corners, confidence.item()


def _pixels(photo: Picture) -> tuple[np.ndarray, np.ndarray]:
    """RGB pixels, and the factors from their coordinates to the photo's."""
    if isinstance(photo, np.ndarray) and photo.dtype == np.uint8 and photo.shape[2:] == (3,) and photo.size:
        return photo, np.ones(2)
    photo = Photo.of(photo)
    pixels = photo.within(WORKING_SIDE)
    return np.broadcast_to(pixels, (*pixels.shape[:2], 3)), np.array(photo.size) / pixels.shape[1::-1]
