"""The outline of a flat left hand, in the coordinates of `palms`. The active shape model learns its valleys."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from palm_lightning.data.synthetic.drawing import bezier, direction

_ALONG = np.array([0, 0.15, 0.3, 0.42, 0.55, 0.7, 0.82, 0.9, 0.95, 0.985, 1])
_FINGER_WIDTH = np.array([1, 0.98, 0.98, 1.0, 0.93, 0.88, 0.84, 0.74, 0.58, 0.33, 0.05])
_THUMB_WIDTH = np.array([1.0, 1.4, 1.25, 1.05, 0.92, 0.97, 0.9, 0.76, 0.58, 0.33, 0.05])


@dataclass
class Digit:
    """The two edges of a finger or thumb, from its root to its tip."""

    left: np.ndarray
    right: np.ndarray

    @classmethod
    def along(cls, root: np.ndarray, angle: float, bend: float, length: float, widths: np.ndarray) -> "Digit":
        """Angles are from straight up, towards +x."""
        angles = angle + bend * _ALONG
        middle = root + (direction(angles - np.pi / 2) * (length * np.diff(_ALONG, prepend=0))[:, None]).cumsum(0)
        half = direction(angles) * widths[:, None] / 2
        return cls(middle - half, middle + half)

    @property
    def outline(self) -> np.ndarray:
        return np.concatenate([self.left, self.right[::-1]])

    def across(self, along: float) -> np.ndarray:
        """The line from edge to edge, this share of the way to the tip."""
        return np.array(
            [[np.interp(along, _ALONG, edge[:, axis]) for axis in (0, 1)] for edge in (self.left, self.right)]
        )


@dataclass
class HandShape:
    gaps: np.ndarray  # P2, P3 and P4
    palm: np.ndarray
    fingers: list[Digit]
    thumb: Digit
    arm: np.ndarray
    wrist: float  # its y


def hand_shape(build: Generator, pose: Generator) -> HandShape:
    arch, lean = build.normal(0.26, 0.06), build.normal(-0.04, 0.05)
    middle = np.array([lean, -arch / 2])
    gaps = np.array([[-1, 0] - middle, middle, [1, 0] - middle])
    spread = pose.choice([0.0, 0.4, 1.0, 1.0, 1.5]) * pose.uniform(0.5, 1.2)
    slit = 0.035 + 0.045 * spread + build.uniform(0, 0.04)  # half the width of a gap's round bottom
    knuckles = np.array([gaps[0] + [-0.88, 0.12], *gaps, gaps[2] + [0.72, 0.33]])
    knuckles[[0, 4]] += build.normal(0, 0.05, (2, 2))

    closed = np.array([0.09, 0.02, -0.04, -0.09])
    angles = (
        closed + spread * (np.array([-0.24, -0.05, 0.15, 0.42]) + pose.normal(0, 0.045, 4)) + pose.normal(0.04, 0.07)
    )
    lengths = (
        np.array([3.05, 3.3, 3.15, 2.5]) * build.normal(1, 0.07) * build.normal(1, 0.03, 4) * pose.uniform(0.85, 1.05)
    )
    fingers = []
    for index, (angle, length) in enumerate(zip(angles, lengths)):
        inset = np.array([[slit * (index > 0), 0], [-slit * (index < 3), 0]])
        left, right = knuckles[index : index + 2] + inset
        width = (right - left) @ direction(angle)
        swell = 1 + np.minimum(_ALONG * 4, 1) * build.normal(0, 0.05)
        finger = Digit.along((left + right) / 2, angle, pose.normal(0, 0.08), length, width * _FINGER_WIDTH * swell)
        finger.left[0], finger.right[0] = left + [0, 0.05], right + [0, 0.05]
        fingers.append(finger)

    wrist, half_wrist, breadth = build.normal(3.85, 0.25), build.normal(1.2, 0.1), build.normal(0, 0.1)
    turn = np.linspace(np.pi, 0, 7)
    webs = [gap + 1.5 * slit * (direction(turn) - [0, 1]) for gap in gaps]
    outer = bezier(np.array([knuckles[4], [2.15 + breadth, 2.3], [half_wrist + 0.15, wrist]]))
    inner = bezier(np.array([[-half_wrist, wrist], [-2.15 - breadth, 2.9], knuckles[0] + [0, 0.7]]))
    palm = np.concatenate([knuckles[:1], *webs, outer, inner])

    opening = pose.uniform(0.55, 1.2)
    thumb = Digit.along(
        np.array([-0.85, wrist - 0.6]),
        -opening,
        pose.normal(0.25, 0.25),
        build.normal(4.1, 0.25),
        build.normal(0.98, 0.07) * _THUMB_WIDTH,
    )
    # The web of skin between the thumb and the palm.
    web = bezier(np.array([thumb.across(0.52)[1], [-1.75, 1.9], knuckles[0] + [-0.02, 0.5]]))
    palm = np.concatenate([palm[: -len(inner)], [[-half_wrist, wrist]], thumb.across(0.3)[:1], web])
    elbow = np.array([pose.normal(0.1, 1.2), wrist + 6])
    arm = np.array(
        [[0.1 - half_wrist, wrist - 0.5], [half_wrist + 0.15, wrist - 0.5], elbow + [1.6, 0], elbow - [1.6, 0]]
    )
    return HandShape(gaps, palm, fingers, thumb, arm, wrist)
