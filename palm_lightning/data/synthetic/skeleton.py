"""The joints of a generated left hand, and how people hold them.

Lengths are in L from the middle of AB. The thumb is towards −x, the fingers towards −y and the palm towards −z.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from palm_lightning.landmarks import USUAL

_SPLAY = np.radians([-19, -7, 4, 17])  # of the fingers at rest, from straight up
_JOINED = np.radians([-5, -8.5, -11.5, -15.5])
_LENGTHS = np.array([3.0, 3.3, 3.1, 2.55])  # from the crease at a finger's base to its tip
WRIST, ARM = np.array([0.82, 4.4, 0.1]), np.array([0.24, 0.97, 0])


def _digits() -> np.ndarray:
    along = np.c_[np.full(4, -0.65), _LENGTHS[:, None] * [0.34, 0.66, 1] - [0, 0, 0.3]]
    pointing = np.c_[np.sin(_SPLAY), -np.cos(_SPLAY), np.zeros(4)]
    fingers = np.c_[USUAL[2:9:2], np.zeros(4)][:, None] + along[..., None] * pointing[:, None]
    thumb = [[-0.2, 3.85, -0.05], [-1.75, 3.0, -0.1], [-2.7, 2.3, -0.1], [-3.45, 1.6, -0.1]]
    return np.array([*fingers, thumb])


#: 5×4×3: the three joints and the centre of the tip of each finger, from the index finger on, and then of the thumb.
DIGITS = _digits()
RADII = np.array([*np.outer([1.02, 1.02, 0.96, 0.87], [0.44, 0.415, 0.365, 0.315]), [0.8, 0.56, 0.45, 0.36]])
AXES = (DIGITS[:, 3] - DIGITS[:, 1]) / np.linalg.norm(DIGITS[:, 3] - DIGITS[:, 1], axis=1, keepdims=True)


@dataclass(frozen=True)
class Pose:
    """Angles are in radians, from the hand at rest."""

    bends: np.ndarray  # 5×3, of each digit's joints towards the palm
    splays: np.ndarray  # of each digit, towards the little finger
    wrist: np.ndarray  # the forearm's rotation vector
    cup: float  # the palm's curvature from side to side
    stretch: float = 0  # how far the hollow of the palm is pushed out


def open_pose(random: Generator, difficulty: float) -> Pose:
    """The fingers are spread, joined or bent, but leave the palm in view."""
    spread = random.choice([0, 0, 0.4, 0.8, 1, 1.4]) * random.uniform(0.7, 1.2) if difficulty else 1.0
    splays = (_JOINED - _SPLAY) * (1 - spread) + random.normal(0, 0.015 + 0.04 * spread, 4) + random.normal(0, 0.07)
    curl = difficulty * random.choice([0, 0.15, 0.3, 0.6, 1], p=[0.3, 0.25, 0.15, 0.15, 0.15])
    joints = random.uniform([-0.1, 0.3, 0.2], [0.75, 1.35, 0.9]) * curl + [random.normal(0, 0.09), 0, 0]
    bends = joints * random.normal(1, 0.15, (4, 1)) + random.normal(0, 0.05, (4, 3))
    thumb = random.normal([0.08, 0, 0], [0.15, 0.15, 0.25]) + curl * random.uniform(0, [0.55, 0.5, 0.8])
    closing = random.uniform(-0.35, 0.25 + 0.3 * difficulty) + 0.2 * (spread == 0)
    cup = random.normal(0.01, 0.02) + curl * random.uniform(0, 0.12)
    return Pose(
        np.vstack([bends, thumb]),
        np.append(splays, min(closing, 0.62)),
        _wrist(random),
        cup,
        (1 - curl) * random.uniform(-0.05, 0.3),
    )


def fist(random: Generator) -> Pose:
    bends = random.uniform([1.0, 1.45, 0.2], [1.5, 1.85, 1.1]) + random.normal(0, 0.06, (4, 3))
    if random.uniform() < 0.2:  # pointing
        bends[: random.integers(1, 3)] *= 0.1
    thumb = random.uniform([0.2, 0.1, 0.1], [0.9, 0.9, 1.1])
    splays = np.append(_JOINED - _SPLAY, random.uniform(0.1, 0.65))
    return Pose(np.vstack([bends, thumb]), splays, _wrist(random), random.uniform(0.02, 0.1))


def bones(pose: Pose, build: Generator) -> np.ndarray:
    """17×3×4 transforms: the palm, the forearm, and each digit's three bones. `build` makes them long or thick."""
    lengths = build.normal(0.98, 0.075) * build.normal(1, 0.03, 5)
    girths = build.normal(1.03, 0.065) * build.normal(1, 0.025, 5)
    transforms = [np.eye(4), _about(WRIST, _turn(pose.wrist))]
    for digit, (joints, axis) in enumerate(zip(DIGITS, AXES)):
        # A finger bends towards the palm's side. The thumb is turned, so its outer joints bend across the palm too.
        hinge = np.cross(axis, [0, 0, -1])
        outer = hinge if digit < 4 else 0.55 * hinge + [0, 0, 0.83]
        stretch = girths[digit] * np.eye(3) + (lengths[digit] - girths[digit]) * np.outer(axis, axis)
        resized = _about(joints[0], stretch if digit < 4 else (stretch + np.eye(3)) / 2)
        pivot = joints[0] + 0.4 * axis * (digit < 4)  # the webs hold the fingers' bases nearly in place
        chain = _about(pivot, _turn(np.array([0, 0, pose.splays[digit]])))
        for joint, around, bend in zip(joints, (hinge, outer, outer), pose.bends[digit]):
            chain = chain @ _about(resized[:3] @ np.append(joint, 1), _turn(around * bend))
            transforms.append(chain @ resized)
    return np.array(transforms, np.float32)[:, :3]


def _wrist(random: Generator) -> np.ndarray:
    return random.normal(0, [0.3, 0.05, 0.22])


def _turn(vector: np.ndarray) -> np.ndarray:
    return cv2.Rodrigues(vector.astype(float))[0]


def _about(centre: np.ndarray, linear: np.ndarray) -> np.ndarray:
    transform = np.eye(4)
    transform[:3, :3], transform[:3, 3] = linear, centre - linear @ centre
    return transform
