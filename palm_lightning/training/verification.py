"""A verifier's figures: exact over all pairs of the split."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from torch import Tensor

from palm_lightning.data.stream import Batch
from palm_lightning.evaluation.metric import VerificationMetric, measure
from palm_lightning.evaluation.plots import det_plot, score_plot
from palm_lightning.evaluation.scores import ScoreRecord
from palm_lightning.training.loggers import plots_wanted
from palm_lightning.training.measuring import Measuring
from palm_lightning.training.verifier import Verifier


class VerificationMeasuring(Measuring):
    def start(self, module: Verifier) -> None:
        self.metric = VerificationMetric(module.matcher.score).to(module.device)

    def collect(self, module: Verifier, batch: Batch, outputs: Tensor) -> None:
        self.metric.update(outputs, batch["palm"], batch["row"])

    def compute(self, module: Verifier, split: str, final: bool) -> tuple[dict[str, Any], np.ndarray]:
        comparison, rows = self.metric.gathered()
        metrics = measure(comparison)
        self.merit = (metrics["eer"], -metrics["d_prime"])
        if module.trainer.is_global_zero and (final or plots_wanted(module.trainer)):
            people = module.data.shards.index["person"][rows]
            self.scores = ScoreRecord.of(comparison, people, people)
            if final:
                self.scores.save(self.results.scores(split))
        return metrics, rows

    def headline(self) -> dict[str, float | None]:
        at_far = {f"{key}_1e-4": self.latest[key]["1e-4"] for key in ("tar_at_far", "threshold_at_far")}
        return {key: self.latest[key] for key in ("eer", "rank1", "d_prime")} | at_far

    def plots(self, split: str) -> dict[str, Figure]:
        return {"det": det_plot({split: self.scores}), "scores": score_plot(self.scores)}
