"""Generated skin that is nothing but creases.

Tongji's mottling is the same in both sessions, so on it alone a network learns blotches, which on other
cameras come and go with the blood in the hand.
"""

import cv2
import numpy as np
from numpy.random import Generator

from palm_lightning.data.synthetic.drawing import blur

_SIDE, _DEEP = 256, 4  # drawn at twice the size; the number of principal lines


def creased_skin(random: Generator) -> np.ndarray:
    """128×128 uint8 pixels with a few long wrinkles, to train on beside real palms."""
    creases = _creases(random, int(random.integers(60, 400)), length=18, softness=1)
    return _skin(random, creases, grain=0.012)


def wrinkled_skin(random: Generator) -> np.ndarray:
    """The same with many short and uneven wrinkles. They stand in for the detail that real palms would teach."""
    creases = _creases(random, int(random.integers(600, 3000)), length=5, softness=random.uniform(1, 1.6))
    return _skin(random, creases * np.exp(0.25 * _noise(random, 56)), grain=0.02)


def _creases(random: Generator, count: int, length: float, softness: float) -> np.ndarray:
    centres, family = random.uniform(-10, _SIDE + 10, (count, 2)), random.integers(3, size=count)
    # Wrinkles come in three families, whose directions turn slowly across the skin.
    turning = ((centres / _SIDE - 0.5) * random.normal(0, 1, (3, 2))[family]).sum(1)
    angles = random.uniform(0, np.pi, 3)[family] + turning + random.normal(0, random.uniform(0.1, 0.5), count)
    lengths, depths, wide = random.gamma(2, length, count) + 6, random.gamma(2, 0.5, count), random.random(count) < 0.25
    angles[:_DEEP], lengths[:_DEEP], depths[:_DEEP] = random.uniform([0, 120, 1.5], [np.pi, 300, 5], (_DEEP, 3)).T
    wide[:_DEEP] = True
    depths *= random.lognormal(0, 0.4, count)

    along = np.linspace(-0.5, 0.5, 7)
    arcs = lengths[:, None] * (along + 1j * random.normal(0, 0.25, (count, 1)) * along**2)
    curves = (centres @ [1, 1j])[:, None] + np.exp(1j * angles)[:, None] * (
        arcs + 1j * random.normal(0, 0.5, arcs.shape)
    )
    points = (np.stack([curves.real, curves.imag], -1) * 16).astype(np.int32)
    layers = np.zeros((2, _SIDE, _SIDE), np.uint8)
    for line in np.argsort(depths):
        shade = min(255, 45 * depths[line])
        cv2.polylines(layers[int(wide[line])], [points[line]], False, shade, 1 + int(line < _DEEP), cv2.LINE_AA, 4)

    thin, broad = layers / np.float32(45)
    creases = softness * blur(thin, 0.8 * softness) + 1.5 * softness**0.5 * blur(broad, 1.8 * softness)
    return cv2.resize(creases, (128, 128), interpolation=cv2.INTER_AREA)


def _skin(random: Generator, creases: np.ndarray, grain: float) -> np.ndarray:
    darkening = random.uniform(0.05, 0.14) * creases * np.exp(0.3 * _noise(random, 24))
    return (170 * np.exp(random.uniform(0, grain) * _noise(random, 64) - darkening)).round().astype(np.uint8)


def _noise(random: Generator, cells: int) -> np.ndarray:
    return cv2.resize(random.standard_normal((cells, cells), np.float32), (128, 128), interpolation=cv2.INTER_CUBIC)
