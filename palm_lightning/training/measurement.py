"""What a pass over the validation or test samples gives."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from palm_lightning.evaluation.metrics.score_record import ScoreRecord

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Measurement:
    metrics: dict[str, Any]
    headline: dict[str, float | None]  # what is logged
    rows: np.ndarray  # of the samples that were measured
    # Functions, since they take time and most passes don't need them.
    plots: Callable[[], dict[str, "Figure"]]
    scores: Callable[[], ScoreRecord] | None = None


def criterion(error: float, merit: float) -> float:
    """One number to choose checkpoints by: the error, and where errors tie, as they do at 0, the higher merit."""
    return error - 1e-10 * min(merit, 100)
