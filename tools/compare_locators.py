#!/usr/bin/env python3
"""Compares locators on a folder of photos: how many palms each finds, and why the other scans fail.

    tools/compare_locators.py SET labels starter mediapipe:ENV/bin/python --matchers bocv runs/best_tongji
    tools/compare_locators.py SET starter --harder tilt-45 fingers-cut quarter-light

Where a labels.csv gives the points, a palm counts as found only if both ends of its frame are within half an L of
them. The table then also has the errors, and the EER that each locator's ROIs lead to.
"""

import argparse
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from hard_photos import HARD
from peer_locator import MediaPipe

from palm_lightning.data.readers import CsvReader, FolderReader
from palm_lightning.data.samples import Sample
from palm_lightning.data.shards.preparing import Source, prepare
from palm_lightning.errors import FailedScan
from palm_lightning.evaluation.bench import Bench
from palm_lightning.evaluation.metrics.comparison import rates_of
from palm_lightning.evaluation.metrics.locating import frame_metrics
from palm_lightning.evaluation.reports.wording import percent, text_table
from palm_lightning.geometry import Roi, frame_error, frame_of
from palm_lightning.images import Photo, encode
from palm_lightning.inference import TrainedDetector
from palm_lightning.interfaces import Locator
from palm_lightning.locators.labels import LabelLocator
from palm_lightning.locators.named import locator_named
from palm_lightning.matchers.named import NamedMatcher

Case = tuple[Photo, torch.Tensor]  # with its true frame, which is NaN where it is unknown


def cases(folder: Path, samples: list[Sample], kind: str) -> Iterator[Case]:
    for number, sample in enumerate(samples):
        photo = Photo.open(folder / sample.name, sample.name)
        frame = torch.full((2, 2), torch.nan) if sample.gaps is None else frame_of(torch.from_numpy(sample.gaps))
        if kind in HARD:
            pixels, ends = HARD[kind](photo.pixels(), frame.numpy() @ [1, 1j], np.random.default_rng(number))
            photo, frame = Photo(encode(np.atleast_3d(pixels).astype(np.uint8))), torch.view_as_real(torch.tensor(ends))
        yield photo, frame.float()


def located(locator: Locator, photos: list[Case]) -> list[str]:
    true, reasons, seconds = torch.stack([frame for _, frame in photos]), Counter[str](), []
    found = torch.full_like(true, torch.nan)
    for frame, (photo, _) in zip(found, photos):
        start = time.perf_counter()
        try:
            frame.copy_(TrainedDetector(locator, Roi()).locate(photo).frame)
        except FailedScan as error:
            reasons[error.reason] += 1
        seconds.append(time.perf_counter() - start)
    reasons["misplaced"] = int((frame_error(found, true).amax(1) > 0.5).sum())
    metrics = frame_metrics(found, found[:, 0, 0].isfinite(), true)
    return [
        f"{len(photos) - reasons.total()} of {len(photos)}",
        ", ".join(f"{reason} {count}" for reason, count in (+reasons).most_common()) or "–",
        "–" if metrics["median_error"] is None else f"{metrics['median_error']:.3f}",
        percent(metrics["within_0.15"]),
        f"{1000 * np.median(seconds):.0f}",
    ]


def matched(folder: Path, locator: Locator, matchers: list[NamedMatcher]) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as scratch:
        shards = prepare(Source("csv", str(folder), "rois", locator=locator), Path(scratch, "rois"))[0]
        bench = Bench(shards, part="all")
        for matcher in (named.matcher for named in matchers):
            rates = rates_of(bench.compare(matcher, bench.encode(matcher, "all"), "all", bench.trials("all")[0]))
            yield f"{percent(rates['eer'])} / {rates['d_prime']:.2f}"


def named(name: str, samples: list[Sample]) -> Locator:
    if name.startswith("mediapipe:"):
        return MediaPipe(name.partition(":")[2])
    return LabelLocator(samples) if name == "labels" else locator_named(name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("set", type=Path)
    parser.add_argument("locators", nargs="+")
    parser.add_argument("--matchers", nargs="*", default=[])
    parser.add_argument("--harder", nargs="*", choices=HARD, default=[])
    options = parser.parse_args()
    reader = CsvReader() if (options.set / "labels.csv").exists() else FolderReader()
    samples = reader.read(str(options.set)).samples
    labelled = [sample for sample in samples if sample.gaps is not None]
    if options.harder and (not labelled or "labels" in options.locators):
        parser.error("--harder needs a set with points, and locators that look at the photo")
    locators = {name: named(name, labelled) for name in options.locators}
    for kind in ("as they are", *options.harder):
        matchers = [] if kind in HARD else [NamedMatcher(name) for name in options.matchers]
        photos = list(cases(options.set, labelled or samples, kind))
        table = [[kind, "found", "the others", "median error, L", "within 0.15 L", "ms"]]
        table[0] += [f"EER / d′, {matcher.label}" for matcher in matchers]
        for name, locator in locators.items():
            table.append([name, *located(locator, photos), *(matchers and matched(options.set, locator, matchers))])
        print(text_table(table), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
