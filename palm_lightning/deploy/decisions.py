"""Enrolling, verifying and identifying (DeepMPV+, Algorithm 2 and section 5.5)."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np

from palm_lightning.deploy.bundle import TEMPLATES_PER_PALM, Bundle, Scan
from palm_lightning.deploy.gallery import Gallery, NotEnrolled, Palm, checked_name
from palm_lightning.errors import FailedScan, InputError
from palm_lightning.images import Picture

# Palms get a full score in the order of their embeddings' likeness, in these stages, until one matches clearly:
# with the score of a FAR that is this many times lower, which no later palm will beat by chance.
STAGES, _CLEARLY = (8, 64, 1024), 1e4


@dataclass(frozen=True)
class Decision:
    match: bool
    name: str | None  # None without a match, so that an answer never says whom a stranger resembles
    hand: str | None
    score: float
    threshold: float
    extrapolated: bool  # the threshold lies past the measured impostor scores
    warning: str | None


class PalmVerifier:
    """
    >>> palms = PalmVerifier("bundle", "gallery.db")
    >>> palms.enroll("ana", ["1.jpg", "2.jpg", "3.jpg"], hand="left")
    >>> palms.verify("ana", "4.jpg").match
    """

    def __init__(self, bundle: Bundle | Path | str, gallery: Path | str | None = None, create: bool = True) -> None:
        self.bundle = bundle if isinstance(bundle, Bundle) else Bundle(bundle)
        self._gallery = Gallery(gallery, self.bundle.weights, create) if gallery else None
        self._shortlist = _Shortlist()

    @property
    def gallery(self) -> Gallery:
        if not self._gallery:
            raise InputError("Without a gallery, a PalmVerifier can only compare two photos. Give it a gallery's path.")
        return self._gallery

    def compare(self, first: Picture | Scan, second: Picture | Scan) -> Decision:
        """Whether two photos show the same palm. Nothing is stored."""
        scans = self._scanned(first), self._scanned(second)
        score = float(self.bundle.score(scans[0].templates, scans[1].templates[:1]).max())
        match = self.bundle.accepts(max(scans, key=lambda scan: scan.quality.doubt), score)
        return Decision(match, None, None, score, *self.bundle.threshold(), self.bundle.warning)

    def enroll(self, name: str, photos: Sequence[Picture], hand: str = "unspecified", replace: bool = False) -> None:
        """Stores all of the photos' templates, or raises and stores nothing."""
        checked_name(name)
        if not 1 <= len(photos) <= TEMPLATES_PER_PALM:
            raise InputError(f"A palm is enrolled from up to {TEMPLATES_PER_PALM} photos, not {len(photos)}.")
        scans = []
        for number, photo in enumerate(photos, 1):
            try:
                scans.append(self.bundle.scan(photo))
            except FailedScan as error:
                raise error.about(f"photo {number}") from error
        templates = np.stack([scan.templates[0] for scan in scans])
        scores = np.stack([self.bundle.score(scan.templates, templates).max(0) for scan in scans])
        alike = (np.maximum(scores, scores.T) >= self.bundle.threshold()[0]) & ~np.eye(len(scans), dtype=bool)
        # Among three photos or fewer, each having a partner means that all are linked.
        if len(scans) > 1 and (strays := np.flatnonzero(~alike.any(1))).size:
            which = (
                f"Photo {strays[0] + 1} doesn't match the others"
                if len(strays) == 1
                else "The photos don't match each other"
            )
            raise InputError(f"{which}, so nothing was enrolled. Use sharp photos of one and the same palm.")
        self.gallery.add(name, hand, templates, np.stack([scan.embeddings[0] for scan in scans]), replace)

    def verify(self, name: str, photo: Picture | Scan) -> Decision:
        """Whether the photo shows any of this person's enrolled palms."""
        if not (palms := self.gallery.palms(self.gallery.ids(name))):
            raise NotEnrolled(f"{name} is not enrolled.")
        scan = self._scanned(photo)
        return self._decide(scan, *self._best(scan, palms), len(palms))

    def identify(self, photo: Picture | Scan) -> Decision:
        """The threshold rises with the gallery's size, so that the whole search keeps the bundle's FAR."""
        scan = self._scanned(photo)
        candidates, searched = self._shortlist.nearest(self.gallery, scan.embeddings)
        best: tuple[float, Palm | None] = -np.inf, None
        for start, end in pairwise((0, *STAGES)):
            if palms := self.gallery.palms(candidates[start:end]):
                best = max(best, self._best(scan, palms), key=lambda found: found[0])
            if best[0] >= self.bundle.threshold(searched * _CLEARLY * 10**scan.quality.doubt)[0]:
                break
        if not best[1]:
            raise NotEnrolled("Nobody is enrolled.")
        return self._decide(scan, best[0], best[1], searched)

    def _scanned(self, photo: Picture | Scan) -> Scan:
        return photo if isinstance(photo, Scan) else self.bundle.scan(photo)

    def _best(self, scan: Scan, palms: list[Palm]) -> tuple[float, Palm]:
        scores = self.bundle.score(scan.templates, np.concatenate([palm.templates for palm in palms])).max(0)
        return float(scores.max()), [palm for palm in palms for _ in palm.templates][scores.argmax()]

    def _decide(self, scan: Scan, score: float, owner: Palm, searched: int) -> Decision:
        match = self.bundle.accepts(scan, score, searched)
        name, hand = (owner.name, owner.hand) if match else (None, None)
        return Decision(match, name, hand, score, *self.bundle.threshold(searched), self.bundle.warning)


class _Shortlist:
    """The gallery's embeddings in memory, kept current with whatever any process enrols or deletes."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.owners, self.last_id = np.empty(0, np.int64), 0
        self.embeddings = np.empty((0, 0), np.float32)

    def nearest(self, gallery: Gallery, probes: np.ndarray) -> tuple[list[int], int]:
        """The ids of the likeliest palms, and the number that are enrolled."""
        ids = gallery.ids()
        if len(ids) <= STAGES[0]:
            return ids, len(ids)
        with self.lock:
            self._refresh(gallery, ids)
            likeliest = self.owners[np.argsort(-(probes @ self.embeddings.T).max(0))[: TEMPLATES_PER_PALM * STAGES[-1]]]
        return list(dict.fromkeys(likeliest.tolist()))[: STAGES[-1]], len(ids)

    def _refresh(self, gallery: Gallery, ids: list[int]) -> None:
        deleted = ~np.isin(self.owners, ids) & (self.owners <= max(ids))
        if deleted.any():
            self.owners, self.embeddings = self.owners[~deleted], self.embeddings[~deleted]
        if new := list(gallery.embeddings_after(self.last_id)):
            self.last_id = new[-1][0]
            self.owners = np.append(self.owners, [number for number, rows in new for _ in rows])
            self.embeddings = np.concatenate(
                [self.embeddings.reshape(-1, new[0][1].shape[1]), *(rows for _, rows in new)]
            )
