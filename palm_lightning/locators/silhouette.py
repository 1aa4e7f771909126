"""Finding the palm on a plain background, with no training (DDBC, Fig. 2): smooth, threshold, follow
the outline, and take the valleys between the fingers."""

import itertools
from collections.abc import Iterator, Sequence

import cv2
import numpy as np
import torch
from scipy.ndimage import map_coordinates, maximum_filter1d, minimum_filter1d

from palm_lightning.geometry import rescale
from palm_lightning.images import Photo
from palm_lightning.interfaces import Located, Locator
from palm_lightning.quality import failure_to_find

WORKING_SIDE = 640
_FAINTEST_SEAM = 0.12  # relative contrast
_WIDEST_VALLEY = np.radians(80)


class SilhouetteLocator(Locator):
    def locate(self, photo: Photo) -> Located:
        pixels = photo.within(WORKING_SIDE)
        brightness = np.log(cv2.GaussianBlur(pixels.mean(2), (0, 0), 0.7) + 10)
        misfit, gaps = min((_three_gaps(mask, brightness) for mask in _masks(pixels)), key=lambda fit: fit[0])
        if misfit > 1:
            raise failure_to_find(photo.within(256), "no_gaps")
        return Located(rescale(gaps, torch.tensor(photo.size) / torch.tensor(pixels.shape[1::-1])))


def _masks(pixels: np.ndarray) -> Iterator[np.ndarray]:
    """The hand by its brightness and, in colour, by its redness, which ignores shadows and pegs."""
    smooth = cv2.GaussianBlur(pixels, (0, 0), 0.8)
    planes = [smooth]
    if pixels.shape[2] == 3:
        red, green, blue = cv2.split(smooth.astype(np.float32))
        warmth = 128 + 255 * (red - (green + blue) / 2) / (red + green + blue + 60)
        planes = [*cv2.split(cv2.cvtColor(smooth, cv2.COLOR_RGB2YCrCb))[:2], warmth.clip(0, 255).astype(np.uint8)]
    for plane in planes:
        mask = cv2.threshold(plane, 0, 1, cv2.THRESH_OTSU)[1]
        border = np.concatenate([mask[0], mask[-1], mask[:, 0], mask[:, -1]])
        yield 1 - mask if border.mean() > 0.5 else mask


def _three_gaps(mask: np.ndarray, brightness: np.ndarray) -> tuple[float, torch.Tensor]:
    """The likeliest three valleys, and their misfit."""
    outlines = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]
    if not outlines:
        return np.inf, torch.empty(0)
    filled = cv2.drawContours(np.zeros_like(mask), [max(outlines, key=cv2.contourArea)], 0, 1, cv2.FILLED)
    inside = cv2.distanceTransform(np.pad(filled, 1), cv2.DIST_L2, 5)[1:-1, 1:-1]
    _, radius, _, centre = cv2.minMaxLoc(inside)  # the largest circle in a hand is its palm
    palm = cv2.circle(np.zeros_like(mask), centre, int(radius), 1, cv2.FILLED)
    if radius < 12 or mask[palm > 0].mean() < 0.8:
        return np.inf, torch.empty(0)
    # Holes count too: where two fingers touch, the gap below is enclosed.
    outlines = cv2.findContours(filled & mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]
    valleys = [valley for outline in outlines for valley in _valleys(outline[:, 0].astype(float), radius)]
    valleys = [(point, opening) for point, opening in valleys if _leads_from_palm(point - centre, opening, radius)]
    valleys = [(_end_of_seam(brightness, point, opening, radius), opening) for point, opening in valleys[:12]]
    misfits = ((_misfit(triple, np.array(centre), radius), triple) for triple in itertools.permutations(valleys, 3))
    misfit, triple = min(misfits, key=lambda item: item[0], default=(np.inf, ()))
    return misfit, torch.tensor(np.array([point for point, _ in triple])).float()


def _valleys(outline: np.ndarray, radius: float) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The bottom of each sharp inward turn, and the direction in which it opens."""
    step = round(0.3 * radius)
    if len(outline) < 3 * step:
        return
    before, after = (np.roll(outline, shift, axis=0) - outline for shift in (step, -step))
    opening = before + after
    length = np.linalg.norm(opening, axis=1)
    # OpenCV follows outlines with the hand on one side, so the cross product tells valleys from tips.
    turn = np.arctan2(before[:, 0] * after[:, 1] - before[:, 1] * after[:, 0], (before * after).sum(1))
    sharp = (turn < 0.15) & (turn > -_WIDEST_VALLEY) & (length > step)
    rank = np.where(sharp, -length + 1e-6 * np.arange(len(outline)), np.inf)
    for index in np.flatnonzero(sharp & (rank == minimum_filter1d(rank, step, mode="wrap"))):
        direction = opening[index] / length[index]
        near = outline.take(range(index - step // 2, index + step // 2), axis=0, mode="wrap")
        yield near[near @ direction <= (near @ direction).min() + 1].mean(0), direction


def _leads_from_palm(offset: np.ndarray, opening: np.ndarray, radius: float) -> bool:
    distance = np.linalg.norm(offset)
    return bool(0.9 * radius < distance < 2.6 * radius and offset @ opening > 0.5 * distance)


def _end_of_seam(brightness: np.ndarray, point: np.ndarray, opening: np.ndarray, radius: float) -> np.ndarray:
    """A narrow or shaded gap closes early in the outline, but goes on as a thin line. This follows it."""
    step, half = radius / 60, 14
    along, across = np.arange(100)[:, None, None], np.arange(-half - 6, half + 7)[:, None]
    places = point + step * (across * np.array([-opening[1], opening[0]]) - along * opening)
    strip = map_coordinates(brightness, [places[..., 1], places[..., 0]], order=1, mode="nearest")
    left, right = strip[:, :-12] - strip[:, 6:-6], strip[:, 12:] - strip[:, 6:-6]
    line = np.minimum(left, right)  # darker than both sides
    gains = np.minimum(line, 2 * _FAINTEST_SEAM) - _FAINTEST_SEAM
    totals, best, end = -0.05 * np.abs(np.arange(-half, half + 1)), 1.0, point
    for row, gain in enumerate(gains):  # the best path, where each step sideways costs a little
        totals = np.maximum(totals, maximum_filter1d(totals, 3) - 0.2) + gain
        if totals.max() > best:
            best, end = totals.max(), places[row, 6 + totals.argmax()]
        if totals.max() < best - 2:
            break
    return end


def _misfit(valleys: Sequence[tuple[np.ndarray, np.ndarray]], centre: np.ndarray, radius: float) -> float:
    """How unlike three finger gaps these valleys are, in this order. Beyond 1 they are not."""
    points, openings = map(np.array, zip(*valleys))
    across = (points[2] - points[0]) / 2
    unit, (first, second) = np.linalg.norm(across), np.linalg.norm(np.diff(points, axis=0), axis=1)
    if min(unit, first, second) < 0.2 * radius:
        return np.inf
    down = np.array([-across[1], across[0]]) / unit
    middle = (points[0] + points[2]) / 2
    departures = [
        np.log(unit / radius / 0.54) / 0.3,
        np.log(first / second) / 0.65,
        ((middle - points[1]) @ down / unit - 0.26) / 0.3,  # the arch
        ((centre - middle) @ down / radius - 1.2) / 0.6,
        (centre - middle) @ across / unit**2 / 1.0,
        (1 + (openings @ down).max()) / 0.6,
    ]
    return float(np.abs(departures).max())
