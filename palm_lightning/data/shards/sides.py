"""Telling a person's two hands apart, where their photos lie together and nothing names the side.

Creases slope one way on a left palm, and the other way on a right one. That says nothing about whose palm it
is, so grouping by it doesn't make a matcher look better than it is.
"""

from collections import defaultdict

import cv2
import numpy as np

from palm_lightning.data.samples import Sample, natural

_SIZE, _CELLS = 64, 8
_OPPOSITE = -0.1  # two photos of one palm have a cosine near 0.8, and of a person's two palms near −0.6


def slant(roi: np.ndarray) -> np.ndarray:
    """A unit vector of the creases' directions that changes sign when the H×W×C ROI is mirrored."""
    grey = cv2.resize(roi.mean(2, dtype=np.float32), (_SIZE, _SIZE), interpolation=cv2.INTER_AREA)
    smooth = cv2.GaussianBlur(np.log(grey + 8), (0, 0), 1.3)
    xx, yy, xy = (cv2.Sobel(smooth, -1, *orders) for orders in ((2, 0), (0, 2), (1, 1)))
    strength = np.hypot(xx - yy, 2 * xy)
    weight = (xx + yy > 0) / (strength + np.median(strength) + 1e-9)  # dark lines alone, faint or deep
    upright, diagonal = (_pooled(direction * weight) for direction in (xx - yy, 2 * xy))
    vector = np.concatenate([upright - upright[:, ::-1], diagonal + diagonal[:, ::-1]])[:, : _CELLS // 2].ravel()
    return vector / (np.linalg.norm(vector) + 1e-9)


def name_sides(samples: list[Sample], slants: dict[int, np.ndarray]) -> list[str]:
    """Give the sides `first` and `second` to the people whose `slants` show both hands. Returns a note on it."""
    by_person = defaultdict(list)
    for number in sorted(slants, key=lambda number: natural(samples[number].name)):
        by_person[samples[number].subject].append(number)
    both = 0
    for numbers in by_person.values():
        if (other := _other_hand(np.stack([slants[number] for number in numbers]))).any():
            both += 1
            for number, is_second in zip(numbers, other):
                samples[number].side = "second" if is_second else "first"
    if not both:
        return []
    return [f"The photos of {both:,} people show both hands, which were told apart by the slope of their creases."]


def _other_hand(slants: np.ndarray) -> np.ndarray:
    """Which of one person's photos show the opposite hand from the first photo."""
    signs = np.linalg.svd(slants, full_matrices=False).U[:, 0] > 0
    other = signs != signs[0]
    if other.any() and slants[other].mean(0) @ slants[~other].mean(0) < _OPPOSITE:
        return other
    return np.zeros_like(other)


def _pooled(values: np.ndarray) -> np.ndarray:
    blurred = cv2.GaussianBlur(values, (0, 0), _SIZE / _CELLS / 2)
    return cv2.resize(blurred, (_CELLS, _CELLS), interpolation=cv2.INTER_AREA)
