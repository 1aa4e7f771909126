"""Which images enrol and which probe."""

from dataclasses import dataclass

import numpy as np

from palm_lightning.data.shards import Shards
from palm_lightning.errors import InputError


@dataclass(frozen=True)
class Trial:
    """Rows of the shards. With no gallery, every two probes are compared."""

    name: str
    probes: np.ndarray
    gallery: np.ndarray | None = None

    @property
    def enrolled(self) -> np.ndarray:
        return self.probes if self.gallery is None else self.gallery


def trials(protocol: str, shards: Shards, rows: np.ndarray, k: int = 3) -> list[Trial]:
    if protocol == "all-pairs":
        return [Trial("all pairs", rows)]
    if protocol == "k-sample":
        return _k_sample(shards, rows, k)
    label = protocol.removeprefix("cross-")
    values = shards.index[label][rows]
    named = np.unique(values[values >= 0])
    if len(named) < 2:
        raise InputError(f"{protocol} needs images of two {label}s, and these name {len(named)}. Use all-pairs.")
    first = shards.manifest[f"{label}s"][named[0]]
    return [Trial(f"{label} {first} enrols", rows[values > named[0]], rows[values == named[0]])]


def selections(n: int, k: int) -> list[list[int]]:
    """DDBC's four choices of k among a palm's n images, counted from 1 (sections IV.B and IV.C)."""
    step = n // k
    if k == 2 and n >= 4:
        return [[1, 1 + step], [2, 2 + step], [n - step - 1, n - 1], [n - step, n]]
    places = range(1, k + 1)
    return [[*places], [n - k + i for i in places], [i * step for i in places], [n - i * step + 1 for i in places]]


def _k_sample(shards: Shards, rows: np.ndarray, k: int) -> list[Trial]:
    _, starts, sizes = np.unique(shards.index["palm"][rows], return_index=True, return_counts=True)
    if sizes.max() <= k:
        raise InputError(f"No palm has more than {k} images, so none is left to probe. Lower `k`.")
    enrolled = np.zeros((4, len(rows)), bool)
    for start, size in zip(starts, sizes):
        for flags, chosen in zip(enrolled, selections(size, min(k, size))):
            flags[start + np.array(chosen) - 1] = True
    return [Trial(f"selection {number}", rows[~flags], rows[flags]) for number, flags in enumerate(enrolled, 1)]
