"""Generated palm prints. A palm's lines depend only on who it is; pose, light and focus vary by shot.

Lines are laid out on a left hand, in L, from the middle of AB, with the thumb towards −x.
"""

import cv2
import numpy as np
from numpy.random import Generator

from palm_lightning.data.synthetic.drawing import bezier, blur, direction, photograph, skin_colour, smooth_noise, stroke
from palm_lightning.geometry import Roi

ROI_PIXELS = 128
PRINT_ORIGIN = np.array([-2.2, -0.2])  # the top left corner of a print
PRINT_SIDE = 4.4
PRINT_SCALE = 52  # pixels per L

# Start, bend and end of the heart, head and life lines, and of the fate line that some palms have.
_PRINCIPAL_LINES = np.array(
    [
        [[1.9, 1.05], [0.3, 1.1], [-0.7, 0.45]],
        [[-1.9, 1.0], [-0.4, 1.15], [1.0, 2.1]],
        [[-1.9, 1.1], [0.0, 1.7], [-0.1, 3.7]],
        [[0.15, 3.6], [0.2, 2.3], [-0.05, 1.0]],
    ]
)


def palm_print(random: Generator) -> np.ndarray:
    """How much creases and skin texture darken each point of one palm."""
    side = round(PRINT_SIDE * PRINT_SCALE)
    deep, fine = np.zeros((2, side, side), np.uint8)
    lines = bezier(_PRINCIPAL_LINES + random.normal(0, 0.17, _PRINCIPAL_LINES.shape), 24)
    lines += random.normal(0, 0.006, lines.shape).cumsum(1)
    depths = random.uniform([150, 150, 150, -60], [255, 255, 255, 170])
    for line, line_depth in zip(_in_pixels(lines), depths):
        for start in range(0, 21, 4):  # in pieces, to fade towards the end
            if line_depth > 0:
                stroke(deep, line[start : start + 5], line_depth * (1 - start / 36) * random.uniform(0.8, 1), 2)

    # Branches leave the principal lines at a shallow angle. Wrinkles follow a few directions.
    which, where = random.integers(3, size=14), random.integers(1, 23, size=14)
    along = lines[which, where] - lines[which, where - 1]
    count = random.integers(60, 220)
    starts = np.concatenate([lines[which, where], PRINT_ORIGIN + random.uniform(0, PRINT_SIDE, (count, 2))])
    grain = random.choice(random.normal([0.0, 0.9, 1.6, 2.4], 0.25), count)
    angles = np.concatenate([np.arctan2(along[:, 1], along[:, 0]), grain]) + random.normal(0, 0.3, len(starts))
    reach = direction(angles) * random.gamma(3, 0.2, (len(starts), 1))
    bends = starts + reach / 2 + random.normal(0, 0.04, starts.shape)
    for wrinkle in _in_pixels(bezier(np.stack([starts, bends, starts + reach], axis=1), 6)):
        stroke(fine, wrinkle, min(255, random.gamma(3, 32)))

    creases = blur(deep / np.float32(255), random.uniform(0.8, 1.5)) + 0.6 * blur(fine / np.float32(255), 0.75)
    texture = sum(
        weight * smooth_noise(random, deep.shape, cells) for weight, cells in [(0.04, 14), (0.035, 44), (0.035, 110)]
    )
    return creases + texture


def render_palm(seed: int, person: int, hand: int, shot: int, roi: Roi = Roi()) -> np.ndarray:
    """One RGB ROI. `hand` is 0 for the left and 1 for the right."""
    darkening = palm_print(np.random.default_rng([seed, person, hand, 1]))
    colour = skin_colour(np.random.default_rng([seed, person, 2, 1]))
    random = np.random.default_rng([seed, person, hand, shot + 2])
    shape = (ROI_PIXELS, ROI_PIXELS)

    steps = ((np.arange(ROI_PIXELS) + 0.5) / ROI_PIXELS - 0.5) * roi.side
    x, y = np.meshgrid(-steps if hand else steps, steps)
    pose = (x + 1j * y) * np.exp(random.normal(0, 0.03) + 1j * random.normal(0, 0.04))
    points = np.stack([pose.real, pose.imag + roi.offset], axis=-1) + random.normal(0, 0.04, 2)
    points += 0.018 * smooth_noise(random, shape, 3, 2)
    lookup = _in_pixels(points).astype(np.float32)
    seen = cv2.remap(darkening, lookup[..., 0], lookup[..., 1], cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)

    seen *= random.uniform(0.22, 0.42) * (1 + 0.2 * smooth_noise(random, shape, 4))
    light = random.uniform(0.7, 1.05) * np.exp(0.09 * smooth_noise(random, shape, 3))
    tint = colour * random.normal(1, 0.03, 3).astype(np.float32)
    return photograph(random, (light * (1 - seen))[..., None] * tint, most_blur=1.1)


def _in_pixels(points: np.ndarray) -> np.ndarray:
    return (points - PRINT_ORIGIN) * PRINT_SCALE
