"""What a poor photo does to a palm. None of this shares code with training's augmentation.

Each spoiling takes an H×W×C image from 0 to 255, its frame (A and B as complex numbers) and a random generator. It
returns the image and the frame that would then be used. Lengths are pixels of a 640 px photo, or of a 128 px ROI.
"""

from collections.abc import Callable
from functools import partial

import cv2
import numpy as np
from numpy.random import Generator

Spoiled = tuple[np.ndarray, np.ndarray]
Spoiling = Callable[[np.ndarray, np.ndarray, Generator], Spoiled]
_DISTANCE = 8  # from the camera to the palm, in L


def on_palm(image: np.ndarray, frame: np.ndarray) -> np.ndarray:
    """Each pixel's place in L, from the ROI's centre, as a complex number. The fingers are up."""
    y, x = np.mgrid[: image.shape[0], : image.shape[1]]
    return ((x + 1j * y - frame.mean()) / (frame[1] - frame[0]) - 1.75j)[..., None]


def blurred(image: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(image, (0, 0), sigma).reshape(image.shape)


def jpeg(image: np.ndarray, quality: int) -> np.ndarray:
    saved = cv2.imencode(".jpg", image.clip(0, 255).round().astype(np.uint8), [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
    return np.asarray(cv2.imdecode(saved, cv2.IMREAD_UNCHANGED)).reshape(image.shape)


def blur(sigma: float, image: np.ndarray, frame: np.ndarray, _: Generator) -> Spoiled:
    return blurred(image, sigma), frame


def shake(length: int, image: np.ndarray, frame: np.ndarray, _: Generator) -> Spoiled:
    streak = cv2.line(np.zeros((length, length), np.float32), (0, length // 4), (length - 1, 3 * length // 4), [1.0])
    return cv2.filter2D(image, -1, streak / streak.sum()).reshape(image.shape), frame


def low_resolution(factor: int, image: np.ndarray, frame: np.ndarray, _: Generator) -> Spoiled:
    small = cv2.resize(image, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA)
    return cv2.resize(small, image.shape[1::-1]).reshape(image.shape), frame


def noise(sigma: float, image: np.ndarray, frame: np.ndarray, random: Generator) -> Spoiled:
    return image + random.normal(0, sigma, image.shape), frame


def compression(quality: int, image: np.ndarray, frame: np.ndarray, _: Generator) -> Spoiled:
    return jpeg(image, quality), frame


def exposure(gain: float, image: np.ndarray, frame: np.ndarray, _: Generator) -> Spoiled:
    return image * gain, frame


def shadow(image: np.ndarray, frame: np.ndarray, random: Generator) -> Spoiled:
    """An edge across the palm, in about the same place in every photo."""
    beyond = (on_palm(image, frame) * np.exp(-0.4j)).real > random.normal(0, 0.05)
    return image * (1 - 0.5 * blurred(beyond.astype(np.float32), 1)), frame


def stripes(depth: float, image: np.ndarray, frame: np.ndarray, random: Generator) -> Spoiled:
    rows = np.arange(len(image))[:, None, None]
    return image * (1 + depth * np.sin(2 * np.pi * (rows / 16 + random.random()))), frame


def glove(image: np.ndarray, frame: np.ndarray, random: Generator) -> Spoiled:
    """No skin at all, and twelve ribs."""
    places = on_palm(image, frame)
    ribbed = blurred(image, 12) * (1 + 0.2 * np.sin(2 * np.pi * 12 * places.real / 2.5))
    return ribbed + random.normal(0, 1, places.shape), frame


def mesh(image: np.ndarray, frame: np.ndarray, random: Generator) -> Spoiled:
    """The shadow of a net."""
    y, x = np.mgrid[: image.shape[0], : image.shape[1]] + random.integers(11, size=(2, 1, 1))
    return image * (1 - 0.2 * ((x % 11 < 2) | (y % 11 < 2)))[..., None], frame


def glare(image: np.ndarray, frame: np.ndarray, random: Generator) -> Spoiled:
    """A flash's reflection in the middle of the palm."""
    return image + 200 * np.exp(-((np.abs(on_palm(image, frame) - random.normal(0, 0.05)) / 0.6) ** 2)), frame


def tilt(degrees: float, image: np.ndarray, frame: np.ndarray, random: Generator) -> Spoiled:
    """A flat palm, turned about a random axis in its plane, with its true frame. The result is a new, upright view."""
    angle, unit = random.uniform(0, 2 * np.pi), abs(frame[1] - frame[0])
    turn = cv2.Rodrigues(np.radians(degrees) * np.array([np.cos(angle), np.sin(angle), 0]))[0]
    side, (across, centre) = round(7 * unit), (frame[1] - frame[0], frame.mean() + 1.75j * (frame[1] - frame[0]))
    to_photo = np.array([[across.real, -across.imag, centre.real], [across.imag, across.real, centre.imag], [0, 0, 1]])
    camera = np.array([[_DISTANCE * unit, 0, side / 2], [0, _DISTANCE * unit, side / 2], [0, 0, 1]])
    to_view = camera @ np.column_stack([turn[:, 0], turn[:, 1], [0, 0, _DISTANCE]])
    outside = image.mean((0, 1)).tolist()
    view = cv2.warpPerspective(image, to_view @ np.linalg.inv(to_photo), (side, side), borderValue=outside)
    ends = np.array([[-0.5, -1.75, 1], [0.5, -1.75, 1]]) @ to_view.T
    return view.reshape(side, side, -1), (ends[:, 0] + 1j * ends[:, 1]) / ends[:, 2]


def bend(reach: float, image: np.ndarray, frame: np.ndarray, random: Generator) -> Spoiled:
    """The skin moves by about `reach` L, in waves as long as the palm."""
    places, (y, x) = on_palm(image, frame)[..., 0], np.mgrid[: image.shape[0], : image.shape[1]]
    directions, phases = np.exp(2j * np.pi * random.random((2, 4))), random.random(4)
    waves = np.sin(2 * np.pi * ((places[..., None] * directions[0]).real / 2.5 + phases))
    moved = x + 1j * y + reach * abs(frame[1] - frame[0]) * (waves @ directions[1])
    columns, rows = moved.real.astype(np.float32), moved.imag.astype(np.float32)
    return cv2.remap(image, columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE).reshape(
        image.shape
    ), frame


def crop_error(reach: float, image: np.ndarray, frame: np.ndarray, random: Generator) -> Spoiled:
    """Each end of the frame is off by about `reach` L in each direction."""
    return image, frame + abs(frame[1] - frame[0]) * (random.normal(0, reach, 2) + 1j * random.normal(0, reach, 2))


SPOILINGS: dict[str, Spoiling] = {
    "clean": lambda image, frame, _: (image, frame),
    **{f"blur-{sigma}": partial(blur, sigma) for sigma in (1, 2, 3, 6)},
    "shake": partial(shake, 15),
    "low-resolution": partial(low_resolution, 4),
    "noise": partial(noise, 10),
    "jpeg": partial(compression, 12),
    "dim": partial(exposure, 0.3),
    "dark": partial(exposure, 0.05),
    "overexposed": partial(exposure, 2),
    "glare": glare,
    "shadow": shadow,
    "faint-stripes": partial(stripes, 0.03),
    "stripes": partial(stripes, 0.1),
    "glove": glove,
    "mesh": mesh,
    "tilt-30": partial(tilt, 30),
    "tilt-45": partial(tilt, 45),
    "bend": partial(bend, 0.04),
    "crop-error": partial(crop_error, 0.06),
}
