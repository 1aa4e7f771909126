"""Every command at a usual size and at ten times that. What one needs from others is made first, untimed."""

import json
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from http.client import HTTPConnection
from pathlib import Path

import numpy as np

from benchmarks.case import Case, Timing, median_seconds
from benchmarks.commands import labelled_photos
from benchmarks.deploying import camera_photo, enrolled
from benchmarks.processes import PALM, command
from palm_lightning.tables import write_table

Job = Callable[[int, Path], Timing]


def prepare(scale: int, folder: Path) -> Timing:
    shutil.rmtree(folder / f"palms-{scale}", ignore_errors=True)
    return command(folder, "prepare", "synthetic", f"{100 * scale}x8", f"palms-{scale}")


def fit(scale: int, folder: Path) -> Timing:
    shutil.rmtree(folder / f"fit-{scale}", ignore_errors=True)
    return command(folder, "fit", *_recipe(scale, folder), f"--trainer.default_root_dir=fit-{scale}")


def folds(scale: int, folder: Path) -> Timing:
    return command(folder, "folds", *_recipe(scale, folder), f"--out=folds-{scale}")


def on_run(name: str, scale: int, folder: Path) -> Timing:
    return command(folder, name, f"--config={_made('fit', fit, scale, folder)}/config.yaml")


def threshold(scale: int, folder: Path) -> Timing:
    return command(folder, "threshold", _made("fit", fit, scale, folder))


def evaluate(scale: int, folder: Path) -> Timing:
    return command(folder, "evaluate", "bocv", "--data", _made("palms", prepare, scale, folder), "--out=evaluated")


def export(scale: int, folder: Path) -> Timing:
    return command(folder, "export", _made("fit", fit, scale, folder), "--far=1e-3", f"--out=bundle-{scale}")


def calibrate(scale: int, folder: Path) -> Timing:
    shards = _made("palms", prepare, scale, folder)
    return command(folder, "calibrate", _made("bundle", export, scale, folder), "--data", shards, "--far=1e-3")


def threshold_of_csv(scale: int, folder: Path) -> Timing:
    genuine = np.arange(200_000 * scale) % 100 == 0
    scores = np.random.default_rng(0).normal(4 * genuine)
    write_table(folder / "scores.csv", ["score", "genuine"], zip(scores.tolist(), genuine.tolist()))
    return command(folder, "threshold", "scores.csv")


def locate(scale: int, folder: Path) -> Timing:
    return command(folder, "locate", "starter", labelled_photos(folder / f"photos-{scale}", 100 * scale, (960, 1280)))


def on_gallery(words: tuple[str, ...], photos: int, scale: int, folder: Path) -> Timing:
    return command(folder, *words, *[camera_photo(folder)] * photos, *_gallery(scale, folder))


def serve(scale: int, folder: Path) -> Timing:
    """Until its first `identify` is answered."""
    arguments, photo = [*PALM, "serve", "--port=0", *_gallery(scale, folder)], camera_photo(folder).read_bytes()
    start = time.perf_counter()
    with subprocess.Popen([sys.executable, *arguments], cwd=folder, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            connection = HTTPConnection(server.stdout.readline().split("/")[2])

            def identify() -> None:
                connection.request("POST", "/api/identify", photo)
                assert json.load(connection.getresponse())["name"] == "ana"

            identify()
            ready = time.perf_counter() - start
            note = f"then {1000 * median_seconds(identify, 21)[0]:.0f} ms a request"
            kilobytes = int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(server.pid)]))
            return Timing(ready, note=note, peak_mb=kilobytes / 1024)
        finally:
            server.terminate()


def _made(name: str, make: Job, scale: int, folder: Path) -> str:
    if not (folder / f"{name}-{scale}").exists():
        make(scale, folder)
    return f"{name}-{scale}"


def _recipe(scale: int, folder: Path) -> list[str]:
    return ["--config=quickstart", f"--data.shards={_made('palms', prepare, scale, folder)}", "--trainer.max_epochs=2"]


def _gallery(scale: int, folder: Path) -> list[str]:
    palms = enrolled(folder, 1000 * scale)[0]
    return [f"--bundle={palms.bundle.folder}", f"--gallery={palms.gallery.path}"]


def cases() -> list[Case]:
    jobs: dict[str, dict[str, Job]] = {
        "16,000 ROIs against 1,600": {
            "prepare": prepare,
            "fit": fit,
            **{name: partial(on_run, name) for name in ("validate", "test", "predict")},
            "folds": folds,
            "threshold": threshold,
            "evaluate": evaluate,
            "export": export,
            "calibrate": calibrate,
        },
        "2,000,000 scores against 200,000": {"threshold": threshold_of_csv},
        "1,000 photos against 100": {"locate": locate},
        "10,000 palms against 1,000": {
            "enroll": partial(on_gallery, ("enroll", "ana", "--replace"), 1),
            "verify": partial(on_gallery, ("verify", "ana"), 1),
            "identify": partial(on_gallery, ("identify",), 1),
            "gallery": partial(on_gallery, ("gallery", "list"), 0),
            "serve": serve,
        },
    }
    return [
        Case(f"growth of {name}: {sizes}", "s", partial(job, 10), partial(job, 1))
        for sizes, named in jobs.items()
        for name, job in named.items()
    ]
