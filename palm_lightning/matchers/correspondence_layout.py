"""What the two forms of the correspondence score share: a template's layout, and the constants of the fit.

It needs only NumPy, since a bundle's runtime uses the kernel without torch. Distances are in cells of 4 px.
"""

from typing import Any

import numpy as np

BITS, BYTES = 128, 16  # of a descriptor
CELLS = 32  # along a side of the gallery's grid
SIDE, POINTS = 16, 256  # the probe's points are every other cell
EMBEDDING = 4096

AFFINE_REACHES = (3.0, 2.0, 1.5)  # for each round of fitting, how far from the field a match still pulls it
BENDING_REACHES = (2.5, 1.5, 1.2)
RIDGE, STIFFNESS = 2.0, 0.2
#: A place, and the eight around it that it must fit better than.
RING = np.array([(0, 0), *((x, y) for y in (-2, 0, 2) for x in (-2, 0, 2) if x or y)])
#: The x and the y of each point.
PLACES = 2 * np.stack(np.meshgrid(np.arange(SIDE), np.arange(SIDE))).reshape(2, -1).astype(np.float32)

_APART = np.hypot(*(PLACES[:, :, None] - PLACES[:, None]))
_STEPS = (np.arange(SIDE) - np.arange(SIDE)[:, None]) ** 2
#: The most that two points' shifts may differ, squared, if they are to support each other. Only neighbours can.
TOLERANCE = np.where((_APART > 0) & (_APART <= 11), (0.8 + 0.3 * _APART) ** 2, -1).astype(np.int16)
#: Filters along one axis of the points' grid: how far a bend spreads, and how large a patch of evidence is.
BENDING = np.exp(-_STEPS / (2 * 2.5**2)).astype(np.float32)
_GAUSSIAN = np.exp(-_STEPS / 2) * (_STEPS < 30)  # cut off, since CPUs multiply denormal numbers very slowly
POOLING = (_GAUSSIAN / _GAUSSIAN.sum(1, keepdims=True)).astype(np.float32)


def split_templates(templates: Any) -> tuple[Any, Any, Any]:
    """N×1024×16 cells, N×views×256×16 points and N×views×2×256 weights, from a uint8 array or tensor.

    A point's first weight is its say in the field, and its second is its worth as evidence.
    """
    first_point = EMBEDDING + CELLS**2 * BYTES
    views = (templates.shape[1] - first_point) // (POINTS * (BYTES + 2))
    first_weight = first_point + views * POINTS * BYTES
    return (
        templates[:, EMBEDDING:first_point].reshape(-1, CELLS**2, BYTES),
        templates[:, first_point:first_weight].reshape(-1, views, POINTS, BYTES),
        templates[:, first_weight:].reshape(-1, views, 2, POINTS),
    )
