"""A run's speed, and a line for each epoch where no progress bar can be shown."""

import time
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer


class Throughput(Callback):
    """Logs the epoch's images a second so far, and the share of its time that lay between steps."""

    def _start_epoch(self, trainer: Trainer, pl_module: Any) -> None:
        self.images, self.busy, self.waiting, self.clock = 0, 0.0, 0.0, time.perf_counter()

    on_train_start = on_train_epoch_start = _start_epoch

    def _lap(self) -> float:
        previous, self.clock = self.clock, time.perf_counter()
        return self.clock - previous

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        self.clock = time.perf_counter()

    def on_train_batch_start(self, trainer: Trainer, pl_module: Any, batch: Any, batch_idx: int) -> None:
        self.waiting += self._lap()

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        self.busy += self._lap()
        self.images += len(batch["images"]) * trainer.world_size
        self._log(pl_module)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: Any) -> None:
        if self.images:
            self._log(pl_module)

    def _log(self, module: Any) -> None:
        seconds = self.busy + self.waiting
        figures = {"images_per_second": self.images / seconds, "data_wait_share": self.waiting / seconds}
        # As tensors, which Lightning leaves on the CPU.
        module.log_dict({f"train/{name}": torch.tensor(value) for name, value in figures.items()}, rank_zero_only=True)


class EpochLines(Callback):
    """For the log files of batch jobs."""

    _SHOWN = ("eer", "rank1", "median_error", "failed_scans", "map")

    def __init__(self) -> None:
        self.measured: dict[str, float] = {}

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            logged = trainer.callback_metrics
            self.measured = {name: float(value) for name, value in logged.items() if name.endswith(self._SHOWN)}

    def on_train_epoch_end(self, trainer: Trainer, pl_module: Any) -> None:
        logged, figures = trainer.callback_metrics, [f"loss {float(pl_module.epoch_loss):.3f}"]
        if speed := logged.get("train/images_per_second"):
            figures.append(f"{float(speed):,.0f} images/s")
        figures += [f"{name} {value:.4f}" for name, value in self.measured.items()]
        trainer.print(f"Epoch {trainer.current_epoch + 1}: {', '.join(figures)}", flush=True)
        self.measured = {}
