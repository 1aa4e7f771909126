"""Whole commands: `prepare` on phone photos, start-up, and how each command grows with its job."""

import csv
import itertools
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import cv2
import numpy as np
import torch
from PIL import Image

from benchmarks.case import Case, Timing, median_seconds
from palm_lightning.data.prepare import Source, prepare
from palm_lightning.data.readers import CsvReader
from palm_lightning.data.samples import Sample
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
    rendered = (render_hand(0, person, 0, 0) for person in itertools.count())
    shown = itertools.islice(
        (hand for hand in rendered if hand[0].shape[:2] == (384, 288) and np.isfinite(hand[1]).all()), 8
    )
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


def run(folder: Path, *arguments: object) -> Timing:
    """One command's time and peak memory."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, arguments)], cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{arguments} failed")
    return Timing(time.perf_counter() - start, peak_mb=usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))


def command(folder: Path, *arguments: object) -> Timing:
    return run(folder, "-m", "palm_lightning", *arguments)


def median_run(arguments: tuple[str, ...], folder: Path) -> Timing:
    return sorted((run(folder, *arguments) for _ in range(3)), key=lambda timing: timing.value)[1]


def first_step(folder: Path) -> Timing:
    """Until the end of a run of one step, its checkpoint included."""
    fit = ["fit", "--config=quickstart", "--data.source=30x4"]
    command(folder, *fit, "--prepare_only")
    nothing_else = ["--trainer.max_steps=1", "--trainer.limit_val_batches=0", "--trainer.limit_test_batches=0"]
    return command(folder, *fit, *nothing_else, "--trainer.default_root_dir=first-step")


def sized(name: str, scale: int, folder: Path) -> Timing:
    """A command on a job of this many units. What it needs from other commands is made first, untimed."""
    shards, run_folder = f"palms-{scale}", f"fit-{scale}"
    fit = [
        "--config=quickstart",
        f"--data.shards={shards}",
        "--trainer.max_epochs=2",
        f"--trainer.default_root_dir={run_folder}",
    ]
    if name == "locate":
        photos = labelled_photos(folder / f"photos-{scale}", 30 * scale, (480, 640))
        return command(folder, "locate", "starter", *photos.glob("*.jpg"))
    if name == "prepare" or not (folder / shards).exists():
        shutil.rmtree(folder / shards, ignore_errors=True)
        prepared = command(folder, "prepare", "synthetic", f"{100 * scale}x8", shards)
    if name == "prepare":
        return prepared
    if name == "evaluate":
        return command(folder, "evaluate", "bocv", f"--data={shards}", f"--out=evaluated-{scale}")
    if name == "fit" or not (folder / run_folder).exists():
        shutil.rmtree(folder / run_folder, ignore_errors=True)
        fitted = command(folder, "fit", *fit)
    if name == "fit":
        return fitted
    return command(folder, name, *([run_folder] if name == "threshold" else fit))


def cases() -> list[Case]:
    imports = ("-c", "import lightning, timm, pytorch_metric_learning.losses, wandb")
    return [
        Case("prepare 13 MP photos, against a pool", "images/s", our_preparing, pool_preparing, tolerance=1.5),
        Case(
            "start --help, against bare Python",
            "s",
            partial(median_run, ("-m", "palm_lightning", "--help")),
            partial(median_run, ("-c", "")),
        ),
        Case("start fit, against importing its libraries", "s", first_step, partial(median_run, imports)),
        *(
            Case(
                f"growth of {name}: ten times the images, against once",
                "s",
                partial(sized, name, 10),
                partial(sized, name, 1),
            )
            for name in ("prepare", "fit", "test", "predict", "threshold", "evaluate", "locate")
        ),
    ]
