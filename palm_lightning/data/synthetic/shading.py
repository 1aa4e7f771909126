"""The light on a generated hand. Places are the camera's: x to the right, y down and z away from it."""

import cv2
import numpy as np
from numpy.random import Generator

from palm_lightning.data.synthetic.drawing import blur, smooth_noise
from palm_lightning.data.synthetic.raster import rasterise, vertex_normals

_SHADOW_MAP, _SHADOW_SCALE = 128, 10  # its side in pixels, and pixels per L


def lit(
    points: np.ndarray, triangles: np.ndarray, random: Generator, difficulty: float
) -> tuple[np.ndarray, np.ndarray]:
    """The RGB light on each of the points around the palm's centre, and the gloss that each reflects."""
    normals = vertex_normals(points, triangles)
    facing = (-normals[:, 2]).clip(0)
    ambient = random.uniform(0.5 - 0.42 * difficulty, 0.85)
    light = np.outer(ambient * (1 + random.uniform(0, 0.55) * (facing - 1)), _tint(random))
    gloss = np.zeros(len(points), np.float32)
    shiny, smooth = random.uniform(0, 0.55) ** 2 * (0.3 + 0.7 * difficulty), random.uniform(6, 40)
    for share, aside in ((0.75, random.choice([0.15, 0.6, 0.6 + difficulty])), (0.25, 1.0)):
        towards = _unit(np.append(random.normal(0, aside, 2), -1))
        wrap = random.uniform(0.05, 0.5)  # light spreads under the skin, and red spreads farthest
        cosines, unshadowed = normals @ towards, _unshadowed(points, triangles, towards) if share > 0.5 else 1
        direct = ((cosines + wrap) / (1 + wrap)).clip(0) * unshadowed / (0.4 - 0.6 * towards[2])
        light += np.outer(direct, (1.05 - ambient) * share * _tint(random))
        gloss += shiny * share * unshadowed * (normals @ _unit(towards - [0, 0, 1])).clip(0.2) ** smooth
    # A near lamp or a flash fades with distance.
    light *= np.exp(points.clip(-5, 5) @ random.normal([0, 0, -0.04], 0.04).astype(np.float32))[:, None]
    # A camera's tone curve lifts the shadows.
    return light ** (random.uniform(0.5, 1) * np.array([0.88, 1, 1.05], np.float32)), gloss


def hollows(depths: np.ndarray, cover: np.ndarray, unit: float) -> np.ndarray:
    """How far each pixel lies behind those around it, in L. Less light reaches the seams between fingers."""
    depths = depths * cover
    side = 2 * round(0.2 * unit) + 1
    around = cv2.blur(depths, (side, side)) / (cv2.blur(cover, (side, side)) + 1e-4)
    return (depths - around * cover).clip(0, 0.35)


def dappled(random: Generator, shape: tuple[int, int], difficulty: float) -> np.ndarray:
    """Uneven light over the whole photo, and sometimes the sharp shadow of a phone."""
    patches = smooth_noise(random, shape, int(random.integers(3, 8)))
    if random.uniform() < 0.25 * difficulty:
        patches = 2 * np.tanh(patches * random.uniform(3, 20))
    return np.exp(random.uniform(0.02, 0.06 + 0.12 * difficulty) * patches)


def cast_shadow(random: Generator, cover: np.ndarray, unit: float) -> np.ndarray:
    """What is left of the light on the background."""
    shift = np.c_[np.eye(2), random.normal(0, random.choice([0.1, 0.3, 0.8]) * unit, 2)]
    small = cv2.resize(
        cv2.warpAffine(cover, shift, cover.shape[::-1]), None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA
    )
    shadow = cv2.resize(blur(small, random.uniform(0.3, 3)), cover.shape[::-1])
    return 1 - max(0, random.uniform(-0.4, 0.75)) * shadow


def _unshadowed(points: np.ndarray, triangles: np.ndarray, towards: np.ndarray) -> np.ndarray:
    """Draws the hand as the lamp sees it. A point that lies behind what it sees is in shadow."""
    right = _unit(np.cross([0, 1, 0], -towards))
    seen = points @ np.stack([right * _SHADOW_SCALE, np.cross(-towards, right) * _SHADOW_SCALE, -towards], axis=1)
    seen[:, :2] += _SHADOW_MAP / 2
    nearest = rasterise(seen, triangles, seen[:, :0].copy(), _SHADOW_MAP, _SHADOW_MAP)[0].clip(max=9)
    columns, rows = seen[:, :2].T[:, None].copy()
    behind = seen[:, 2] - cv2.remap(nearest, columns, rows, cv2.INTER_LINEAR, borderValue=[99])[0]
    return (1.3 - 2 * behind).clip(0, 1)


def _tint(random: Generator) -> np.ndarray:
    return np.exp(random.normal(0, 0.07) * np.array([1, 0, -1.3]) + random.normal(0, 0.015, 3)).astype(np.float32)


def _unit(vector: np.ndarray) -> np.ndarray:
    return (vector / np.linalg.norm(vector)).astype(np.float32)
