#!/usr/bin/env python3
"""What a locator says of 650 pictures with no hand. Needs the `dev` extra for the sample pictures."""

import argparse
from collections import Counter
from collections.abc import Iterator

import numpy as np
import skimage.data
from sklearn.datasets import load_sample_images

from palm_lightning.data.synthetic.drawing import photograph, skin_colour
from palm_lightning.errors import FailedScan
from palm_lightning.geometry import Roi
from palm_lightning.images import Photo, encode
from palm_lightning.inference import TrainedDetector
from palm_lightning.locators.named import locator_named

PICTURES = "astronaut brick camera chelsea coffee coins grass gravel immunohistochemistry moon page rocket retina"


def no_hands(random: np.random.Generator) -> Iterator[np.ndarray]:
    for picture in [*(getattr(skimage.data, name)() for name in PICTURES.split()), *load_sample_images().images]:
        for _ in range(40):
            size = (picture.shape[:2] * random.uniform(0.3, 1, 2)).astype(int)
            top, left = random.integers(picture.shape[:2] - size + 1)
            yield np.rot90(picture[top : top + size[0], left : left + size[1]], int(random.integers(4)))
    for number in range(50):
        colour = skin_colour(random) if number % 2 else random.uniform(0, 1, 3)
        yield photograph(random, np.full((480, 640, 3), colour, np.float32), 1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("locator")
    detector, answers = TrainedDetector(locator_named(parser.parse_args().locator), Roi()), Counter[str]()
    for pixels in no_hands(np.random.default_rng(0)):
        try:
            detector.locate(Photo(encode(np.atleast_3d(pixels.copy()))))
            answers["false scans"] += 1
        except FailedScan as error:
            answers[error.reason] += 1
    print("\n".join(f"{answer}: {count}" for answer, count in answers.most_common()))
