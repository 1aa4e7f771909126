"""`CorrespondenceScore` for CPUs, step for step. A test holds the two equal.

The constants of both are here, since Numba's cache holds their values and is renewed only when this file changes.
Distances are in cells of 4 px.
"""

from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
from numpy import float32, int16, uint32

from palm_lightning.matchers.bits import popcount
from palm_lightning.matchers.correspondence_layout import BITS, CELLS, POINTS, SIDE, split_templates

AFFINE_REACHES = (3.0, 2.0, 1.5)  # for each round of fitting, how far from the field a match still pulls it
BENDING_REACH = 2.0
#: A freer field fits owners no better, and bends strangers' lines onto each other.
RIDGE, STIFFNESS = 2.0, 0.6
#: In bits: a place nearby that fits worse than `CAP` counts as `CAP`, so fitting better than nothing isn't enough.
#: `ALLOWANCE` is a little more than the handicaps of two usual points.
CAP, ALLOWANCE = 62, 9.75
HANDICAP_STEP = 1 / 16  # a template's handicaps count in this share of a bit
#: A place, and the eight around it that it must fit better than.
RING = np.array([(0, 0), *((x, y) for y in (-2, 0, 2) for x in (-2, 0, 2) if x or y)])
#: The x and the y of each point.
PLACES = 2 * np.stack(np.meshgrid(np.arange(SIDE), np.arange(SIDE))).reshape(2, -1).astype(np.float32)

_APART = np.hypot(*(PLACES[:, :, None] - PLACES[:, None]))
_STEPS = (np.arange(SIDE) - np.arange(SIDE)[:, None]) ** 2
#: The most that two points' shifts may differ, squared, if they are to support each other. Only neighbours can.
TOLERANCE = np.where((_APART > 0) & (_APART <= 11), (0.8 + 0.3 * _APART) ** 2, -1).astype(np.int16)
#: Filters along one axis of the points' grid: how far a bend spreads, and how large a patch of evidence is.
BENDING = np.exp(-_STEPS / (2 * 3.2**2)).astype(np.float32)
_GAUSSIAN = np.exp(-_STEPS / (2 * 3.0**2))
POOLING = (_GAUSSIAN / _GAUSSIAN.sum(1, keepdims=True)).astype(np.float32)

_X, _Y = PLACES
_BLOCK = 32  # gallery templates that stay in cache while the probes stream past
_compiled = numba.njit(cache=True, nogil=True, fastmath=True, error_model="numpy")


def correspondence_scores(probes: np.ndarray, gallery: np.ndarray, threads: int) -> np.ndarray:
    _, points, weights = split_templates(probes)
    words, ours = np.ascontiguousarray(points).view(uint32), np.ascontiguousarray(weights)
    scores = np.empty((len(probes), len(gallery)), float32)

    def fill(start: int) -> None:
        cells, _, weights = split_templates(gallery[start : start + step])
        by_word = np.ascontiguousarray(np.ascontiguousarray(cells).view(uint32).transpose(0, 2, 1))
        theirs = np.ascontiguousarray(weights[:, 0])
        for row in range(len(probes)):
            _score_row(words[row], ours[row], by_word, theirs, scores[row, start : start + step])

    step = max(1, min(_BLOCK, -(-len(gallery) // threads)))
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(fill, range(0, len(gallery), step)))
    return scores


@numba.njit(inline="always")
def _distance(points: np.ndarray, point: int, cells: np.ndarray, cell: int) -> uint32:
    return uint32(
        popcount(uint32(points[point, 0] ^ cells[0, cell]))
        + popcount(uint32(points[point, 1] ^ cells[1, cell]))
        + popcount(uint32(points[point, 2] ^ cells[2, cell]))
        + popcount(uint32(points[point, 3] ^ cells[3, cell]))
    )


@_compiled
def _score_row(views: np.ndarray, ours: np.ndarray, gallery: np.ndarray, theirs: np.ndarray, row: np.ndarray) -> None:
    # By index, since iterating over an array hides from Numba that its rows are contiguous.
    for column in range(len(gallery)):
        row[column] = 0
        for view in range(len(views)):
            shifts = _nearest(views[view], gallery[column])
            field = _field(shifts.astype(float32), _support(shifts))
            row[column] = max(row[column], _evidence(views[view], ours[view], gallery[column], theirs[column], field))


@_compiled
def _nearest(points: np.ndarray, cells: np.ndarray) -> np.ndarray:
    shifts = np.empty((2, POINTS), int16)
    for point in range(POINTS):
        best = uint32(1 << 30)
        for cell in range(CELLS**2):
            best = min(best, uint32(_distance(points, point, cells, cell) << uint32(10) | uint32(cell ^ 1023)))
        found = (best & 1023) ^ 1023
        shifts[0, point], shifts[1, point] = found % CELLS - _X[point], found // CELLS - _Y[point]
    return shifts


@_compiled
def _support(shifts: np.ndarray) -> np.ndarray:
    agreeing = np.zeros(POINTS, int16)
    for point in range(POINTS):
        x, y = shifts[0, point], shifts[1, point]
        for other in range(POINTS):
            across, down = int16(shifts[0, other] - x), int16(shifts[1, other] - y)
            agreeing[other] += int16(int16(across * across + down * down) <= TOLERANCE[point, other])
    return agreeing.astype(float32) / (float32(agreeing.max()) + float32(1e-6))


@_compiled
def _field(shifts: np.ndarray, support: np.ndarray) -> np.ndarray:
    field, squared = np.empty((2, POINTS), float32), support * support
    _affine(shifts, squared * squared, field)
    for reach in AFFINE_REACHES:
        _affine(shifts, _trust(shifts, field, support, reach), field)
    trust, pulls = _trust(shifts, field, np.sqrt(support), BENDING_REACH), np.empty((3, POINTS), float32)
    for point in range(POINTS):
        pulls[0, point] = (shifts[0, point] - field[0, point]) * trust[point]
        pulls[1, point] = (shifts[1, point] - field[1, point]) * trust[point]
        pulls[2, point] = trust[point]
    smooth = _filtered(pulls, BENDING)
    for axis in range(2):
        for point in range(POINTS):
            field[axis, point] += smooth[axis, point] / (smooth[2, point] + float32(STIFFNESS))
    return field


@_compiled
def _trust(shifts: np.ndarray, field: np.ndarray, prior: np.ndarray, reach: float) -> np.ndarray:
    trust, scale = np.empty(POINTS, float32), float32(1 / reach**2)
    for point in range(POINTS):
        across, down = shifts[0, point] - field[0, point], shifts[1, point] - field[1, point]
        miss = float32(1) + (across * across + down * down) * scale
        trust[point] = prior[point] / (miss * miss)
    return trust


@_compiled
def _affine(shifts: np.ndarray, trust: np.ndarray, field: np.ndarray) -> None:
    total, middle_x, middle_y = float32(1e-9), float32(0), float32(0)
    for point in range(POINTS):
        total += trust[point]
        middle_x += trust[point] * _X[point]
        middle_y += trust[point] * _Y[point]
    middle_x, middle_y = middle_x / total, middle_y / total
    for axis in range(2):
        xx = yy = xy = mean = by_x = by_y = float32(0)
        for point in range(POINTS):
            share, x, y, shift = trust[point] / total, _X[point] - middle_x, _Y[point] - middle_y, shifts[axis, point]
            xx, yy, xy = xx + share * x * x, yy + share * y * y, xy + share * x * y
            mean, by_x, by_y = mean + share * shift, by_x + share * shift * x, by_y + share * shift * y
        xx, yy = xx + float32(RIDGE), yy + float32(RIDGE)
        slope_x, slope_y = (by_x * yy - by_y * xy) / (xx * yy - xy * xy), (by_y * xx - by_x * xy) / (xx * yy - xy * xy)
        for point in range(POINTS):
            field[axis, point] = mean + slope_x * (_X[point] - middle_x) + slope_y * (_Y[point] - middle_y)


@_compiled
def _filtered(planes: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Planes of 16×16 values through a 16×16 matrix along both axes."""
    left, right = matrix.ravel(), np.ascontiguousarray(matrix.T).ravel()
    filtered = np.empty_like(planes)
    for plane in range(len(planes)):
        for point, value in enumerate(_product(_product(left, planes[plane]), right)):
            filtered[plane, point] = value
    return filtered


@_compiled
def _product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Of two flat 16×16 matrices. With fixed lengths, each row is one vector."""
    product = np.empty(POINTS, float32)
    for row in range(SIDE):
        for column in range(SIDE):
            total = float32(0)
            for step in range(SIDE):
                total += left[row * SIDE + step] * right[step * SIDE + column]
            product[row * SIDE + column] = total
    return product


@_compiled
def _evidence(
    points: np.ndarray, ours: np.ndarray, cells: np.ndarray, theirs: np.ndarray, field: np.ndarray
) -> float32:
    margins = np.zeros((len(RING) - 1, POINTS), float32)
    for point in range(POINTS):
        x = int(np.floor(_X[point] + field[0, point] + float32(0.5)))
        y = int(np.floor(_Y[point] + field[1, point] + float32(0.5)))
        if 0 <= x < CELLS and 0 <= y < CELLS:
            met = y // 2 * SIDE + x // 2
            worth = float32(ours[0, point]) * float32(theirs[0, met]) / float32(255**2)
            handicap = (float32(ours[1, point]) + float32(theirs[1, met])) * float32(HANDICAP_STEP) - float32(ALLOWANCE)
            needed = float32(_distance(points, point, cells, y * CELLS + x)) + handicap
            for step in range(1, len(RING)):
                cell = min(max(y + RING[step, 1], 0), CELLS - 1) * CELLS + min(max(x + RING[step, 0], 0), CELLS - 1)
                margins[step - 1, point] = worth * (
                    float32(min(int(_distance(points, point, cells, cell)), CAP)) - needed
                )
    pooled, total = _filtered(margins, POOLING), float32(0)
    for y in range(1, SIDE, 2):
        for x in range(1, SIDE, 2):
            least = pooled[0, y * SIDE + x]
            for step in range(1, len(pooled)):
                least = min(least, pooled[step, y * SIDE + x])
            total += max(float32(0), least)
    return total / (POINTS // 4) / (BITS / 2)
