"""Generated backgrounds: walls, floors and heaps of things, some of them the colour of skin."""

import cv2
import numpy as np
from numpy.random import Generator

from palm_lightning.data.synthetic.drawing import bezier, blur, direction, fill, skin_colour, smooth_noise, stroke


def clutter(random: Generator, shape: tuple[int, int], plain_share: float = 0.22) -> np.ndarray:
    """An RGB background from 0 to 1."""
    canvas = np.empty((*shape, 3), np.uint8)
    if random.uniform() < plain_share:
        canvas[:] = np.clip(random.choice([8, 25, 130, 200, 250, 255]) + random.normal(0, 6, 3), 0, 255)
        return _mottled(canvas / np.float32(255), random.uniform(0, 0.08) * smooth_noise(random, shape, 3))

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

    for _ in range(random.choice([0, 0, 0, 1, 3])):
        _draw_lump(random, canvas)

    scene: np.ndarray = canvas / np.float32(255)
    if random.uniform() < 0.5:  # bent, so that not every edge is straight
        x, y = np.meshgrid(np.arange(shape[1], dtype=np.float32), np.arange(shape[0], dtype=np.float32))
        bend = smooth_noise(random, shape, int(random.integers(3, 14)), 2) * np.float32(random.uniform(2, 14))
        scene = cv2.remap(scene, x + bend[..., 0], y + bend[..., 1], cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
    texture = np.sum([random.uniform(0, 0.55) ** 2 * smooth_noise(random, shape, n) for n in (3, 9, 30, 100)], axis=0)
    if random.uniform() < 0.35:  # the folds of cloth
        folds = np.abs(smooth_noise(random, shape, int(random.integers(4, 16))))
        texture = texture - random.uniform(0.1, 0.8) * np.exp(-folds * random.uniform(2, 12))
    return blur(_mottled(scene, texture), random.uniform(0.3, 2.2)).clip(0, 1)


def _draw_lump(random: Generator, canvas: np.ndarray) -> None:
    """Lined skin or cloth that is no hand, as a face, a knee or a cushion is."""
    colour, centre = np.array(_colour(random, skin_share=0.6)), random.uniform(0.15, 0.85, 2) * canvas.shape[1::-1]
    size = len(canvas) * random.uniform(0.08, 0.5) * random.uniform(0.6, 1, 2)
    fill(canvas, centre + size * direction(np.linspace(0, 2 * np.pi, 24)), colour.tolist())
    for _ in range(random.integers(2, 16)):
        line = centre + size * (random.uniform(-0.5, 0.5, 2) + random.normal(0, random.uniform(0.05, 0.3), (3, 2)))
        stroke(canvas, bezier(line), (colour * random.uniform(0.2, 0.9)).tolist(), random.choice([1, 1, 2, 6]))


def _mottled(scene: np.ndarray, texture: np.ndarray) -> np.ndarray:
    return scene * cv2.merge([np.exp(texture)] * 3)


def _colour(random: Generator, skin_share: float = 0.2) -> list[float]:
    if random.uniform() < skin_share:
        return (255 * skin_colour(random).clip(0, 1) * random.uniform(0.5, 1)).tolist()
    return np.clip(random.uniform(0, 245) + random.normal(0, random.choice([6, 20, 60]), 3), 0, 255).tolist()
