"""The skin of a generated hand: a mesh around the skeleton, and how it follows the bones."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.random import Generator
from scipy.ndimage import map_coordinates
from scipy.special import expit, softmax

from palm_lightning.data.synthetic.skeleton import ARM, AXES, DIGITS, RADII, WRIST, Pose, bones
from palm_lightning.landmarks import GAPS, USUAL

_STEP = 0.08  # between vertices
_CORNERS = np.array([[-4.1, -3.6, -1.2], [3.7, 6.3, 1.3]])
_FOREARM = 1.1, 12.0  # past this distance from the wrist, the arm is drawn out by this factor
_LANDMARK_DEPTHS = (-0.1, -0.15, -0.35, -0.15, -0.35, -0.15, -0.35, -0.15, -0.35, -0.15, -0.1)
# The labels of real photos put the gaps a little higher and nearer together than the very bottoms of their slits.
_AS_LABELLED = np.array([[0.03, -0.02], [0, -0.02], [-0.03, -0.02]])


@dataclass(frozen=True)
class Mesh:
    """The hand at rest. Its last eleven points are no vertices, but the landmarks."""

    points: np.ndarray
    normals: np.ndarray
    triangles: np.ndarray
    weights: np.ndarray  # the share in which each point follows each of the `bones`
    digit: np.ndarray  # the nearest one
    from_tip: np.ndarray  # the distance along that digit
    up_arm: np.ndarray  # the distance from the wrist, towards the elbow
    bulges: np.ndarray  # smooth fields, whose random sums vary a build or a colour

    def posed(self, pose: Pose, build: Generator) -> np.ndarray:
        """The points of one person's hand in this pose."""
        plump = build.normal(0, 0.045) * (1 - 0.85 * self.weights[:, 2:].sum(1)) * expit(4 * self.points[:, 1] - 3)
        points = self.points + self.normals * (plump + self.field(build) * 0.02)[:, None]
        hollow = np.exp(-np.minimum(np.square((self.points[:, :2] - [0.25, 2.1]) / [1.0, 1.3]).sum(1), 30))
        points[:, 2] -= pose.stretch * hollow * (-self.normals[:, 2]).clip(0)
        skinning = (self.weights @ bones(pose, build).reshape(-1, 12)).reshape(-1, 3, 4)
        points = np.einsum("nij,nj->ni", skinning[..., :3], points) + skinning[..., 3]
        points += self.bulges @ build.normal(0, 0.04, (self.bulges.shape[1], 3)).astype(np.float32)
        x, y, z = points.T
        aside = (x - 0.15 * y.clip(0, 4)).clip(-2.6, 2.6)
        cup = np.float32(pose.cup) * expit(2 * (4 - self.points[:, 1]))
        longer, leaning, wider = build.normal(0, [0.06, 0.045, 0.06]).astype(np.float32)
        palm = np.logaddexp(0, 4 * y) / 4  # the fingers keep their own length
        x = x + leaning * palm + aside * (wider * np.tanh(palm) + 1.3 * cup * z - 0.7 * (cup * aside) ** 2)
        return np.stack([x, y + longer * palm.clip(max=5), z - cup * aside**2], axis=1)

    def field(self, random: Generator) -> np.ndarray:
        """A value of about ±1 for each point, which changes over about a finger's width."""
        return self.bulges @ random.standard_normal(self.bulges.shape[1], np.float32)


@cache
def hand_mesh() -> Mesh:
    axes = [np.arange(low, high, _STEP, dtype=np.float32) for low, high in _CORNERS.T]
    distances = _distances(np.ix_(*axes))
    cells, triangles = _surface_net(distances)
    slopes = np.gradient(distances)
    for _ in range(3):  # from the middle of its cell onto the surface
        value, *slope = (map_coordinates(volume, cells.T, order=1, mode="nearest") for volume in (distances, *slopes))
        normals = np.transpose(slope) / (length := np.linalg.norm(slope, axis=0).clip(1e-6))[:, None]
        cells -= normals * (value / length).clip(-0.5, 0.5)[:, None]
    points = np.vstack([cells * _STEP + _CORNERS[0], np.c_[USUAL, _LANDMARK_DEPTHS]])
    points[-len(USUAL) :][GAPS, :2] += _AS_LABELLED
    normals = np.vstack([normals, np.zeros((len(USUAL), 3))])

    further = ((points - WRIST) @ ARM - _FOREARM[0]).clip(0) * _FOREARM[1]
    points += further[:, None] * (ARM + 0.05 * normals)
    up_arm = (points - WRIST) @ ARM
    apart = np.stack([_to_bone(tuple(points.T), joints[0], joints[3])[0] for joints in DIGITS], 1) - RADII[:, 1]
    digit = apart.argmin(1)
    from_tip = ((DIGITS[digit, 3] - points) * AXES[digit]).sum(1) + RADII[digit, 3]
    spots = np.random.default_rng(0).permutation(points[up_arm < 2.5])[:48]
    bulges = np.exp(-np.square(points[:, None] - spots).sum(2) / (2 * 0.7**2))
    bulges /= np.linalg.norm(bulges, axis=1, keepdims=True).clip(0.3)
    arrays = points, normals, _weights(points, apart, up_arm), from_tip, up_arm, np.where(bulges < 1e-4, 0, bulges)
    points, normals, weights, from_tip, up_arm, bulges = (array.astype(np.float32) for array in arrays)
    return Mesh(points, normals, triangles, weights, digit, from_tip, up_arm, bulges)


def _distances(grid: tuple[np.ndarray, ...]) -> np.ndarray:
    """About how far each place lies outside the hand."""

    def limb(start: object, end: object, *radii: float, flat: float = 1) -> np.ndarray:
        distance, along = _to_bone(grid, np.array(start), np.array(end), flat)
        return distance - radii[0] - (radii[1] - radii[0]) * along

    flesh = [
        limb(WRIST, WRIST + 3 * ARM, 1.18, 1.2, flat=0.68),
        limb((-1.17, 1.0, 0), (-0.5, 3.3, 0.15), 0.55, 0.6),  # the hand's four long bones
        limb((-0.4, 0.65, 0.08), (0.3, 3.5, 0.2), 0.5, 0.6),
        limb((0.52, 0.7, 0.06), (0.9, 3.5, 0.18), 0.48, 0.6),
        limb((1.4, 1.3, -0.02), (1.5, 3.3, -0.05), 0.5, 0.68),
        limb((1.33, 0.5, 0), (1.5, 1.4, 0), 0.33, 0.42),  # the edge that runs into the little finger
        limb((-0.85, 0.62, -0.12), (1.1, 0.65, -0.12), 0.36, 0.36),  # the pads below the fingers
        limb((-0.15, 3.55, -0.28), (-1.1, 2.9, -0.2), 0.7, 0.6),  # the ball of the thumb
        limb((-1.3, 2.0, 0), (-2.0, 2.6, -0.1), 0.4, 0.3, flat=0.6),  # its web
        limb(DIGITS[4, 0], DIGITS[4, 1], *RADII[4, :2]),
    ]
    palm = -np.log(sum(np.exp(-8 * part.clip(max=3)) for part in flesh)) / 8
    digits = np.inf
    for number, (joints, radii) in enumerate(zip(DIGITS, RADII)):
        for bone in range(number == 4, 3):
            digits = np.minimum(digits, limb(*joints[bone : bone + 2], *radii[bone : bone + 2], flat=0.92))
            # A pad of flesh on the palm's side of each bone, which leaves a dip at the joints.
            start, end = ((joints[bone] * (1 - t) + joints[bone + 1] * t - [0, 0, 0.05]) for t in (0.55, 0.7))
            digits = np.minimum(digits, limb(start, end, *2 * [radii[bone : bone + 2].mean() - 0.015]))
    hand = _blend(palm, digits, 14)
    # Each gap is filled up to its place and cut clear above it, so that it lies alike in every hand.
    for gap, pointing in zip(np.c_[USUAL[GAPS], np.zeros(3)], (AXES[:3] + AXES[1:4]) / 2):
        hand = _blend(hand, limb(gap - 0.2 * pointing - [0, 0, 0.12], gap - 0.6 * pointing, 0.24, 0.35), 20)
        slit = _to_bone((grid[0], grid[1], np.zeros(1)), gap + 0.075 * pointing, gap + 4 * pointing)[0] - 0.075
        hand = -_blend(-hand, slit, 30)
    return hand


def _blend(first: np.ndarray, second: np.ndarray | float, sharpness: float) -> np.ndarray:
    return -np.logaddexp(-sharpness * first, -sharpness * second) / sharpness


def _to_bone(
    places: tuple[np.ndarray, ...], start: np.ndarray, end: np.ndarray, flat: float = 1
) -> tuple[np.ndarray, np.ndarray]:
    """The distance of x, y and z from a line, and how far along it they lie. `flat` squeezes it from front to back."""
    (x, y, z), (dx, dy, dz) = (
        (values - origin for values, origin in zip(places, start.tolist())),
        (end - start).tolist(),
    )
    along = ((x * dx + y * dy) / (dx**2 + dy**2)).clip(0, 1)
    return np.sqrt((x - along * dx) ** 2 + (y - along * dy) ** 2 + ((z - along * dz) / flat) ** 2), along


def _surface_net(distances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A vertex in each cell that the surface crosses, and two triangles around each edge that it crosses."""
    inside, quads = distances < 0, []
    for axis in range(3):
        crossed = np.argwhere(np.diff(inside, axis=axis))
        first, second = np.eye(3, dtype=int)[[(axis + 1) % 3, (axis + 2) % 3]]
        around = crossed[:, None] - [0 * first, first, first + second, second]
        quads.append(np.where(inside[tuple(crossed.T)][:, None, None], around, around[:, ::-1]))
    cells, corners = np.unique(np.concatenate(quads).reshape(-1, 3), axis=0, return_inverse=True)
    return cells + 0.5, corners.reshape(-1, 4)[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3).astype(np.int32)


def _weights(points: np.ndarray, apart: np.ndarray, up_arm: np.ndarray) -> np.ndarray:
    beyond = np.einsum("ndjk,dk->ndj", points[:, None, None] - DIGITS[:, :3], AXES)  # each digit's joints
    # Neighbouring fingers share the web between them, and nothing above it.
    sharpness = 5 + 50 * expit(6 * (beyond[:, :4, 0].max(1) - 1.1))
    fingers = softmax(-apart[:, :4] * sharpness[:, None], axis=1)
    thumb = expit(2.2 * (apart[:, :4].min(1) - apart[:, 4] - 0.5)) * expit(2.5 * (1.2 - apart[:, 4]))
    # Away from the palm, skin follows its own digit alone.
    free = np.where(apart.argmin(1) == 4, expit(6 * (beyond[:, 4, 1] - 0.5)), expit(-4 * (points[:, 1] - 0.9)))
    thumb += free * ((apart.argmin(1) == 4) - thumb) * (1 - expit(-4 * np.abs(apart[:, :4].min(1) - apart[:, 4]) + 2))
    passed = (
        expit(beyond * np.array([*[[6, 12, 14]] * 4, [2.5, 6, 10]]))
        * np.c_[fingers * (1 - thumb[:, None]), thumb][..., None]
    )
    digits = (passed - np.pad(passed[..., 1:], [(0, 0), (0, 0), (0, 1)])).reshape(len(points), -1)
    forearm = (1 - digits.sum(1)) * expit(4 * (up_arm - 0.1))
    weights = np.c_[1 - digits.sum(1) - forearm, forearm, digits]
    return np.where(np.abs(weights) < 1e-6, 0, weights)  # numbers near float32's smallest are slow
