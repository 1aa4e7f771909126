"""Real photos made harder for a locator. Each function takes and returns what those of `spoilings` do."""

from functools import partial

import cv2
import numpy as np
from numpy.random import Generator
from spoilings import Spoiled, Spoiling, exposure, tilt


def turned(image: np.ndarray, frame: np.ndarray, random: Generator) -> Spoiled:
    """By any angle, and half of the time mirrored."""
    side, turn = int(np.hypot(*image.shape[:2])), np.exp(2j * np.pi * random.random())
    if random.random() < 0.5:
        image, frame = image[:, ::-1], image.shape[1] - 1 - frame[::-1].conj()
    return _window(image, frame, complex(*image.shape[1::-1]) / 2 - turn * side * (1 + 1j) / 2, turn, (side, side))


def tilted(degrees: float, image: np.ndarray, frame: np.ndarray, random: Generator) -> Spoiled:
    return _any_way_up(*tilt(degrees, image, frame, random), random)


def fingers_cut(image: np.ndarray, frame: np.ndarray, random: Generator) -> Spoiled:
    """The photo ends 0.3 L above AB, which is about 0.15 L above the middle gap."""
    across = frame[1] - frame[0]
    size = round(6 * abs(across)), round(5 * abs(across))
    return _any_way_up(*_window(image, frame, frame.mean() - across * (3 + 0.3j), across / abs(across), size), random)


def far(image: np.ndarray, frame: np.ndarray, _: Generator) -> Spoiled:
    """L is a thirtieth of the photo's side. The rest has the colour of the photo's border."""
    side = round(30 * abs(frame[1] - frame[0]))
    border = np.median(np.concatenate([image[0], image[-1], image[:, 0], image[:, -1]]), axis=0).tolist()
    image, frame = _window(image, frame, frame.mean() - side * (1 + 1j) / 2, 1, (side, side), border)
    return cv2.resize(image, (1280, 1280), interpolation=cv2.INTER_AREA), (
        frame + 0.5 + 0.5j
    ) * 1280 / side - 0.5 - 0.5j


def _any_way_up(image: np.ndarray, frame: np.ndarray, random: Generator) -> Spoiled:
    for _ in range(random.integers(4)):
        image, frame = np.rot90(image), 1j * (image.shape[1] - 1 - frame)
    return image, frame


def _window(
    image: np.ndarray,
    frame: np.ndarray,
    corner: complex,
    turn: complex,
    size: tuple[int, int],
    outside: list[float] | None = None,
) -> Spoiled:
    matrix = np.array([[turn.real, -turn.imag, corner.real], [turn.imag, turn.real, corner.imag]])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(image, matrix, size, flags=flags, borderValue=outside or [0]), (frame - corner) / turn


HARD: dict[str, Spoiling] = {
    "turned": turned,
    "tilt-30": partial(tilted, 30),
    "tilt-45": partial(tilted, 45),
    "fingers-cut": fingers_cut,
    "quarter-light": partial(exposure, 0.25),
    "far": far,
}
