"""Running a bundle, with ONNX Runtime and NumPy alone."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from palm_lightning.deploy.packaged import MANIFEST, bundle_folder
from palm_lightning.errors import FailedScan, InputError
from palm_lightning.files import check_format, read_json
from palm_lightning.images import Photo, Picture
from palm_lightning.matchers.correspondence_layout import KERNEL
from palm_lightning.quality import Quality, assess, failure_to_find
from palm_lightning.reasons import STATUSES
from palm_lightning.sessions import Session, open_session

FORMAT = 1
GRAPHS = ("locate", "crop", "encode", "score")
TEMPLATES_PER_PALM = 3
WORKING_SIDE = 1280  # larger photos are reduced while they are decoded
UNSURE_STATUSES = ("no_hand", "back_of_hand", "not_open")  # which a flaw of the whole photo can cause
_FEW_PAIRS, _BLOCK = 60, (4, 64)


@dataclass(frozen=True)
class Found:
    """In the upright photo's pixels."""

    frame: np.ndarray  # A and B
    corners: np.ndarray  # of the ROI
    confidence: float
    quality: Quality | None = None

    def scaled(self, factors: np.ndarray) -> "Found":
        return replace(self, frame=(self.frame + 0.5) * factors - 0.5, corners=(self.corners + 0.5) * factors - 0.5)


@dataclass(frozen=True)
class Scan:
    """A palm, and its mirror image second, since front cameras often save mirrored photos."""

    templates: np.ndarray
    embeddings: np.ndarray
    quality: Quality = Quality()  # noqa: RUF009 (it is frozen)
    roi: np.ndarray | None = None


class Bundle:
    """
    >>> bundle = Bundle("bundle")
    >>> first, second = bundle.scan("a.jpg"), bundle.scan("b.jpg")
    >>> bundle.accepts(first, bundle.score(first.templates, second.templates[:1]).max())

    Photos are paths, PIL images or upright RGB arrays. A bundle may be shared between threads. Without a folder, it is
    the packaged `starter`.
    """

    def __init__(self, folder: Path | str | None = None, threads: int = 1) -> None:
        self.folder, self.threads = bundle_folder(folder), threads
        if not (self.folder / MANIFEST).is_file():
            raise InputError(f"{folder} is not a bundle. Make one with `palm-lightning export`.")
        self._read_at = self._manifest_version()
        self.manifest: dict[str, Any] = read_json(self.folder / MANIFEST)
        check_format(self.manifest, FORMAT, self.folder / MANIFEST)
        self._sessions: dict[str, Session] = {}

    @property
    def weights(self) -> str:
        """Templates are comparable between bundles with the same value."""
        return self.manifest["weights"]

    @property
    def calibration(self) -> dict[str, Any]:
        """As it is on disk now, so that a running server follows `calibrate`. Another model's is never taken."""
        with suppress(OSError, InputError, KeyError):  # as while the folder is being replaced
            if (version := self._manifest_version()) != self._read_at:
                if (stored := read_json(self.folder / MANIFEST))["weights"] == self.weights:
                    self.manifest["calibration"] = stored["calibration"]
                self._read_at = version
        return self.manifest["calibration"]

    @property
    def warning(self) -> str | None:
        trained = self.manifest["trained_on_generated"]
        if self.calibration["generated_data"]:
            stages = "trained and calibrated" if trained else "calibrated"
            return f"This bundle was {stages} only on generated palms. Don't rely on it for real ones."
        advice = "Measure it on your own camera before you rely on it."
        return f"This bundle was trained only on generated palms. {advice}" if trained else None

    @property
    def checks_strictly(self) -> bool:
        return not self.manifest.get("discounts_poor_skin", False)

    def threshold(self, palms: float = 1) -> tuple[float, bool]:
        """The threshold for a search among this many palms, and whether it lies past the measured scores."""
        calibration = self.calibration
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

    def locate(self, photo: Picture, assessing: bool = False) -> Found:
        """Raises `FailedScan` where the photo shows no palm. With `assessing`, it also judges the palm's quality."""
        pixels, scale = working_pixels(photo)
        frame, corners, confidence = self._locate(pixels)
        quality = self._cut(pixels, frame, corners)[1] if assessing else None
        return Found(frame, corners, confidence, quality).scaled(scale)

    def scan(self, photo: Picture, enrolling: bool = False) -> Scan:
        """Raises `FailedScan` where the photo shows no palm, or one of too poor a quality."""
        pixels, _ = working_pixels(photo)
        rois, quality = self._cut(pixels, *self._locate(pixels)[:2])
        if enrolling and quality.enrolment_flaw:
            raise FailedScan.because(quality.enrolment_flaw)
        if quality.refused:
            raise quality.failure()
        templates, embeddings = self.run("encode", rois=rois)
        return Scan(templates, embeddings, quality, rois[0])

    def check_health(self) -> None:
        """Runs every graph, and the kernel that many pairs would use. Raises where one is damaged."""
        pixels = np.random.default_rng(0).integers(256, size=(256, 256, 3), dtype=np.uint8)
        found = self.run("locate", pixels=pixels)
        failure_to_find(pixels, "no_hand")
        rois, _ = self._cut(pixels, np.array([[102, 40], [154, 40]], np.float32), np.eye(2))
        templates, embeddings = self.run("encode", rois=rois)
        scores = [self.score(templates, templates[:1].repeat(count, 0)) for count in (1, _FEW_PAIRS // 2 + 1)]
        if not all(np.isfinite(values).all() for values in (found[2], embeddings, *scores)):
            raise InputError(f"The graphs of {self.folder} give no numbers. Export the bundle again.")

    def score(self, probes: np.ndarray, gallery: np.ndarray) -> np.ndarray:
        if self.manifest.get("kernel") == KERNEL and len(probes) * len(gallery) > _FEW_PAIRS and find_spec("numba"):
            # The graph's result in a fraction of its time, but for the second that Numba takes to start.
            from palm_lightning.matchers.correspondence_kernel import correspondence_scores

            return correspondence_scores(probes, gallery, self.threads)
        # In blocks, since a graph may hold many numbers for each pair.
        rows, columns = (np.split(side, range(step, len(side), step)) for side, step in zip((probes, gallery), _BLOCK))
        return np.block([[self.run("score", probes=row, gallery=part)[0] for part in columns] for row in rows])

    def run(self, graph: str, **inputs: np.ndarray) -> list[np.ndarray]:
        if graph not in self._sessions:
            self._sessions[graph] = open_session(self.read(graph), self.threads)
        return self._sessions[graph].run(None, inputs)

    def read(self, graph: str) -> bytes:
        path = self.folder / f"{graph}.onnx"
        content = path.read_bytes()
        if hashlib.sha256(content).hexdigest() != self.manifest["sha256"][graph]:
            raise InputError(f"{path} is damaged, or belongs to another bundle. Copy the bundle again.")
        return content

    def _manifest_version(self) -> tuple[int, int, int]:
        status = (self.folder / MANIFEST).stat()
        return status.st_ino, status.st_ctime_ns, status.st_size

    def _cut(self, pixels: np.ndarray, frame: np.ndarray, corners: np.ndarray) -> tuple[np.ndarray, Quality]:
        (rois,) = self.run("crop", pixels=pixels, frame=frame)
        return rois, assess(rois[0], self.checks_strictly, np.linalg.norm(corners[1] - corners[0]).item())

    def _locate(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        frame, corners, confidence, status = self.run("locate", pixels=pixels)
        if (reason := STATUSES[status.item()]) in UNSURE_STATUSES:
            raise failure_to_find(pixels, reason)
        if reason != "found":
            raise FailedScan.because(reason)
        return frame, corners, confidence.item()


def working_pixels(photo: Picture) -> tuple[np.ndarray, np.ndarray]:
    """RGB pixels, and the factors from their coordinates to the photo's."""
    if isinstance(photo, np.ndarray) and photo.dtype == np.uint8 and photo.shape[2:] == (3,) and photo.size:
        return photo, np.ones(2)
    photo = Photo.of(photo)
    pixels = photo.within(WORKING_SIDE)
    return np.broadcast_to(pixels, (*pixels.shape[:2], 3)), np.array(photo.size) / pixels.shape[1::-1]
