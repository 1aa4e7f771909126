"""Whole commands: `prepare` on phone photos, and start-up."""

import csv
import itertools
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import cv2
import numpy as np
import torch
from PIL import Image

from benchmarks.case import Case, Timing, median_seconds
from benchmarks.processes import PALM, command, median_run
from palm_lightning.data.readers import CsvReader
from palm_lightning.data.samples import Sample
from palm_lightning.data.shards.preparing import Source, prepare
from palm_lightning.data.synthetic.hands import render_hand
from palm_lightning.data.workers import usable_cores
from palm_lightning.geometry import Roi, frame_of, rescale
from palm_lightning.images import encode

PHONE_PHOTOS = 96


def labelled_photos(root: Path, count: int, size: tuple[int, int]) -> Path:
    """Eight distinct photos, linked as often as needed, with the grain that makes real files large."""
    if root.exists():
        return root
    root.mkdir()
    rendered = (render_hand(0, person, 0, 0, difficulty=0) for person in itertools.count())
    shown = itertools.islice(((hand.pixels, hand.gaps) for hand in rendered if hand.pixels.shape[:2] == (384, 288)), 8)
    grain, points = np.random.default_rng(0).integers(0, 12, (size[1], size[0], 1), np.uint8), []
    for number, (pixels, gaps) in enumerate(shown):
        Image.fromarray(cv2.resize(pixels.clip(max=240), size) + grain).save(root / f"{number}.jpg", quality=92)
        points.append(rescale(torch.from_numpy(gaps), torch.tensor(size) / torch.tensor([288, 384])).ravel().tolist())
    with (root / "labels.csv").open("w", newline="") as table:
        writer = csv.writer(table)
        writer.writerow(["image", "subject", *(f"p{n}_{axis}" for n in "234" for axis in "xy")])
        for number in range(count):
            if number >= 8:
                (root / f"{number}.jpg").hardlink_to(root / f"{number % 8}.jpg")
            writer.writerow([f"{number}.jpg", number // 4, *points[number % 8]])
    return root


def our_preparing(folder: Path) -> Timing:
    source = Source("csv", str(labelled_photos(folder / "phone", PHONE_PHOTOS, (3120, 4160))), "rois")
    numbers = itertools.count()
    seconds, (shards, _) = median_seconds(lambda: prepare(source, folder / f"phone-rois-{next(numbers)}"))
    return Timing(PHONE_PHOTOS / seconds, [float(shards.photo(row).pixels().mean()) for row in range(8)])


def crop_in_full(root: Path, out: Path, sample: Sample) -> float:
    corners = Roi().corners(frame_of(torch.as_tensor(sample.gaps))).numpy()
    side = int(np.linalg.norm(corners[1] - corners[0]))
    matrix = cv2.getAffineTransform(corners[:3], np.array([[0, 0], [side, 0], [side, side]], np.float32))
    square = cv2.warpAffine(
        np.asarray(Image.open(root / sample.name)), matrix, (side, side), borderMode=cv2.BORDER_REPLICATE
    )
    roi = cv2.resize(square, (256, 256), interpolation=cv2.INTER_AREA)
    (out / sample.name).write_bytes(encode(roi))
    return float(roi.mean())


def pool_preparing(folder: Path) -> Timing:
    root, out = labelled_photos(folder / "phone", PHONE_PHOTOS, (3120, 4160)), folder / "pool-rois"
    out.mkdir()
    cv2.setNumThreads(0)
    torch.set_num_threads(1)

    def work() -> list[float]:
        with ProcessPoolExecutor(usable_cores(), get_context("fork" if sys.platform == "linux" else "spawn")) as pool:
            return list(pool.map(partial(crop_in_full, root, out), CsvReader().read(str(root)).samples))

    seconds, means = median_seconds(work)
    return Timing(PHONE_PHOTOS / seconds, means[:8])


def first_step(folder: Path) -> Timing:
    """Until the end of a run of one step, its checkpoint included."""
    fit = ["fit", "--config=quickstart", "--data.source=30x4"]
    command(folder, *fit, "--prepare_only")
    nothing_else = ["--trainer.max_steps=1", "--trainer.limit_val_batches=0", "--trainer.limit_test_batches=0"]
    return command(folder, *fit, *nothing_else, "--trainer.default_root_dir=first-step")


def cases() -> list[Case]:
    imports = ("-c", "import lightning, timm, pytorch_metric_learning.losses, wandb")
    return [
        Case("prepare 13 MP photos, against a pool", "images/s", our_preparing, pool_preparing, tolerance=1.5),
        Case(
            "start --help, against bare Python",
            "s",
            partial(median_run, (*PALM, "--help")),
            partial(median_run, ("-c", "")),
        ),
        Case("start fit, against importing its libraries", "s", first_step, partial(median_run, imports)),
    ]
