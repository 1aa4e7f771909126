"""Error rates and classical scores, against their peers."""

import itertools
from functools import partial
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.case import Case, Timing, median_seconds
from palm_lightning.evaluation.metrics.comparison import Comparison, rates_of
from palm_lightning.matchers.codes import Bocv
from palm_lightning.matchers.ddbc import Ddbc
from palm_lightning.matchers.network import dot_products


def embeddings(count: int, noise: float) -> tuple[Tensor, np.ndarray]:
    """20 images a palm. A noise of 1.8 is a trained model's; at 30 the scores overlap as an untrained one's."""
    torch.manual_seed(0)
    palms = np.arange(count) // 20
    points = torch.randn(count, 512).mul_(noise)
    points.view(-1, 20, 512).add_(torch.randn(count // 20, 1, 512))
    return F.normalize(points, out=points), palms


def our_rates(count: int, noise: float, _folder: Path) -> Timing:
    points, palms = embeddings(count, noise)
    seconds, rates = median_seconds(
        lambda: rates_of(Comparison(dot_products, points, palms)), 5 if count < 20_000 else 1
    )
    return Timing(seconds, [rates["eer"]])


def torchmetrics_rates(noise: float, _folder: Path) -> Timing:
    from torchmetrics.classification import BinaryEER

    points, palms = embeddings(8000, noise)

    def compute() -> float:
        upper, labels, metric = (torch.ones(8000, 8000, dtype=torch.bool).triu(1), torch.from_numpy(palms), BinaryEER())
        metric.update((points @ points.T)[upper], (labels[:, None] == labels)[upper])
        return float(metric.compute())

    seconds, eer = median_seconds(compute)
    return Timing(seconds, [eer])


def chi_squared(ours: bool, _folder: Path) -> Timing:
    from sklearn.metrics.pairwise import additive_chi2_kernel

    counts = np.random.default_rng(0).multinomial(4096, np.random.default_rng(1).dirichlet(np.ones(2048)), 1024)
    histograms, matcher = torch.from_numpy(counts / 4096).float(), Ddbc()
    seconds, scores = median_seconds(
        lambda: (
            matcher.score(histograms[:512], histograms[512:]).numpy()
            if ours
            else 1 + additive_chi2_kernel(histograms[:512].numpy(), histograms[512:].numpy()) / 2
        )
    )
    return Timing(1e6 * seconds / scores.size, scores[0, :8].tolist())


def bocv(ours: bool, _folder: Path) -> Timing:
    bits, matcher = np.random.default_rng(0).random((2048, 6, 32, 32)) < 0.5, Bocv()
    codes = torch.from_numpy(bits).to(torch.int8) * 2 - 1

    def pair(first: np.ndarray, second: np.ndarray) -> float:
        def overlap(planes: np.ndarray, down: int, right: int) -> np.ndarray:
            return planes[:, max(0, down) : 32 + min(0, down), max(0, right) : 32 + min(0, right)]

        differing = (
            overlap(first, y, x) ^ overlap(second, -y, -x) for y, x in itertools.product(range(-2, 3), repeat=2)
        )
        return 1 - 2 * min(np.count_nonzero(cells) / cells.size for cells in differing)

    seconds, scores = median_seconds(
        lambda: (
            matcher.score(codes[:1024], codes[1024:]).numpy()
            if ours
            else np.array([[pair(first, second) for second in bits[1024:]] for first in bits[:2]])
        )
    )
    return Timing(1e6 * seconds / scores.size, scores[0, :8].tolist())


def cases() -> list[Case]:
    return [
        Case("EER of 8,000, trained", "s", partial(our_rates, 8000, 1.8), partial(torchmetrics_rates, 1.8), 1e-4),
        Case("EER of 8,000, untrained", "s", partial(our_rates, 8000, 30), partial(torchmetrics_rates, 30), 1e-4),
        Case(
            "EER of 80,000, against our 8,000",
            "s",
            partial(our_rates, 80_000, 1.8),
            partial(our_rates, 8000, 1.8),
            2e-3,
        ),
        Case("chi-squared, against scikit-learn", "µs a pair", partial(chi_squared, True), partial(chi_squared, False)),
        Case("BOCV, against a NumPy loop", "µs a pair", partial(bocv, True), partial(bocv, False)),
    ]
