"""What one sample becomes in a shard: an ROI, or a reduced photo with its points."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from palm_lightning.data.samples import Sample
from palm_lightning.data.shards.sides import slant
from palm_lightning.errors import FailedScan, InputError
from palm_lightning.geometry import MIN_UNIT, Roi, cut_roi, frame_of, require_accepted, rescale, unit_length
from palm_lightning.images import Photo, encode
from palm_lightning.interfaces import Locator

PHOTO_SIDE = 640  # detectors look at far less than a phone's photo holds
NO_HAND = np.full((3, 2), np.nan, np.float32)
NOT_AN_ROI = "is not square, so it is not an ROI"
NAME_A_LOCATOR = "Name a locator to cut the ROIs, such as `locator=starter`."
_CHECKED = 9
SURELY_ROI = 160  # no camera gives so few pixels, and loading a detector takes seconds


@dataclass
class Stored:
    source_hash: int = 0
    content: bytes = b""
    size: tuple[int, int] = (0, 0)
    grey: bool = False
    gaps: np.ndarray | None = None
    slant: np.ndarray | None = None  # of an ROI that was cut from a hand of unknown side
    problem: str = ""


@dataclass(frozen=True)
class Storing:
    """How a set's samples are stored. With no locator, ROIs are cut by the samples' labels."""

    root: Path
    kind: str
    cut: bool
    roi: Roi
    locator: Locator | None = None

    def __call__(self, sample: Sample) -> Stored:
        stored = Stored(problem=sample.problem)
        if sample.problem:
            return stored
        try:
            photo, gaps = self._open(sample)
            stored.source_hash = content_hash(photo.content)
            if self.cut:
                self._cut(photo, gaps, sample.side, stored)
            elif self.kind == "rois":
                self._keep_roi(photo, stored)
            else:
                self._keep_photo(photo, _checked(gaps, photo), stored)
        except (InputError, FailedScan) as error:
            stored.problem = str(error).removeprefix(f"{sample.name} ").rstrip(".")
        return stored

    def _open(self, sample: Sample) -> tuple[Photo, np.ndarray | None]:
        if sample.render:
            pixels, gaps = sample.render(self.roi)
            return Photo(encode(pixels), sample.name), gaps
        return Photo.open(self.root / sample.name, sample.name), sample.gaps

    def _cut(self, photo: Photo, gaps: np.ndarray | None, side: str, stored: Stored) -> None:
        found = self.locator.locate(photo).gaps if self.locator else torch.from_numpy(_checked(gaps, photo))
        if found.isnan().any():
            raise FailedScan("holds no hand")
        pixels = cut_roi(photo, frame_of(found), self.roi)
        stored.content, stored.slant = encode(pixels), None if side else slant(pixels)
        stored.size, stored.grey = (self.roi.size, self.roi.size), photo.grey

    def _keep_roi(self, photo: Photo, stored: Stored) -> None:
        if not is_square(photo):
            raise FailedScan(NOT_AN_ROI)
        side = min(max(photo.size), self.roi.size)
        pixels, unchanged = photo.resized((side, side)), photo.size == (side, side)
        stored.content = photo.content if unchanged and photo.is_plain_jpeg else encode(pixels, unchanged)
        stored.size, stored.grey = (side, side), photo.grey

    def _keep_photo(self, photo: Photo, gaps: np.ndarray, stored: Stored) -> None:
        pixels = photo.within(PHOTO_SIDE)
        stored.size, stored.grey = (pixels.shape[1], pixels.shape[0]), photo.grey
        stored.content = photo.content if stored.size == photo.size and photo.is_plain_jpeg else encode(pixels)
        stored.gaps = rescale(torch.from_numpy(gaps), torch.tensor(stored.size) / torch.tensor(photo.size)).numpy()


def require_no_hands(paths: list[Path], roi: Roi, load_detector: Callable[[], Locator]) -> None:
    """Whole hands can be square too, so a detector looks at a few of the images that are given as ROIs."""
    photos = []
    for path in paths[:: max(1, len(paths) // _CHECKED)][:_CHECKED]:
        with suppress(InputError):  # reported when the image is stored
            photos.append(Photo.open(path))
    if all(max(photo.size) <= SURELY_ROI for photo in photos):
        return
    detector, hands = load_detector(), 0
    for photo in photos:
        with suppress(InputError, FailedScan):
            require_accepted(detector.locate(photo).frame, photo, roi)
            hands += 1
    if hands > len(photos) / 3:
        raise InputError(f"These images show whole hands, where ROIs are expected. {NAME_A_LOCATOR}")


def is_square(photo: Photo) -> bool:
    return max(photo.size) <= 1.15 * min(photo.size)


def content_hash(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8], "little", signed=True)


def _checked(gaps: np.ndarray | None, photo: Photo) -> np.ndarray:
    if gaps is None:
        raise FailedScan("has no label for one of P2, P3 and P4")
    size = np.array(photo.size)
    if ((gaps < -0.02 * size) | (gaps > 1.02 * size)).any():
        raise FailedScan(f"has a point outside its {size[0]}×{size[1]} pixels")
    if unit_length(frame_of(torch.from_numpy(gaps))) < MIN_UNIT:
        raise FailedScan("has finger gaps that are only a few pixels apart")
    return gaps.astype(np.float32)
