"""CPU kernels for the two scores that are not matrix products. Tests hold each to its PyTorch form."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import torch
from torch import Tensor

from palm_lightning.matchers.bits import popcount

_BLOCK = 16  # rows that stay in cache while the gallery streams past


def chi_squared(probes: Tensor, gallery: Tensor) -> Tensor:
    return _by_rows(_chi_squared, probes.contiguous().numpy(), gallery.contiguous().numpy())


def best_agreement(probes: Tensor, gallery: Tensor, reach: int) -> Tensor:
    """For N×bits×32×32 codes of ±1, their best mean product over shifts of up to `reach` cells."""
    return _by_rows(_best_agreement, _packed(probes), _packed(gallery).view(np.uint64), reach, probes.shape[1])


def _by_rows(kernel: Callable[..., None], probes: np.ndarray, gallery: np.ndarray, *options: int) -> Tensor:
    """Threads of our own, since Numba's pools clash with PyTorch's and with forked workers."""
    scores = np.empty((len(probes), len(gallery)), np.float32)

    def fill(start: int) -> None:
        kernel(probes[start : start + _BLOCK], gallery, scores[start : start + _BLOCK], *options)

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        list(pool.map(fill, range(0, len(probes), _BLOCK)))
    return torch.from_numpy(scores)


@numba.njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _chi_squared(probes: np.ndarray, gallery: np.ndarray, distances: np.ndarray) -> None:
    for column in range(len(gallery)):
        for row in range(len(probes)):
            total = np.float32(0)
            for index in range(probes.shape[1]):
                first, second = probes[row, index], gallery[column, index]
                total += (first - second) * (first - second) / (first + second + np.float32(1e-12))
            distances[row, column] = total


def _packed(codes: Tensor) -> np.ndarray:
    """One word for each row of each bit plane, row by row, with column x in bit x."""
    rows = np.packbits(codes.permute(0, 2, 1, 3).numpy() > 0, axis=-1, bitorder="little")
    return np.ascontiguousarray(rows).view("<u4").reshape(len(codes), -1)


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _best_agreement(probes: np.ndarray, gallery: np.ndarray, scores: np.ndarray, reach: int, bits: int) -> None:
    shifts, words = (2 * reach + 1) ** 2, probes.shape[1]
    moved, overlap = np.zeros((shifts, words), np.uint32), np.zeros((shifts, words), np.uint32)
    moved_wide, overlap_wide, per_bit = moved.view(np.uint64), overlap.view(np.uint64), np.zeros(shifts)
    for row in range(len(probes)):
        for shift in range(shifts):
            down, right = shift // (2 * reach + 1) - reach, shift % (2 * reach + 1) - reach
            per_bit[shift] = 2 / (bits * (32 - abs(down)) * (32 - abs(right)))
            for word in range(max(0, down * bits), words + min(0, down * bits)):
                moved[shift, word] = (np.int64(probes[row, word - down * bits]) << (16 + right)) >> 16
                overlap[shift, word] = (0xFFFFFFFF << (16 + right)) >> 16
        for column in range(len(gallery)):
            least = 2.0
            for shift in range(shifts):
                differing = np.int64(0)
                for word in range(words // 2):
                    flipped = moved_wide[shift, word] ^ gallery[column, word]
                    differing += np.int64(popcount(flipped & overlap_wide[shift, word]))
                least = min(least, differing * per_bit[shift])
            scores[row, column] = 1 - least
