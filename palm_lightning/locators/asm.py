"""The improved active shape model: a valley's outline is fitted in each restriction box, on skin likelihood."""

from collections.abc import Callable

import cv2
import numpy as np
import torch
from scipy.ndimage import map_coordinates

from palm_lightning.errors import FailedScan, InputError
from palm_lightning.geometry import Roi, apply, cut_roi, gaps_around, invert
from palm_lightning.images import Photo
from palm_lightning.interfaces import Located, Locator
from palm_lightning.locators.valley_shape import key_point, valley_model

K = 7  # samples on each side of an edge
UNIT = 96  # pixels per L while searching
VIEW = Roi(offset=0.5, side=4, size=4 * UNIT)  # the gaps and the top of the palm, upright
BOX_REACH = 0.4  # from a box's centre to its edge, in L
_STEPS = np.arange(-10, 11)  # how far a point may move along its normal at once

EdgeScore = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Boxes(Locator):
    """The centres of the paper's two restriction boxes, from left to right when the fingers point up."""

    def __init__(self, centres: list[float]) -> None:
        self.centres = torch.tensor(centres).view(2, 2)
        if not self.centres.isfinite().all() or self.centres[0].equal(self.centres[1]):
            raise InputError("The two boxes need different centres.")

    def identity(self) -> str:
        return f"boxes {self.centres.tolist()}"

    def locate(self, photo: Photo) -> Located:
        """A third box, for the middle gap, lies between them."""
        gaps = gaps_around(torch.lerp(self.centres, self.centres.flip(0), 0.25))
        return Located(gaps + self.centres.mean(0) - gaps[[0, 2]].mean(0))


class AsmLocator(Locator):
    """Refines the gaps of `start`. With `grey` it searches on grey levels, as the traditional ASM does."""

    def __init__(self, start: Locator, grey: bool = False) -> None:
        self.start, self.grey, self.trained_on = start, grey, start.trained_on

    def identity(self) -> str:
        return f"asm{'-grey' * self.grey} from {self.start.identity()}"

    def locate(self, photo: Photo) -> Located:
        rough = self.start.locate(photo)
        view, transform = cut_roi(photo, rough.frame, VIEW, check=False), VIEW.transform(rough.frame)
        boxes = ((apply(invert(transform), rough.gaps) + 1) * VIEW.size / 2 - 0.5).numpy() @ [1, 1j]
        colourless = view.shape[2] == 1 or np.ptp(view, axis=2).max() < 3
        score = (
            _edge_score(view.mean(2) / 255, signed=False)
            if self.grey or colourless
            else _edge_score(skin_likelihood(view), signed=True)
        )
        points, strengths = zip(*(_search(score, box) for box in boxes))
        if min(strengths) < 0.01:
            raise FailedScan("one of the boxes holds no valley between two fingers", "no_gaps")
        in_view = torch.tensor([[point.real, point.imag] for point in points])
        gaps = apply(transform, (in_view + 0.5) * 2 / VIEW.size - 1)
        return Located(gaps, min(rough.confidence, float(np.mean(strengths))))


def skin_likelihood(view: np.ndarray) -> np.ndarray:
    """A Gaussian in Cb and Cr, fitted on the palm and then again on all that it takes for skin."""
    colours = cv2.cvtColor(cv2.GaussianBlur(view, (0, 0), 1), cv2.COLOR_RGB2YCrCb)[..., 1:].astype(np.float32)
    skin = colours[2 * UNIT : 7 * UNIT // 2, UNIT : 3 * UNIT].reshape(-1, 2)
    for _ in range(2):
        offsets = colours - skin.mean(0)
        # The floor covers JPEG's coarse colour, and fingers that are redder than the palm.
        distance = (offsets @ np.linalg.inv(np.cov(skin.T) + 4 * np.eye(2)) * offsets).sum(2)
        skin = colours[distance < 9]
    return np.exp(-distance / 8)


def _edge_score(image: np.ndarray, signed: bool) -> EdgeScore:
    """For points and their normals: the mean of the k samples on the finger, less that of the k in the valley."""
    steps = np.arange(1, K + 1)

    def score(points: np.ndarray, normals: np.ndarray) -> np.ndarray:
        sides = (points[..., None] + sign * steps * normals[..., None] for sign in (-1, 1))
        inner, outer = (
            map_coordinates(image, [side.imag, side.real], order=1, mode="nearest").mean(-1) for side in sides
        )
        return inner - outer if signed else np.abs(inner - outer)

    return score


def _normals(shape: np.ndarray) -> np.ndarray:
    """Into the valley."""
    tangents = np.gradient(shape, axis=-1)
    return -1j * tangents / np.maximum(np.abs(tangents), 1e-9)


def _search(score: EdgeScore, box: complex) -> tuple[complex, float]:
    """The key point, and the mean edge score of the fitted shape."""
    model = valley_model()
    # Not from the box's centre alone, as in the paper: a valley is narrower than a box may be off.
    steps = np.linspace(-BOX_REACH, BOX_REACH, 13) * UNIT
    turned = np.exp(1j * np.linspace(-0.6, 0.6, 5))[:, None] * model.mean * UNIT
    starts = (box + (steps + 1j * steps[:, None])[..., None, None] + turned).reshape(-1, len(model.mean))
    shape = starts[score(starts[:, ::3], _normals(starts)[:, ::3]).mean(1).argmax()]
    for _ in range(30):
        normals = _normals(shape)[:, None]
        candidates = shape[:, None] + _STEPS * normals
        best = (score(candidates, normals) - 1e-4 * np.abs(_STEPS)).argmax(1)
        previous, shape = shape, model.nearest(candidates[np.arange(len(shape)), best], UNIT)
        if np.abs(shape - previous).max() < 0.2:
            break
    point = key_point(shape)
    in_box = abs(point - box) < 1.5 * BOX_REACH * UNIT
    return point, float(score(shape, _normals(shape)).mean()) * in_box
