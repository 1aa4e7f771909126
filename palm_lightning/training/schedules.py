"""Learning-rate schedules over a run's progress, so that they follow any change of its length.

torch's own cosine and step schedulers store their length in the checkpoint, and so can't.
"""

import math
from abc import ABC, abstractmethod

from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR

from palm_lightning.specs import Described


class Schedule(Described, ABC):
    @abstractmethod
    def factor(self, progress: float) -> float:
        """The multiple of the optimiser's learning rate, once this share of the steps is done."""

    def scheduler(self, optimizer: Optimizer, steps: int) -> LambdaLR:
        return LambdaLR(optimizer, lambda step: self.factor(min(1, step / steps)))


class StepDecay(Schedule):
    """Multiplies by `gamma` at each of the `milestones`, which are shares of the run."""

    def __init__(
        self, milestones: tuple[float, ...] = (0.5, 0.75, 0.9), gamma: float = 0.1, warmup: float = 0.0
    ) -> None:
        self.milestones, self.gamma, self.warmup = milestones, gamma, warmup

    def factor(self, progress: float) -> float:
        return _warmed(progress, self.warmup) * self.gamma ** sum(progress >= step for step in self.milestones)


class Cosine(Schedule):
    """Rises for the `warmup` share of the run, then falls to zero along half a cosine."""

    def __init__(self, warmup: float = 0.1) -> None:
        self.warmup = warmup

    def factor(self, progress: float) -> float:
        falling = max(0.0, progress - self.warmup) / (1 - self.warmup)
        return _warmed(progress, self.warmup) * (1 + math.cos(math.pi * falling)) / 2


def _warmed(progress: float, warmup: float) -> float:
    return 0.02 + 0.98 * progress / warmup if progress < warmup else 1.0
