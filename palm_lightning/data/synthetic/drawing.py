"""Curves, noise and camera faults that the generators share."""

import cv2
import numpy as np
from numpy.random import Generator

_SUBPIXEL_BITS = 3


def bezier(controls: np.ndarray, points: int = 12) -> np.ndarray:
    """Points along quadratic curves, from …×3×2 control points."""
    t = np.linspace(0, 1, points)[:, None]
    start, bend, end = (controls[..., None, index, :] for index in range(3))
    return (1 - t) ** 2 * start + 2 * t * (1 - t) * bend + t**2 * end


def direction(angle: np.ndarray | float) -> np.ndarray:
    return np.stack([np.cos(angle), np.sin(angle)], axis=-1)


def stroke(canvas: np.ndarray, points: np.ndarray, value: float | list[float], width: float = 1) -> None:
    cv2.polylines(canvas, [_fixed(points)], False, value, max(1, round(width)), cv2.LINE_AA, _SUBPIXEL_BITS)  # type: ignore[arg-type]


def fill(canvas: np.ndarray, outline: np.ndarray, value: float | list[float] = 255) -> None:
    cv2.fillPoly(canvas, [_fixed(outline)], value, cv2.LINE_AA, _SUBPIXEL_BITS)  # type: ignore[arg-type]


def blur(image: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(image, (0, 0), sigma)


def smooth_noise(random: Generator, shape: tuple[int, ...], cells: int, channels: int = 1) -> np.ndarray:
    """Unit noise that changes about `cells` times across an image of this shape."""
    coarse = random.standard_normal((cells, cells, channels), np.float32)
    return cv2.resize(coarse, (shape[1], shape[0]), interpolation=cv2.INTER_CUBIC)


def skin_colour(random: Generator) -> np.ndarray:
    """RGB from 0 to 1, between a deep brown palm and a pale one."""
    tone = random.uniform()
    colour = (1 - tone) * np.array([0.5, 0.29, 0.17]) + tone * np.array([0.93, 0.76, 0.69])
    return (colour * random.normal(1, 0.035, 3)).astype(np.float32)


def photograph(random: Generator, scene: np.ndarray, most_blur: float, least_blur: float = 0.3) -> np.ndarray:
    """A scene from 0 to 1 as a camera's uint8 pixels: a little out of focus, and noisy."""
    scene = blur(scene, random.uniform(least_blur, most_blur))
    noise = random.standard_normal(scene.shape[:2], np.float32) * np.float32(random.uniform(0.002, 0.012))
    return ((scene + cv2.merge([noise] * 3)).clip(0, 1) * 255).astype(np.uint8)


def _fixed(points: np.ndarray) -> np.ndarray:
    return np.rint(points * 2**_SUBPIXEL_BITS).astype(np.int32)
