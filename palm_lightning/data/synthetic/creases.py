"""The lines on both sides of a generated hand, drawn flat as they lie on the hand at rest."""

import cv2
import numpy as np
from numpy.random import Generator

from palm_lightning.data.synthetic.drawing import bezier, blur, smooth_noise, stroke
from palm_lightning.data.synthetic.palms import PRINT_ORIGIN, PRINT_SCALE
from palm_lightning.data.synthetic.skeleton import ARM, AXES, DIGITS, WRIST
from palm_lightning.landmarks import USUAL

SCALE = 46  # pixels per L
_ORIGIN, _SHAPE = np.array([-4.0, -3.6]), (9 * SCALE, 7 * SCALE)
_LEANING = np.array([[1, 0.17], [0.1, 1.1]])  # a print is drawn upright, but the wrist lies to one side of AB's middle


def on_map(points: np.ndarray) -> np.ndarray:
    return (points[..., :2] - _ORIGIN) * SCALE


def palm_side(owner: Generator, darkening: np.ndarray) -> np.ndarray:
    """How much each place is darkened, around the palm's own print."""
    folds = np.zeros(_SHAPE, np.uint8)
    bases = [*zip(np.array(USUAL[2:9:2]), AXES, (1, 2, 2, 1))]
    joints = [(joints[n], axis, 3 - n + (n == 1)) for joints, axis in zip(DIGITS, AXES) for n in (1, 2)]
    for centre, axis, count in [*bases, *joints]:
        for number in range(count):
            place = centre[:2] + axis[:2] * (0.07 * number * owner.uniform(0.3, 1.6) + owner.normal(-0.03, 0.03))
            _fold(folds, owner, place, axis, 0.5, owner.uniform(110, 255) / (1 + number / 2))
    for along in owner.uniform(-0.1, 0.5, 3):
        _fold(folds, owner, (WRIST + along * ARM)[:2], ARM, 1.3, owner.uniform(30, 170))
    # Folds fan out from the thumb's web, and run around its ball.
    for _ in range(owner.integers(2, 9)):
        arc = np.array([[-1.9, 2.05], [-1.2, 2.1], [-0.8, 3.2]]) + owner.normal(0, [[0.08], [0.2], [0.45]], (3, 2))
        stroke(folds, on_map(bezier(arc)), owner.uniform(20, 130))
    leaning = _LEANING + owner.normal(0, 0.04, (2, 2))
    placing = np.c_[leaning * SCALE / PRINT_SCALE, on_map(leaning @ PRINT_ORIGIN)]
    lines = cv2.warpAffine(darkening, placing, _SHAPE[::-1]) * min(1, owner.uniform(0.2, 1.7))
    joints_depth = owner.uniform(0.45, 1.5) / np.float32(255)
    return blur(folds * joints_depth, owner.uniform(0.7, 1.8)) + lines + _pores(owner)


def back_side(owner: Generator) -> np.ndarray:
    """Wrinkled knuckles, tendons, veins and hair."""
    fine, broad = np.zeros((2, *_SHAPE), np.uint8)
    age = owner.uniform(0.45, 1.1)
    for joints, axis in zip(DIGITS, AXES):
        for joint, count, reach in zip(joints, (3, 7, 3), (0.2, 0.22, 0.1)):
            for along in owner.uniform(-reach, reach, count):
                place, depth = (joint + along * axis)[:2], age * owner.uniform(60, 230)
                _fold(fine, owner, place, axis, owner.uniform(0.15, 0.33), depth, bow=1.2 * along)
    for gap in np.array(USUAL[3:8:2]):  # the hollows between the knuckles and the tendons
        stroke(
            broad, on_map(np.array([gap, gap + (WRIST[:2] - gap) * owner.uniform(0.15, 0.6)])), owner.uniform(0, 130), 6
        )
    for _ in range(owner.integers(7)):
        vein = np.linspace([owner.uniform(-1.3, 1.5), 1.2], WRIST[:2] + [owner.normal(0, 0.5), 0.8], 3)
        stroke(broad, on_map(bezier(vein + owner.normal(0, 0.4, (3, 2)))), owner.uniform(20, 110), 4)
    for root in owner.normal([0.9, 3.6], [0.9, 1.3], (owner.choice([0, 0, 0, 60, 250]), 2)):
        stroke(fine, on_map(np.array([root, root + owner.normal([0.15, -0.05], 0.07)])), owner.uniform(30, 130))
    return blur(fine / np.float32(255), 0.8) + 0.7 * blur(broad / np.float32(255), 3) + _pores(owner)


def writing(random: Generator) -> np.ndarray:
    """Pen marks on the palm."""
    marks, start = np.zeros(_SHAPE, np.uint8), random.normal([-0.8, 1.8], 0.5)
    for letter in range(random.integers(3, 14)):
        place = start + [0.4 * (letter % 6), 0.7 * (letter // 6)]
        stroke(marks, on_map(bezier(place + random.normal(0, 0.2, (3, 2)))), 255, 2)
    return marks * np.float32(random.uniform(1, 3) / 255)


def _pores(owner: Generator) -> np.ndarray:
    return owner.uniform(0, 0.08) * smooth_noise(owner, _SHAPE, int(owner.integers(60, 200)))


def _fold(
    canvas: np.ndarray,
    random: Generator,
    centre: np.ndarray,
    axis: np.ndarray,
    reach: float,
    depth: float,
    bow: float = 0,
) -> None:
    """A line across a finger or the wrist."""
    across = np.array([-axis[1], axis[0]]) * reach
    controls = np.array([centre - across, centre + axis[:2] * bow, centre + across]) + random.normal(0, 0.03, (3, 2))
    stroke(canvas, on_map(bezier(controls, 5)), depth, random.uniform(1, 2))
