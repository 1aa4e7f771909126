"""Generated photos of whole hands: posed in three dimensions, lit, and seen in perspective against clutter."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from palm_lightning.data.samples import Rendered
from palm_lightning.data.synthetic import creases
from palm_lightning.data.synthetic.clutter import clutter
from palm_lightning.data.synthetic.complexion import complexion
from palm_lightning.data.synthetic.drawing import direction, photograph
from palm_lightning.data.synthetic.mesh import hand_mesh
from palm_lightning.data.synthetic.palms import palm_print
from palm_lightning.data.synthetic.raster import rasterise, vertex_normals
from palm_lightning.data.synthetic.shading import cast_shadow, dappled, hollows, lit
from palm_lightning.data.synthetic.skeleton import fist, open_pose
from palm_lightning.landmarks import GAPS, NAMES

PHOTO_SHAPES = [(288, 384), (384, 288), (384, 384)]
SHARES = {"open": 0.57, "back": 0.19, "closed": 0.06, "no hand": 0.18}
_PALM_CENTRE = np.array([0.1, 1.5, 0], np.float32)


@dataclass(frozen=True)
class Camera:
    shape: tuple[int, int]
    turn: np.ndarray  # the hand's rotation
    distance: float  # in L
    unit: float  # pixels per L at that distance
    centre: np.ndarray  # where the palm's centre is in the photo

    def project(self, points: np.ndarray) -> np.ndarray:
        """Turned points as columns, rows and depths."""
        seen = points * (self.unit * self.distance / (self.distance + points[:, 2:]).clip(1))
        seen[:, :2] += self.centre
        seen[:, 2] = points[:, 2]
        return seen


def render_hand(seed: int, person: int, hand: int, shot: int, difficulty: float = 1) -> Rendered:
    """An RGB photo. `hand` is 0 for the left and 1 for the right.

    With a `difficulty` of 0, it shows a flat and open palm that faces the camera in good light. With 1, the hand may
    be bent, tilted, near, far or dark, and some photos show the back of a hand, a fist or no hand.
    """
    random = np.random.default_rng([seed, person, hand, shot + 2])
    shape = PHOTO_SHAPES[random.integers(len(PHOTO_SHAPES))]
    shown = _shown(random, difficulty)
    scene, landmarks = clutter(random, shape), np.full((len(NAMES), 2), np.nan, np.float32)
    if shown != "no hand" or random.uniform() < 0.2:
        camera = _camera(random, shape, shown, difficulty)
        colours, cover, seen = _draw(random, camera, (seed, person, hand), shown, difficulty)
        # A bright window behind the hand, or a flash on it.
        contrast = np.exp(difficulty * random.choice([-1.3, 0, 0, 0, 0, 0, 0.5]) * random.uniform(0.3, 1))
        behind = cast_shadow(random, cover, camera.unit) * (1 - cover) * min(1, float(contrast) ** -2)
        scene = scene * cv2.merge([behind] * 3) + colours * min(1, float(contrast))
        landmarks = landmarks if shown == "no hand" else seen
    exposure = random.uniform(0.95 - 0.3 * difficulty, 1.1 + 0.3 * difficulty) * random.normal(1, 0.04, 3)
    light = dappled(random, shape, difficulty)
    scene = scene * cv2.merge([light * gain for gain in exposure.tolist()])
    pixels = photograph(random, scene, most_blur=0.7 + 0.5 * difficulty, least_blur=0.55)
    if hand:
        pixels, landmarks[:, 0] = cv2.flip(pixels, 1), shape[1] - 1 - landmarks[:, 0]
    gaps = landmarks[GAPS][:: -1 if hand else 1] if shown == "open" else np.full((3, 2), np.nan, np.float32)
    return Rendered(pixels, gaps.copy(), landmarks, "open" if shown == "no hand" else shown)


def _shown(random: Generator, difficulty: float) -> str:
    return str(random.choice(list(SHARES), p=list(SHARES.values()))) if random.uniform() < difficulty else "open"


def _camera(random: Generator, shape: tuple[int, int], shown: str, difficulty: float) -> Camera:
    """Fingers and wrist may leave the photo. Most of the palm stays."""
    sizes = np.log([0.13 - 0.085 * difficulty, 0.2 + 0.07 * difficulty])  # of L, as a share of the shorter side
    unit = min(shape) * float(np.exp(random.uniform(*sizes)))
    margin = min((2.4 - 0.9 * difficulty) * unit, min(shape) / 2)
    centre = random.uniform(margin, np.array(shape[::-1]) - margin)
    tilt = random.uniform(0, 0.15 + difficulty * random.choice([0.1, 0.4, 0.8, 0.9]))
    turn = cv2.Rodrigues(np.append(tilt * direction(random.uniform(0, 2 * np.pi)), 0))[0]
    if shown == "back" or (shown == "closed" and random.uniform() < 0.3):
        turn = turn @ np.diag([-1, 1, -1])
    turn = cv2.Rodrigues(np.array([0, 0, random.uniform(0, 2 * np.pi)]))[0] @ turn
    if shown == "no hand":  # an arm alone
        centre = np.array(shape[::-1]) / 2 - turn[:2, 1] * (max(shape) * 0.6 + 3 * unit)
    distance = max(8, random.uniform(0.9, 2.2) * max(shape) / unit)
    return Camera(shape, turn.astype(np.float32), distance, unit, centre)


def _draw(
    random: Generator, camera: Camera, palm: tuple[int, int, int], shown: str, difficulty: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A left hand's colours on black, the pixels that it covers, and its landmarks."""
    mesh, own, build = hand_mesh(), np.random.default_rng([*palm, 1]), np.random.default_rng([*palm[:2], 2, 2])
    skin = complexion(mesh, np.random.default_rng([*palm[:2], 2, 1]), random)
    points = mesh.posed(fist(random) if shown == "closed" else open_pose(random, difficulty), build)
    points += vertex_normals(points, mesh.triangles) * skin.thickness[:, None]
    points = (points - _PALM_CENTRE) @ camera.turn.T
    light, gloss = lit(points, mesh.triangles, random, difficulty)

    palm_faces_camera = camera.turn[2, 2] > 0
    if palm_faces_camera:  # with the print that the same palm has as an ROI
        lines = creases.palm_side(own, palm_print(np.random.default_rng([*palm, 1])))
    else:
        lines = creases.back_side(own)
    if random.uniform() < 0.06 * difficulty:
        lines = lines + creases.writing(random)
    lines = cv2.GaussianBlur(lines, (0, 0), max(0.1, 0.4 * creases.SCALE / camera.unit - 0.2))
    shows_lines = skin.palm_side if palm_faces_camera else skin.back_side
    values = np.column_stack([skin.colours * light, gloss, shows_lines, creases.on_map(mesh.points)]).astype(np.float32)
    seen = camera.project(points)
    depths, (*colours, gloss, shows_lines, columns, rows) = rasterise(seen, mesh.triangles, values, *camera.shape)
    cover = (depths < 1e8).astype(np.float32)

    depth = build.uniform(0.3, 0.8) * random.uniform(1 - 0.7 * difficulty, 1.2)
    lines = cv2.remap(lines, columns, rows, cv2.INTER_LINEAR) * shows_lines * depth
    relief = cv2.filter2D(lines, -1, np.float32(random.normal(0, 0.25)) * np.array([[-1, 0, 1]], np.float32))
    shade = hollows(depths, cover, camera.unit) * random.uniform(0.2, 4) + relief
    gloss *= (1 - 4 * lines).clip(0)
    tints = zip(colours, skin.crease_colour.tolist(), (0.75, 1.05, 1.15))
    planes = [colour * cv2.exp(-crease * lines - hollow * shade) + gloss for colour, crease, hollow in tints]
    return cv2.merge(planes), cover, seen[-len(NAMES) :, :2].copy()
