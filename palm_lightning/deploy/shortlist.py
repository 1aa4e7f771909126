"""The enrolled palms that are most like a photo, by their embeddings, so that few need a full score."""

import threading

import numpy as np

from palm_lightning.deploy.bundle import TEMPLATES_PER_PALM
from palm_lightning.deploy.gallery import Entry, Gallery

_FEW = 8  # palms, which are all scored anyway


class Shortlist:
    """A gallery's embeddings in memory. They follow whatever any process enrols, deletes or restores from a backup."""

    def __init__(self, gallery: Gallery) -> None:
        self.gallery, self.lock = gallery, threading.Lock()
        self.entries: set[Entry] = set()
        self.owners, self.embeddings = np.empty(0, np.int64), np.empty((0, 0), np.float32)

    def nearest(self, probes: np.ndarray, most: int) -> tuple[list[int], set[Entry]]:
        """The ids of the likeliest palms, and all that were considered."""
        entries = self.gallery.entries()
        if len(entries) <= _FEW:
            return [entry.id for entry in entries], entries
        with self.lock:
            self._refresh(entries)
            likeness = (probes @ self.embeddings.reshape(-1, probes.shape[1]).T).max(0)
            likeliest = self.owners[np.argsort(-likeness)[: TEMPLATES_PER_PALM * most]]
        return list(dict.fromkeys(likeliest.tolist()))[:most], entries

    def _refresh(self, entries: set[Entry]) -> None:
        new = self.gallery.embeddings(sorted(entry.id for entry in entries - self.entries))
        if gone := [entry.id for entry in self.entries - entries]:
            kept = ~np.isin(self.owners, gone)
            self.owners, self.embeddings = self.owners[kept], self.embeddings[kept]
        if new:
            self.owners = np.append(self.owners, [number for number, rows in new for _ in rows])
            self.embeddings = np.concatenate(
                [self.embeddings.reshape(-1, new[0][1].shape[1]), *(rows for _, rows in new)]
            )
        self.entries = entries
