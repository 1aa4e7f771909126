#!/usr/bin/env python3
"""Spoils a labelled set in many ways, and prints a matcher's error rates and refusals under each.

    tools/spoil.py RUN_OR_BUNDLE SHARDS [--subjects 193-240] [--kinds clean blur-3]

The shards hold ROIs, or photos with their points, which are spoiled before they are cut. FAR and FRR are over all
pairs, with both sides spoiled. An owner enrols up to three clean images, and is accepted if a spoiled one passes the
check of quality and matches any of them.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from spoilings import SPOILINGS, jpeg
from torch import Tensor

from palm_lightning.data.shards import Shards
from palm_lightning.data.splits import Split
from palm_lightning.deploy.bundle import TEMPLATES_PER_PALM, Bundle
from palm_lightning.deploy.export.calibration import BundleMatcher
from palm_lightning.deploy.packaged import is_bundle
from palm_lightning.evaluation.reports.wording import percent, text_table
from palm_lightning.evaluation.thresholds import pick_threshold, scores_of
from palm_lightning.geometry import Roi, frame_of
from palm_lightning.interfaces import Matcher
from palm_lightning.matchers.named import NamedMatcher
from palm_lightning.quality import Quality, assess

ROI = Roi(size=128)


@dataclass
class Scores:
    palms: np.ndarray
    hurdles: np.ndarray  # how far each image's score must exceed the threshold; infinite where it is refused
    spoiled: np.ndarray  # every image with every other
    owners: np.ndarray  # each attempt's best score, less its hurdle

    def row(self, threshold: float) -> list[str]:
        pairs = np.triu(np.ones_like(self.spoiled, bool), 1)
        same, usable = self.palms[:, None] == self.palms, np.isfinite(self.hurdles)
        cells = [percent(1 - usable.mean())]
        for kept, hurdles in ((pairs, 0), (pairs & usable[:, None] & usable, self.hurdles[:, None])):
            accepted = self.spoiled - hurdles >= threshold
            cells.append(f"{accepted[kept & ~same].mean():.1e}" if (kept & ~same).any() else "–")
            cells.append(percent(1 - accepted[kept & same].mean() if (kept & same).any() else None))
        return [*cells, percent((self.owners >= threshold).mean() if len(self.owners) else None)]


def spoiled_roi(shards: Shards, row: int, kind: str) -> Tensor:
    photo = shards.photo(row)
    if shards.kind == "photos":
        pixels, frame = photo.pixels(), frame_of(torch.tensor(shards.index["gaps"][row])).numpy() @ [1, 1j]
    else:  # with the frame that would have cut it
        pixels, ends = photo.resized((ROI.size, ROI.size)), np.array([-0.5, 0.5]) - 1j * ROI.offset
        frame = (ROI.size - 1) / 2 * (1 + 1j) + ROI.size / ROI.side * ends
    if kind != "clean":
        image, frame = SPOILINGS[kind](pixels.astype(np.float32), frame, np.random.default_rng(row))
        pixels = jpeg(image, 92)
    return ROI.cut(torch.from_numpy(pixels)[None], torch.tensor([[[end.real, end.imag] for end in frame]]).float())[0]


def hurdle(matcher: Matcher, quality: Quality) -> float:
    """Only a bundle knows how much a doubtful photo's threshold must rise."""
    if quality.refused or not isinstance(matcher, BundleMatcher):
        return np.inf if quality.refused else 0
    return matcher.bundle.threshold(10**quality.doubt)[0] - matcher.bundle.threshold()[0]


@torch.no_grad()
def encoded(matcher: Matcher, shards: Shards, rows: np.ndarray, kind: str) -> tuple[Tensor, np.ndarray]:
    """The templates, and their hurdles."""
    rois = torch.stack([spoiled_roi(shards, row, kind).expand(3, -1, -1) for row in rows])
    hurdles = [hurdle(matcher, assess(roi.numpy(), not matcher.discounts_poor_skin)) for roi in rois]
    return torch.cat([matcher.encode(batch) for batch in rois.split(32)]), np.array(hurdles)


@torch.no_grad()
def scored(matcher: Matcher, palms: np.ndarray, clean: Tensor, spoiled: Tensor, hurdles: np.ndarray) -> Scores:
    owners = []
    for places in np.split(np.arange(len(palms)), np.flatnonzero(np.diff(palms)) + 1):
        if len(places) > 1:
            enrolled, probes = np.split(places, [min(TEMPLATES_PER_PALM, len(places) - 1)])
            owners += (matcher.score(spoiled[probes], clean[enrolled]).amax(1).numpy() - hurdles[probes]).tolist()
    scores = torch.zeros(len(palms), len(palms))
    for start in range(0, len(palms), 32):  # in strips, which leave out the pairs below the diagonal
        scores[start : start + 32, start:] = matcher.score(spoiled[start : start + 32], spoiled[start:])
    return Scores(palms, hurdles, scores.numpy(), np.array(owners))


def sampled_rows(shards: Shards, subjects: str | None, most: int) -> np.ndarray:
    """Every palm keeps about the same number of its images, from all of its sessions."""
    rows = shards.rows_of(shards.people_of(Split(test_subjects=subjects), "test" if subjects else "all"))
    if shards.kind == "photos":
        rows = rows[np.isfinite(shards.index["gaps"][rows]).all((1, 2))]
    palms = np.split(rows, np.flatnonzero(np.diff(shards.index["palm"][rows])) + 1)
    each = max(2, most // len(palms))
    kept = [palm[np.unique(np.linspace(0, len(palm) - 1, each).round().astype(int))] for palm in palms]
    return rows if len(rows) <= most else np.concatenate(kept)[:most]


def own_thresholds(name: str, far: float) -> tuple[Matcher, list[float]]:
    if is_bundle(name):
        bundle = Bundle(name, torch.get_num_threads())
        return BundleMatcher(bundle), [bundle.threshold()[0]]
    matcher = NamedMatcher(name).matcher
    choice = pick_threshold(scores_of(Path(name))[0], far) if Path(name).is_dir() else {}
    return matcher, [choice["threshold"], choice["interval"][1]] if choice.get("interval") else []


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("matcher", help="a run, a bundle, or any other matcher that `evaluate` takes")
    parser.add_argument("shards", type=Path)
    parser.add_argument("--subjects", help="such as 193-240; by default everyone")
    parser.add_argument("--images", type=int, default=400, help="the most to use (default 400)")
    parser.add_argument(
        "--kinds", nargs="+", choices=SPOILINGS, default=SPOILINGS, metavar="KIND", help=", ".join(SPOILINGS)
    )
    parser.add_argument(
        "--far", type=float, default=1e-4, help="of a run's threshold and the upper end of its interval"
    )
    parser.add_argument("--thresholds", nargs="+", type=float, help="in place of the run's or the bundle's own")
    options = parser.parse_args()
    matcher, thresholds = own_thresholds(options.matcher, options.far)
    if not (thresholds := options.thresholds or thresholds):
        parser.error("this matcher has no threshold for that FAR; give --thresholds")
    shards = Shards(options.shards)
    rows = sampled_rows(shards, options.subjects, options.images)
    palms, clean = shards.index["palm"][rows], encoded(matcher, shards, rows, "clean")[0]
    results = {kind: scored(matcher, palms, clean, *encoded(matcher, shards, rows, kind)) for kind in options.kinds}
    header = ["spoiling", "refused", "FAR", "FRR", "FAR of the rest", "FRR of the rest", "owners accepted"]
    for threshold in thresholds:
        print(f"\n{len(rows):,} images of {len(np.unique(palms)):,} palms, at the threshold {threshold:.4f}")
        print(text_table([header, *([kind, *scores.row(threshold)] for kind, scores in results.items())]))


if __name__ == "__main__":
    main()
