"""Where augmentation gets its randomness."""

import math
from abc import ABC, abstractmethod

from torch import Tensor, nn

from palm_lightning.errors import InputError
from palm_lightning.specs import Described


class Draws:
    """Hands out the uniform numbers that the loader sent with each sample.

    They depend on the sample's place in the epoch, not on its rank, so a resumed run repeats them.
    """

    def __init__(self, pool: Tensor) -> None:
        self.pool, self.used = pool, 0

    def uniform(self, low: float, high: float, *shape: int) -> Tensor:
        """An N×`shape` tensor."""
        start, self.used = self.used, self.used + math.prod(shape)
        if self.used > self.pool.shape[1]:
            raise InputError(f"The augmentations draw more than {self.pool.shape[1]} numbers a sample.")
        return low + (high - low) * self.pool[:, start : self.used].reshape(len(self.pool), *shape)

    def around(self, reach: float, *shape: int) -> Tensor:
        return self.uniform(-reach, reach, *shape)

    def chance(self, probability: float, *shape: int) -> Tensor:
        return self.uniform(0, 1, *shape) < probability


class Augmentation(Described, nn.Module, ABC):
    """Changes N×C×H×W images from 0 to 1, where C is 1 or 3."""

    #: Whether pixels change place. A detector's labels wouldn't follow them.
    moves_pixels = False
    #: Whether it may be given grey images in place of colour ones that a network would turn grey anyway.
    ignores_colour = False

    @abstractmethod
    def forward(self, images: Tensor, draws: Draws) -> Tensor: ...
