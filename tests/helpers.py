"""Small data sets and ways to run the CLI, shared by the tests."""

import csv
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.io import savemat

from palm_lightning.data.synthetic.hands import render_hand
from palm_lightning.data.synthetic.palms import render_palm
from palm_lightning.landmarks import Labels

ROOT = Path(__file__).parents[1]
TINY = ROOT / "tests" / "tiny.yaml"
REAL_DATA = Path(os.environ.get("PALM_TEST_DATA") or ROOT.parent / "shared" / "data")
needs_real_data = pytest.mark.skipif(
    not (os.environ.get("PALM_TEST_DATA") or REAL_DATA.is_dir()),
    reason="real palms can't be redistributed; point PALM_TEST_DATA at a copy",
)
COMMAND = [sys.executable, "-m", "palm_lightning"]


def environment(**extra):
    return os.environ | {name: str(value) for name, value in extra.items()}


def start(*arguments, launcher=COMMAND, **variables):
    return subprocess.Popen(
        [*map(str, launcher), *map(str, arguments)],
        env=environment(**variables),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def finish(process, status=0, timeout=240):
    try:
        output = process.communicate(timeout=timeout)[0]
    finally:
        process.kill()
    assert process.returncode == status, output
    return output


def wait_for(condition, timeout=180):
    deadline = time.monotonic() + timeout
    while not (found := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return found


def save_image(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **options)
    return path


def palm_folders(root, people=6, shots=3):
    for person in range(people):
        for hand, side in enumerate(("left", "right")):
            for shot in range(shots):
                save_image(root / f"{person + 1:03d}" / side / f"{shot}.png", render_palm(3, person, hand, shot))
    return root


def hands(person, hand, count, closer_than=0):
    """Photos of an open palm, whose L exceeds `closer_than` pixels, with their gaps."""
    photos = (render_hand(7, person, hand, shot, difficulty=0) for shot in range(99))
    shown = (
        (each.pixels, each.gaps) for each in photos if np.linalg.norm(each.gaps[2] - each.gaps[0]) / 2 > closer_than
    )
    return [next(shown) for _ in range(count)]


def gaps_alone(gaps):
    return Labels(gaps, torch.full((len(gaps), 11, 2), torch.nan), torch.zeros(len(gaps), dtype=torch.long))


def mpd_photos(root, people=10, shots=2):
    """MPD's layout, with the marks in a different click order each time."""
    random, labels = np.random.default_rng(0), {}
    for person in range(people):
        for hand, side in enumerate("lr"):
            for shot, (pixels, gaps) in enumerate(hands(person, hand, shots)):
                name = (
                    f"MPDv2/original palms/{person + 1:03d}_{shot % 2 + 1}_{'hm'[shot % 2]}_{side}_{shot + 1:02d}.jpg"
                )
                clicks = random.permutation(4)
                marks = np.concatenate([gaps, [[5, 5]]])[clicks] + 1
                slots = np.argsort(clicks)[[0, 1, 1, 2]] + 1
                savemat(save_image(root / name, pixels).with_suffix(".mat"), {"marks": marks, "slots": slots[None]})
                labels[name] = gaps
    return labels


def labelled_hands(root, people=5):
    lines = ["image,subject,side,session,p1_x,p1_y,p2_x,p2_y,p3_x,p3_y,p4_x,p4_y"]
    for person in range(people):
        for hand, side in enumerate(("left", "right")):
            for shot, (pixels, gaps) in enumerate(hands(person, hand, 2)):
                save_image(root / f"{person:03d}_{side}" / f"{shot}.jpg", pixels)
                points = ",".join(f"{value:.1f}" for value in (gaps[::-1] if hand else gaps).ravel())
                lines.append(f"{person:03d}_{side}/{shot}.jpg,{person:03d},{side},{shot + 1},,,{points}")
    (root / "labels.csv").write_text("\n".join(lines) + "\n")
    return root


def read_rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def last_checkpoint(run):
    return torch.load(run / "checkpoints" / "last.ckpt", weights_only=True)


def assert_same_weights(first, second):
    first, second = (last_checkpoint(run)["state_dict"] for run in (first, second))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
