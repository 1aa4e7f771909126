"""The shape model of the valley between two fingers (improved ASM, sections II and III).

Points are complex numbers, so a rotation with a scaling is one multiplication.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

from palm_lightning.data.synthetic.hand_shape import hand_shape

POINTS, TRAINING_SHAPES, KEPT_VARIANCE = 31, 10, 0.98
_WALL_MARKS = np.array([0.6, 0.45, 0.3, 0.15])  # heights above the valley's bottom, in L


def interpolate(marks: np.ndarray) -> np.ndarray:
    """31 points at equal steps along the line through the marks."""
    along = np.append(0, np.abs(np.diff(marks)).cumsum())
    return np.interp(np.linspace(0, along[-1], POINTS), along, marks)


def similarity(source: np.ndarray, target: np.ndarray) -> tuple[complex, complex]:
    """Procrustes: the factor and shift that bring `source` closest to `target`."""
    centred = source - source.mean()
    factor = np.vdot(centred, target) / np.vdot(centred, centred)
    return complex(factor), complex(target.mean() - factor * source.mean())


@dataclass(frozen=True)
class ShapeModel:
    mean: np.ndarray
    modes: np.ndarray  # Φ, one orthonormal row a mode, over the x and y of all points
    variances: np.ndarray

    @classmethod
    def learn(cls, shapes: np.ndarray) -> "ShapeModel":
        """The model keeps the size and the direction of the shapes' plain mean."""
        mean = plain = shapes.mean(0)
        for _ in range(5):
            aligned = np.array([np.polyval(similarity(shape, mean), shape) for shape in shapes])
            mean = np.polyval(similarity(aligned.mean(0), plain), aligned.mean(0))
        _, singular, modes = np.linalg.svd((aligned - aligned.mean(0)).view(float), full_matrices=False)
        variances = singular**2 / (len(shapes) - 1)
        kept = int(np.searchsorted(variances.cumsum(), KEPT_VARIANCE * variances.sum())) + 1
        return cls(mean, modes[:kept], variances[:kept])

    def nearest(self, points: np.ndarray, scale: float) -> np.ndarray:
        """The shape that fits these points best, with b within ±3√λ and a size near `scale` times the model's."""
        shape, limit = self.mean, 3 * np.sqrt(self.variances)
        for _ in range(3):
            factor = similarity(shape, points)[0]
            factor *= np.clip(abs(factor), 0.85 * scale, 1.15 * scale) / abs(factor)
            shift = points.mean() - factor * shape.mean()
            b = self.modes @ ((points - shift) / factor - self.mean).view(float)
            shape = self.mean + (np.clip(b, -limit, limit) @ self.modes).view(complex)
        return factor * shape + shift


def generated_marks(count: int) -> np.ndarray:
    """11 marks on each of these valleys of generated hands, in L, bottom at 0 and opening upwards."""
    valleys: list[np.ndarray] = []
    for seed in range(20 * count):
        hand, index = hand_shape(*np.random.default_rng(seed).spawn(2)), seed % 3
        walls = [
            (edge - hand.gaps[index]) @ [1, 1j] for edge in (hand.fingers[index].right, hand.fingers[index + 1].left)
        ]
        axis = walls[0][2] + walls[1][2]
        left, right = (wall * -1j * abs(axis) / axis for wall in walls)
        heights = [np.interp(_WALL_MARKS, -wall.imag[:5], wall[:5]) for wall in (left, right)]
        half = (heights[1][-1] - heights[0][-1]).real / 2
        bottom = 0.7 * half * np.array([-1 - 0.4j, 0, 1 - 0.4j])
        if half > 0.04:  # the fingers are apart
            valleys.append(np.concatenate([heights[0], bottom, heights[1][::-1]]))
    return np.array(valleys[:count])


@cache
def valley_model() -> ShapeModel:
    return ShapeModel.learn(np.array([interpolate(marks) for marks in generated_marks(TRAINING_SHAPES)]))


def key_point(shape: np.ndarray) -> complex:
    """Where the bisector of the lines through the first and the last ten points meets the edge."""
    sides = np.zeros(POINTS)
    for wall in (shape[:10], shape[:-11:-1]):
        direction = np.sqrt(np.square(wall - wall.mean()).sum())  # the least-squares line's
        direction *= np.sign(((wall[0] - wall[-1]) / direction).real) / abs(direction)
        sides += ((shape - wall.mean()) / direction).imag  # on the bisector the signed distances cancel
    crossings = np.flatnonzero(sides[:-1] * sides[1:] <= 0)
    if not len(crossings):
        return complex(shape[POINTS // 2])
    index = crossings[np.abs(crossings + 0.5 - POINTS // 2).argmin()]
    return complex(
        shape[index] + (shape[index + 1] - shape[index]) * sides[index] / (sides[index] - sides[index + 1] or 1)
    )
