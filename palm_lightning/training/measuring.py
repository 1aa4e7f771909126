"""The callback that turns a pass over validation or test samples into logged figures and result files."""

from pathlib import Path
from typing import Any

import numpy as np
from lightning.pytorch import Callback, Trainer
from matplotlib.figure import Figure

from palm_lightning.data.stream import Batch
from palm_lightning.evaluation.context import context_of
from palm_lightning.files import write_json
from palm_lightning.runs import Run
from palm_lightning.training.loggers import log_figures, log_metrics, plots_wanted


class Measuring(Callback):
    """Subclasses collect each batch's outputs, and compute from all ranks' at the end."""

    def __init__(self, folder: Path) -> None:
        self.results = Run(folder)
        self.latest: dict[str, Any] = {}
        self.merit: tuple[float, ...] | None = None  # of the last validation; lower is better

    def start(self, module: Any) -> None:
        raise NotImplementedError

    def collect(self, module: Any, batch: Batch, outputs: Any) -> None:
        raise NotImplementedError

    def compute(self, module: Any, split: str, final: bool) -> tuple[dict[str, Any], np.ndarray]:
        """The metrics, and the rows that they were computed from."""
        raise NotImplementedError

    def headline(self) -> dict[str, float | None]:
        """What is logged of `latest`."""
        raise NotImplementedError

    def plots(self, split: str) -> dict[str, Figure]:
        raise NotImplementedError

    def on_train_batch_start(self, trainer: Trainer, pl_module: Any, batch: Any, batch_idx: int) -> None:
        if trainer.check_val_every_n_epoch and trainer.current_epoch + 1 == trainer.max_epochs:
            trainer.check_val_every_n_epoch = 1  # or the last epochs could never be chosen

    def on_validation_start(self, trainer: Trainer, pl_module: Any) -> None:
        self.start(pl_module)

    on_test_start = on_validation_start

    def on_validation_batch_end(
        self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        self.collect(pl_module, batch, outputs)

    on_test_batch_end = on_validation_batch_end

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: Any) -> None:
        if trainer.sanity_checking:
            return
        split, final = pl_module.data.split.watched, trainer.state.fn != "fit"
        self._finish(trainer, pl_module, split, final)
        if not final:  # the prefix says so when a run with no validation set watches its test people
            self._log(trainer, pl_module, split, "val" if split == "val" else "test_people")

    def on_test_epoch_end(self, trainer: Trainer, pl_module: Any) -> None:
        self._finish(trainer, pl_module, "test", final=True)
        self._log(trainer, pl_module, "test", "test")

    def _finish(self, trainer: Trainer, module: Any, split: str, final: bool) -> None:
        metrics, rows = self.compute(module, split, final)
        limit = trainer.limit_test_batches if trainer.testing else trainer.limit_val_batches
        whole = isinstance(limit, float) and limit == 1
        if whole and not np.array_equal(np.sort(rows), module.data.rows(split)):
            raise RuntimeError(f"The {split} pass didn't see each of its samples exactly once.")
        self.latest = metrics
        if final:
            context = context_of(module.data.shards, module.data.people[split], module.record["trained_on"])
            self.latest |= context | {
                "split": split,
                "images": len(rows),
                "no_validation_set": module.data.split.watched != "val",
            }
            if trainer.is_global_zero:
                write_json(self.results.metrics if split == "test" else self.results.val_metrics, self.latest)

    def _log(self, trainer: Trainer, module: Any, split: str, prefix: str) -> None:
        figures = {f"{prefix}/{name}": value for name, value in self.headline().items() if value is not None}
        module.log_dict(figures, logger=False)  # for the user's own callbacks, such as early stopping
        log_metrics(trainer, figures)
        if plots_wanted(trainer):
            log_figures(trainer, {f"{prefix}/{name}": figure for name, figure in self.plots(split).items()})
