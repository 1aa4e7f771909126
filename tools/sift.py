"""SIFT in place of learned descriptors, to measure what learning adds."""

import cv2
import numpy as np
import torch
from torch import Tensor

from palm_lightning.networks import Descriptors

_SIDE, _STEP, _KEYPOINT = 256, 8, 6  # pixels, at about 100 for each L


class Sift(Descriptors):
    """Upright RootSIFT of the band-passed image, less its mean over the image."""

    def __init__(self) -> None:
        super().__init__()
        self.unused = torch.nn.Parameter(torch.zeros(()))  # inputs take the type of a network's weights

    def forward(self, images: Tensor) -> Tensor:
        return torch.from_numpy(np.stack([_described(image[0].numpy()) for image in images]))


def _described(image: np.ndarray) -> np.ndarray:
    light = np.log(cv2.resize(image, (_SIDE, _SIDE), interpolation=cv2.INTER_CUBIC).clip(0) + 0.02)
    detail = cv2.GaussianBlur(light, (0, 0), 1.3) - cv2.GaussianBlur(light, (0, 0), 5)
    detail /= np.sqrt(cv2.GaussianBlur(detail**2, (0, 0), 10)) + 1e-4
    steps = np.arange((_STEP - 1) / 2, _SIDE, _STEP)
    points = [cv2.KeyPoint(x, y, _KEYPOINT, 0) for y in steps for x in steps]
    sift = cv2.SIFT.create().compute((128 + 40 * detail).clip(0, 255).astype(np.uint8), points)[1]
    roots = np.sqrt(sift / (sift.sum(1, keepdims=True) + 1e-6))
    return (roots - roots.mean(0)).reshape(len(steps), len(steps), -1)
