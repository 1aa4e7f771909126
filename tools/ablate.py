#!/usr/bin/env python3
"""What each part of a CorrespondenceMatcher run adds, by leaving it out.

    tools/ablate.py RUN --sessions SHARDS --subjects 17-33 --photos SHARDS [--others RUN ...]

The EER and the FRR are across the sessions of the first set. The other figures are on the labelled photos, at each
variant's own threshold for FAR 1e-4 from the run's validation people, and with no check of quality.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from sift import Sift
from spoil import encoded, sampled_rows, scored

from palm_lightning.data.shards import Shards
from palm_lightning.data.splits import Split
from palm_lightning.evaluation.bench import Bench, own_bench
from palm_lightning.evaluation.metrics.comparison import Comparison, rates_of
from palm_lightning.evaluation.reports.wording import percent, text_table
from palm_lightning.interfaces import Matcher
from palm_lightning.matchers.correspondences import VIEWS, CorrespondenceMatcher
from palm_lightning.matchers.named import trained_matcher
from palm_lightning.runs import Checkpoint


def variants(run: Path) -> dict[str, Matcher]:
    whole = trained_matcher(run)
    assert isinstance(whole, CorrespondenceMatcher)
    return {
        "whole": whole,
        "SIFT descriptors": CorrespondenceMatcher(Sift()),
        "SIFT descriptors, all points alike": CorrespondenceMatcher(Sift(), weights={"lines": 0, "repeats": 0}),
        "no turned views": CorrespondenceMatcher(whole.backbone, VIEWS[:3]),
        "one view": CorrespondenceMatcher(whole.backbone, VIEWS[:1]),
        "no handicap for lines": CorrespondenceMatcher(whole.backbone, weights={"lines": 0}),
        "no discount for repeats": CorrespondenceMatcher(whole.backbone, weights={"repeats": 0}),
        "no filter for patterns": CorrespondenceMatcher(whole.backbone, pattern_peak=None),
        "no discount for depth": CorrespondenceMatcher(whole.backbone, weights={"depth": 0}),
    }


@torch.no_grad()
def figures(matcher: Matcher, validation: Bench, sessions: Bench, photos: Shards) -> list[str]:
    if isinstance(matcher, CorrespondenceMatcher):
        matcher.settle(lambda: validation.sample("train"))
    rows = validation.rows(validation.part)[::4]
    templates = torch.cat([matcher.encode(rois) for rois, _ in validation.batches(rows, "Encoding")])
    threshold = rates_of(Comparison(matcher.score, templates, validation.shards.index["palm"][rows]))
    threshold = threshold["threshold_at_far"]["1e-4"]
    across = rates_of(sessions.compare(matcher, sessions.encode(matcher, "test"), "test", sessions.trials("test")[0]))

    rows = sampled_rows(photos, None, 160)
    palms, unchecked = photos.index["palm"][rows], np.zeros(len(rows))
    spoiled = {kind: encoded(matcher, photos, rows, kind)[0] for kind in ("clean", "faint-stripes", "tilt-45")}
    clean, striped, tilted = (scored(matcher, palms, spoiled["clean"], each, unchecked) for each in spoiled.values())
    rates = [percent(across["eer"]), percent(1 - across["tar_at_far"]["1e-4"])]
    return [*rates, clean.row(threshold)[1], striped.row(threshold)[1], tilted.row(threshold)[-1]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path)
    parser.add_argument("--sessions", type=Shards, required=True, help="ROIs of two sessions")
    parser.add_argument("--subjects", required=True, help="those of them to test, such as 17-33")
    parser.add_argument("--photos", type=Shards, required=True, help="photos with their points")
    parser.add_argument("--others", nargs="*", type=Path, default=[], help="runs that were trained in other ways")
    parser.add_argument("--rows", nargs="+", type=int, help="only these, counted from 0")
    options = parser.parse_args()
    validation = own_bench(Checkpoint(options.run))
    sessions = Bench(options.sessions, Split(test_subjects=options.subjects), protocol="cross-session")
    matchers = variants(options.run) | {run.name: trained_matcher(run) for run in options.others}
    chosen = [item for number, item in enumerate(matchers.items()) if not options.rows or number in options.rows]
    rows = [[name, *figures(each.eval(), validation, sessions, options.photos)] for name, each in chosen]
    print(text_table([["", "EER", "FRR at FAR 1e-4", "FAR", "FAR, striped", "owners at 45°"], *rows]))


if __name__ == "__main__":
    main()
