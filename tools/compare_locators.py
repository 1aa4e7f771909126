#!/usr/bin/env python3
"""Compares locators on a labelled `csv` set: their errors, and the EER that their ROIs lead to.

tools/compare_locators.py SET labels starter silhouette asm --matchers bocv runs/best_tongji
"""

import argparse
import contextlib
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

from palm_lightning.data.readers import CsvReader
from palm_lightning.data.shards.preparing import Source, prepare
from palm_lightning.errors import FailedScan
from palm_lightning.evaluation.bench import Bench
from palm_lightning.evaluation.metrics.comparison import rates_of
from palm_lightning.evaluation.metrics.locating import frame_metrics
from palm_lightning.evaluation.reports.wording import percent, text_table
from palm_lightning.geometry import Roi, frame_of
from palm_lightning.images import Photo
from palm_lightning.inference import TrainedDetector
from palm_lightning.locators.labels import LabelLocator
from palm_lightning.locators.named import locator_named
from palm_lightning.matchers.named import NamedMatcher


def compare(folder: Path, name: str, matchers: list[NamedMatcher]) -> list[str]:
    samples = [sample for sample in CsvReader().read(str(folder)).samples if sample.gaps is not None]
    locator = LabelLocator(samples) if name == "labels" else locator_named(name)
    found, seconds = torch.full((len(samples), 2, 2), torch.nan), []
    for frame, sample in zip(found, samples):
        photo, start = Photo.open(folder / sample.name, sample.name), time.perf_counter()
        with contextlib.suppress(FailedScan):
            frame.copy_(TrainedDetector(locator, Roi()).locate(photo).frame)
        seconds.append(time.perf_counter() - start)
    metrics = frame_metrics(
        found, found[:, 0, 0].isfinite(), frame_of(torch.from_numpy(np.array([s.gaps for s in samples])))
    )
    median = "–" if metrics["median_error"] is None else f"{metrics['median_error']:.3f}"
    row = [
        name,
        median,
        percent(metrics["within_0.15"]),
        percent(metrics["failed_scans"]),
        f"{1000 * np.median(seconds):.0f}",
    ]
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(
            prepare(Source("csv", str(folder), "rois", locator=locator), Path(scratch, "rois"))[0], part="all"
        )
        for named in matchers:
            rates = rates_of(
                bench.compare(named.matcher, bench.encode(named.matcher, "all"), "all", bench.trials("all")[0])
            )
            row += [percent(rates["eer"]), f"{rates['d_prime']:.2f}"]
    return row


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("set", type=Path)
    parser.add_argument("locators", nargs="+")
    parser.add_argument("--matchers", nargs="*", default=["bocv"])
    options = parser.parse_args()
    matchers = [NamedMatcher(name) for name in options.matchers]
    header = ["locator", "median error, L", "within 0.15 L", "failed scans", "ms"]
    header += [f"{measure}, {named.label}" for named in matchers for measure in ("EER", "d′")]
    print(text_table([header, *(compare(options.set, name, matchers) for name in options.locators)]))
