"""`CorrespondenceScore` for CPUs, step for step. A test holds the two equal.

Bundles name this kernel by `deploy.bundle.KERNEL`. If its results ever change, so must that name.
"""

from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
from numpy import float32, int16, uint32

from palm_lightning.matchers.bits import popcount
from palm_lightning.matchers.correspondence_layout import (
    AFFINE_REACHES,
    BENDING,
    BENDING_REACHES,
    BITS,
    CELLS,
    PLACES,
    POINTS,
    POOLING,
    RIDGE,
    RING,
    SIDE,
    STIFFNESS,
    TOLERANCE,
    split_templates,
)

_X, _Y = PLACES
_BLOCK = 32  # gallery templates that stay in cache while the probes stream past
_compiled = numba.njit(cache=True, nogil=True, fastmath=True, error_model="numpy")


def correspondence_scores(probes: np.ndarray, gallery: np.ndarray, threads: int) -> np.ndarray:
    _, points, weights = split_templates(probes)
    words, shares = np.ascontiguousarray(points).view(uint32), weights / float32(255)
    scores = np.empty((len(probes), len(gallery)), float32)

    def fill(start: int) -> None:
        cells = np.ascontiguousarray(split_templates(gallery[start : start + step])[0]).view(uint32)
        by_word = np.ascontiguousarray(cells.transpose(0, 2, 1))
        for row in range(len(probes)):
            _score_row(words[row], shares[row], by_word, scores[row, start : start + step])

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
def _score_row(
    views: np.ndarray,
    weights: np.ndarray,
    gallery: np.ndarray,
    scores: np.ndarray,
) -> None:
    # By index, since iterating over an array hides from Numba that its rows are contiguous.
    for column in range(len(gallery)):
        scores[column] = 0
        for view in range(len(views)):
            points, cells, distinct = views[view], gallery[column], weights[view, 0]
            shifts = _nearest(points, distinct, cells)
            field = _field(shifts.astype(float32), _support(shifts, distinct), distinct)
            scores[column] = max(scores[column], _evidence(points, weights[view, 1], cells, field))


@_compiled
def _nearest(points: np.ndarray, weights: np.ndarray, cells: np.ndarray) -> np.ndarray:
    shifts = np.zeros((2, POINTS), int16)
    for point in range(POINTS):
        if weights[point]:
            best = uint32(1 << 30)
            for cell in range(CELLS**2):
                best = min(best, uint32(_distance(points, point, cells, cell) << uint32(10) | uint32(cell ^ 1023)))
            found = (best & 1023) ^ 1023
            shifts[0, point], shifts[1, point] = found % CELLS - _X[point], found // CELLS - _Y[point]
    return shifts


@_compiled
def _support(shifts: np.ndarray, weights: np.ndarray) -> np.ndarray:
    support, levels = np.zeros(POINTS, float32), (weights * float32(255) + float32(0.5)).astype(int16)
    totals = np.zeros(POINTS, int16)  # fewer than 128 neighbours, so that they fit
    for point in range(POINTS):
        x, y, level = shifts[0, point], shifts[1, point], levels[point]
        for other in range(POINTS):
            across, down = int16(shifts[0, other] - x), int16(shifts[1, other] - y)
            totals[other] += level if int16(across * across + down * down) <= TOLERANCE[point, other] else int16(0)
    for point in range(POINTS):
        support[point] = weights[point] * float32(totals[point]) / float32(255)
    return support / (support.max() + float32(1e-6))


@_compiled
def _field(shifts: np.ndarray, support: np.ndarray, weights: np.ndarray) -> np.ndarray:
    field, squared = np.empty((2, POINTS), float32), support * support
    _affine(shifts, squared * squared, field)
    for reach in AFFINE_REACHES:
        _affine(shifts, _trust(shifts, field, support, reach), field)
    prior, pulls = weights * np.sqrt(support), np.empty((3, POINTS), float32)
    for reach in BENDING_REACHES:
        trust = _trust(shifts, field, prior, reach)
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
def _evidence(points: np.ndarray, weights: np.ndarray, cells: np.ndarray, field: np.ndarray) -> float32:
    margins = np.zeros((len(RING) - 1, POINTS), float32)
    for point in range(POINTS):
        x = int(np.floor(_X[point] + field[0, point] + float32(0.5)))
        y = int(np.floor(_Y[point] + field[1, point] + float32(0.5)))
        if weights[point] and 0 <= x < CELLS and 0 <= y < CELLS:
            there = float32(_distance(points, point, cells, y * CELLS + x))
            for step in range(1, len(RING)):
                cell = min(max(y + RING[step, 1], 0), CELLS - 1) * CELLS + min(max(x + RING[step, 0], 0), CELLS - 1)
                margins[step - 1, point] = weights[point] * (float32(_distance(points, point, cells, cell)) - there)
    pooled, total = _filtered(margins, POOLING), float32(0)
    for y in range(1, SIDE, 2):
        for x in range(1, SIDE, 2):
            least = pooled[0, y * SIDE + x]
            for step in range(1, len(pooled)):
                least = min(least, pooled[step, y * SIDE + x])
            total += max(float32(0), least)
    return total / (POINTS // 4) / (BITS / 2)
