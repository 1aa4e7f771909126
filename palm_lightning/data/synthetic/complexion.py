"""The colour of each point of a generated hand, and what is worn on it."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy.special import expit

from palm_lightning.data.synthetic.drawing import skin_colour
from palm_lightning.data.synthetic.mesh import Mesh
from palm_lightning.data.synthetic.skeleton import DIGITS

_BLOOD, _PIGMENT = (
    np.array([0.15, 1, 0.85], np.float32),
    np.array([0.75, 1.05, 1.3], np.float32),
)  # how much each darkens R, G and B


@dataclass
class Complexion:
    colours: np.ndarray
    palm_side: np.ndarray  # how much of that side's creases each point shows
    back_side: np.ndarray
    thickness: np.ndarray  # of whatever is worn
    crease_colour: np.ndarray

    def cover(self, where: np.ndarray, colour: np.ndarray, thickness: np.ndarray | float = 0) -> None:
        self.colours[where], self.thickness[where] = colour, thickness
        self.palm_side[where] = self.back_side[where] = 0


def complexion(mesh: Mesh, owner: Generator, random: Generator) -> Complexion:
    """The skin is the owner's. Its flush and the clothes change from shot to shot."""
    colour, (x, y, _) = skin_colour(owner), mesh.points.T
    darkness = float(np.clip((0.93 - colour[0]) / 0.43, 0, 1))
    on_finger = mesh.weights[:, 2:].sum(1)
    palm_side = expit(-7 * (mesh.normals[:, 2] + 0.05))
    # The palm has less pigment than the back and the arm, and the more so the darker they are.
    tan = owner.uniform(0, 0.2) + darkness * owner.uniform(0.1, 0.7)
    pigment = tan * (1 - palm_side * expit(-5 * mesh.up_arm)) + 0.025 * (0.5 + darkness) * mesh.field(owner)
    for joints in DIGITS:
        for joint, strength in zip(joints, (0.5, 1, 0.7)):
            nearness = np.exp(-np.minimum(((x - float(joint[0])) ** 2 + (y - float(joint[1])) ** 2) / 0.11, 30))
            pigment += nearness * (1 - palm_side) * strength * owner.uniform(0.03, 0.15 + 0.3 * darkness)
    hollow = np.exp(-np.minimum(((x - 0.1) ** 2 + (y - 1.9) ** 2) / 1.5, 30))
    tips = on_finger * expit(5 * (0.7 - mesh.from_tip))
    blood = palm_side * (random.uniform(0, 0.14) * (0.5 - hollow) + random.uniform(0, 0.2) * tips)
    blood += random.uniform(0.01, 0.05) * mesh.field(random) + random.uniform(0, 0.03) * _speckle(mesh, owner)
    colours = colour * np.exp(-np.outer(pigment, _PIGMENT) - np.outer(blood, _BLOOD))
    crease_colour = (1 - darkness) * owner.uniform(0.2, 0.6) * (_BLOOD - 1) + _PIGMENT ** (darkness + 0.3)
    bare = expit(-6 * (mesh.up_arm - 0.6))
    skin = Complexion(colours, palm_side * bare, (1 - palm_side) * bare, np.zeros_like(x), crease_colour)

    length, rim = owner.uniform(0.5, 0.7), owner.uniform(0.5, 0.7)
    natural = colour ** owner.uniform(0.5, 1.2) * [1, 0.9, 0.97]
    polish = random.uniform(0, 1, 3) ** 2 if random.uniform() < 0.25 else None
    fold = colour * np.exp(-(tan + owner.uniform(0.08, 0.35)) * _PIGMENT)
    # The fold of skin around a nail, the nail, and its pale edge.
    for reach, least, paint in (
        (length + 0.09, rim - 0.17, fold),
        (length, rim, natural),
        (0.17, rim - 0.3, natural**0.5),
    ):
        part = (on_finger > 0.9) & (mesh.from_tip < reach) & (mesh.normals[:, 2] > least)
        skin.cover(part, paint if polish is None or paint is fold else polish, 0.01)
    _dress(skin, mesh, random)
    return skin


def _dress(skin: Complexion, mesh: Mesh, random: Generator) -> None:
    for digit in np.flatnonzero(random.uniform(size=4) < [0.05, 0.06, 0.18, 0.04]):
        middle = np.linalg.norm(DIGITS[digit, 3] - DIGITS[digit, 0]) - random.uniform(0.65, 0.85)
        band = (mesh.digit == digit) & (np.abs(mesh.from_tip - middle) < random.uniform(0.06, 0.17))
        metal = random.uniform(0.25, 1) * np.array([1, 0.9, random.uniform(0.4, 1)])
        skin.cover(band, np.outer(np.exp(0.4 * _speckle(mesh, random)[band]), metal), 0.05)
    for chance, start, length, thickness in ((0.25, 1, random.uniform(0.1, 1), 0.08), (0.45, 2.5, 99, 0.3)):
        if random.uniform() < chance:  # a bracelet or a watch, and a sleeve
            along = mesh.up_arm + 0.1 * mesh.field(random) - random.uniform(-0.3 * (length > 9), start)
            worn = (along > 0) & (along < length)
            cloth = random.uniform(0.05, 1) * random.uniform(0.3, 1, 3) ** random.uniform(0, 2)
            pattern = np.exp(random.uniform(0, 0.7) ** 2 * _speckle(mesh, random)[worn])
            skin.cover(worn, np.outer(pattern, cloth), thickness * random.uniform(0.3, 1.5))


def _speckle(mesh: Mesh, random: Generator) -> np.ndarray:
    return random.standard_normal(len(mesh.points), np.float32)
