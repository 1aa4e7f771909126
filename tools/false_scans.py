#!/usr/bin/env python3
"""A locator's errors on a labelled `csv` set, each photo turned at random and half of them mirrored,
and its false scans on pictures with no hand. Needs the `dev` extra for the sample pictures."""

import argparse
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import skimage.data
import torch
from sklearn.datasets import load_sample_images

from palm_lightning.data.readers import CsvReader
from palm_lightning.data.synthetic.drawing import photograph, skin_colour
from palm_lightning.errors import FailedScan
from palm_lightning.evaluation.metrics.locating import frame_metrics
from palm_lightning.geometry import Roi, frame_of
from palm_lightning.images import Photo, encode
from palm_lightning.inference import TrainedDetector
from palm_lightning.locators.named import locator_named

PICTURES = "astronaut brick camera chelsea coffee coins grass gravel immunohistochemistry moon page rocket retina"
NO_HAND = np.full((3, 2), np.nan, np.float32)


def turned_hands(folder: Path, random: np.random.Generator) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    for sample in CsvReader().read(str(folder)).samples:
        if sample.gaps is None:
            continue
        pixels = Photo.open(folder / sample.name).pixels()
        centre, side = np.array(pixels.shape[1::-1]) / 2, int(np.hypot(*pixels.shape[:2]))
        for mirror in (1, -1):
            linear = cv2.getRotationMatrix2D((0, 0), random.uniform(0, 360), 1)[:, :2] * [mirror, 1]
            matrix = np.c_[linear, side / 2 - linear @ centre]
            yield cv2.warpAffine(pixels, matrix, (side, side)), cv2.transform(sample.gaps[None, ::mirror], matrix)[0]


def no_hands(random: np.random.Generator) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    for picture in [*(getattr(skimage.data, name)() for name in PICTURES.split()), *load_sample_images().images]:
        for _ in range(40):
            size = (picture.shape[:2] * random.uniform(0.3, 1, 2)).astype(int)
            top, left = random.integers(picture.shape[:2] - size + 1)
            yield np.rot90(picture[top : top + size[0], left : left + size[1]], int(random.integers(4))), NO_HAND
    for number in range(50):
        colour = skin_colour(random) if number % 2 else random.uniform(0, 1, 3)
        yield photograph(random, np.full((480, 640, 3), colour, np.float32), 1), NO_HAND


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("locator")
    parser.add_argument("set", type=Path)
    options = parser.parse_args()
    locator, random = locator_named(options.locator), np.random.default_rng(0)
    found, true = [], []
    for pixels, gaps in (case for cases in (turned_hands(options.set, random), no_hands(random)) for case in cases):
        true.append(frame_of(torch.from_numpy(gaps)))
        try:
            found.append(TrainedDetector(locator, Roi()).locate(Photo(encode(np.atleast_3d(pixels.copy())))).frame)
        except FailedScan:
            found.append(torch.full((2, 2), torch.nan))
    frames = torch.stack(found)
    print(frame_metrics(frames, frames[:, 0, 0].isfinite(), torch.stack(true)))
