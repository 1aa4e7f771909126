"""A threshold for the rule that is really used: the best of three templates and of both mirror images."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from palm_lightning.data.pairs import impostor_attempts, lowest_far, pair_counts
from palm_lightning.deploy.bundle import TEMPLATES_PER_PALM, Bundle
from palm_lightning.errors import InputError
from palm_lightning.evaluation.bench import Bench
from palm_lightning.evaluation.context import context_of
from palm_lightning.evaluation.metrics.comparison import Pairs
from palm_lightning.evaluation.metrics.intervals import intervals, tail_per_decade
from palm_lightning.evaluation.metrics.rates import allowed_accepts
from palm_lightning.evaluation.metrics.score_record import ScoreRecord
from palm_lightning.files import read_json
from palm_lightning.interfaces import Matcher
from palm_lightning.transforms.crops import resize

PEOPLE = "trained-on.json"
_ENOUGH_ATTEMPTS = 300_000  # or ten times what the FAR needs; beyond that, probes are sampled


class BundleMatcher(Matcher):
    """A bundle's own graphs as a matcher, so that what is measured is what ships."""

    def __init__(self, bundle: Bundle) -> None:
        super().__init__()
        self.bundle, self.trained_on = bundle, read_json(bundle.folder / PEOPLE)
        self.discounts_poor_skin = not bundle.checks_strictly

    def as_input(self, rois: Tensor) -> Tensor:
        return resize(rois.cpu(), self.bundle.manifest["roi"]["size"]).expand(-1, 3, -1, -1).contiguous()

    def encode(self, rois: Tensor) -> Tensor:
        return torch.from_numpy(self.bundle.run("encode", rois=self.as_input(rois).numpy())[0])

    def score(self, probes: Tensor, gallery: Tensor) -> Tensor:
        return torch.from_numpy(self.bundle.score(probes.numpy(), gallery.numpy()))


def require_support(bench: Bench, far: float) -> None:
    entries = bench.shards.index[bench.rows(bench.part)]
    count = impostor_attempts(entries)
    if not count or not pair_counts(entries["palm"])[0]:
        raise InputError("Calibration needs at least two people, and a palm with two images.")
    if not allowed_accepts(far, count):
        raise InputError(
            f"The {len(np.unique(entries['person']))} people to calibrate on give {count:,} impostor attempts, which"
            f" can't support FAR {far:g}. They can support `far={lowest_far(count):g}`. For less, add people."
        )


def calibrate(matcher: BundleMatcher, bench: Bench, far: float) -> dict[str, Any]:
    require_support(bench, far)
    record = attempts(matcher, bench, far)
    # Each palm is enrolled twice over, but those attempts share their images.
    lowest = min(far, 1 / _distinct_attempts(record, bench))
    fars = np.unique([far, lowest, *(far / 10 ** np.arange(0.5, np.log10(far / lowest), 0.5))])[::-1].tolist()
    safe_ends = intervals(record, {str(level): level for level in fars})["threshold_at_far"]
    thresholds = np.maximum.accumulate(
        [max(safe_ends[str(level)][1], record.threshold(level) or -np.inf) for level in fars]
    )
    # Past the measured scores the tail is taken to fall exponentially, which is slower than a Gaussian's.
    per_decade = tail_per_decade(record.impostors.scores[: max(2, record.impostor_count // 100)])
    return {
        "far": far,
        "threshold": float(thresholds[0]),
        "measured_far": float(record.far(thresholds[0])),
        "tar": float(record.tar(thresholds[0])),
        "levels": [[level, float(threshold)] for level, threshold in zip(fars, thresholds)],
        "per_decade": per_decade,
        "genuine_attempts": len(record.genuine),
        "impostor_attempts": record.impostor_count,
        "layout": bench.shards.manifest["layout"],
        "split": bench.part,
    } | context_of(bench.shards, bench.people(bench.part), matcher.trained_on)


def _distinct_attempts(record: ScoreRecord, bench: Bench) -> int:
    palms = len(np.unique(bench.shards.index["palm"][bench.rows(bench.part)]))
    return record.impostor_count * palms // len(record.gallery_people)


def attempts(matcher: BundleMatcher, bench: Bench, far: float) -> ScoreRecord:
    rows, random = bench.rows(bench.part), np.random.default_rng(0)
    palms, people = (bench.shards.index[label][rows] for label in ("palm", "person"))
    both = torch.cat(
        [
            torch.stack([matcher.encode(rois), matcher.encode(rois.flip(-1))], 1)
            for rois, _ in bench.batches(rows, "Encoding")
        ]
    )
    enrolled = np.array(
        [
            triple
            for palm in np.split(np.arange(len(rows)), np.flatnonzero(np.diff(palms)) + 1)
            for triple in _triples(palm)
        ]
    )
    wanted = max(_ENOUGH_ATTEMPTS, 10 * len(enrolled) / len(np.unique(palms)) / far)
    probes = np.sort(random.permutation(len(rows))[: int(wanted / len(enrolled)) + 1])

    gallery = both[enrolled.ravel(), 0]
    genuine: list[Pairs] = []
    impostors: list[Pairs] = []
    for block in tqdm(np.array_split(probes, -(-len(probes) // 64)), "Calibrating", leave=False, disable=None):
        scores = (
            matcher.score(both[block].flatten(0, 1), gallery)
            .view(len(block), 2, -1, TEMPLATES_PER_PALM)
            .amax((1, 3))
            .numpy()
        )
        own = (palms[block, None] == palms[enrolled[:, 0]]) & (block[:, None, None] != enrolled).all(2)
        # A person's other hand is no impostor: either hand may answer to their name.
        for kept, which in ((genuine, own), (impostors, people[block, None] != people[enrolled[:, 0]])):
            probe, triple = np.nonzero(which)
            kept.append(Pairs(scores[which], block[probe], triple))
    others = Pairs.join(impostors)
    return ScoreRecord(
        Pairs.join(genuine),
        others[np.argsort(-others.scores)],
        len(others),
        len(others),
        people,
        people[enrolled[:, 0]],
    )


def _triples(images: np.ndarray) -> list[np.ndarray]:
    """Neighbouring images enrol together, as in one sitting. A palm with few keeps one back to probe.

    Only the first and the last sitting enrol. More would take longer and add little, since they share their skin.
    """
    if len(images) <= TEMPLATES_PER_PALM:
        return [np.resize(images[: max(1, len(images) - 1)], TEMPLATES_PER_PALM)]
    first, last = images[:TEMPLATES_PER_PALM], images[-TEMPLATES_PER_PALM:]
    return [first, last] if len(images) >= 2 * TEMPLATES_PER_PALM else [first]
