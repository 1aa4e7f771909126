"""Generated backgrounds: walls, floors and heaps of things, some of them the colour of skin."""

import cv2
import numpy as np
from numpy.random import Generator

from palm_lightning.data.synthetic.drawing import blur, direction, fill, skin_colour, smooth_noise


def clutter(random: Generator, shape: tuple[int, int], plain_share: float = 0.2) -> np.ndarray:
    """An RGB background from 0 to 1."""
    canvas = np.empty((*shape, 3), np.uint8)
    if random.uniform() < plain_share:
        canvas[:] = np.clip(random.choice([8, 25, 130, 200, 250]) + random.normal(0, 6, 3), 0, 255)
        return canvas / np.float32(255) * np.exp(random.uniform(0, 0.08) * smooth_noise(random, shape, 3, 1))[..., None]

    canvas[:] = _colour(random)
    reach = max(shape)
    for _ in range(int(random.choice([2, 6, 20, 70]))):
        centre, angle = random.uniform(0, 1, 2) * shape[::-1], random.uniform(0, np.pi)
        size = reach * np.exp(random.uniform(-3.8, -0.8)) * np.array([1, random.uniform(0.05, 1)])
        axes = np.stack([direction(angle), direction(angle + np.pi / 2)]) * size[:, None]
        corners = int(random.choice([3, 4, 4, 20, 20]))
        outline = direction(np.arange(corners) * 2 * np.pi / corners + np.pi / 4) @ axes + centre
        # Rows of long things, such as keys, slats and chair legs, are what looks most like fingers.
        colour, step = _colour(random), axes[1] * random.uniform(2.1, 4)
        for copy in range(random.integers(2, 9) if random.uniform() < 0.2 else 1):
            fill(canvas, outline + copy * step, colour)

    scene: np.ndarray = canvas / np.float32(255)
    if random.uniform() < 0.5:  # bent, so that not every edge is straight
        x, y = np.meshgrid(np.arange(shape[1], dtype=np.float32), np.arange(shape[0], dtype=np.float32))
        bend = smooth_noise(random, shape, int(random.integers(3, 14)), 2) * np.float32(random.uniform(2, 14))
        scene = cv2.remap(scene, x + bend[..., 0], y + bend[..., 1], cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
    texture = sum(random.uniform(0, 0.55) ** 2 * smooth_noise(random, shape, cells) for cells in (3, 9, 30, 100))
    return blur(scene * np.exp(texture)[..., None], random.uniform(0.3, 2.2)).clip(0, 1)


def _colour(random: Generator) -> list[float]:
    if random.uniform() < 0.2:
        return (255 * skin_colour(random).clip(0, 1) * random.uniform(0.5, 1)).tolist()
    return np.clip(random.uniform(0, 245) + random.normal(0, random.choice([6, 20, 60]), 3), 0, 255).tolist()
