"""Loss, learning rate and speed, logged every few steps and printed once an epoch."""

import math
import time
from typing import Any

from lightning.pytorch import Callback, Trainer
from torch import Tensor

from palm_lightning.training.checkpoints import require_finite
from palm_lightning.training.loggers import log_metrics, log_palms


class Progress(Callback):
    def __init__(self, log_images: bool) -> None:
        self.log_images = log_images
        self.steps, self.busy, self.waiting = 0, 0.0, 0.0
        self.loss_sum: Tensor | float = 0.0
        self.latest: dict[str, float] = {}

    def _start_clock(self, trainer: Trainer, pl_module: Any) -> None:
        self.clock = time.perf_counter()

    on_train_start = on_train_epoch_start = on_validation_end = _start_clock

    def _lap(self) -> float:
        previous, self.clock = self.clock, time.perf_counter()
        return self.clock - previous

    def on_train_batch_start(self, trainer: Trainer, pl_module: Any, batch: Any, batch_idx: int) -> None:
        self.waiting += self._lap()
        if self.log_images and trainer.global_step == 0 and batch_idx == 0:
            log_palms(trainer, batch["images"][:16])

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        # Summed on the device, since reading each loss would make the host wait for it.
        self.loss_sum = self.loss_sum + outputs["loss"] * trainer.accumulate_grad_batches
        self.steps += 1
        last = batch_idx + 1 >= trainer.num_training_batches or trainer.global_step == trainer.max_steps
        if not last and (batch_idx + 1) % max(1, trainer.log_every_n_steps):  # type: ignore[attr-defined]
            self.busy += self._lap()
            return
        loss = float(trainer.strategy.reduce(self.loss_sum)) / self.steps  # type: ignore[arg-type]
        if not math.isfinite(loss):
            require_finite(trainer, pl_module)
        seconds = self.busy + self._lap() + self.waiting
        self.latest = {
            "train/loss": loss,
            "train/learning_rate": trainer.optimizers[0].param_groups[0]["lr"],
            "train/images_per_second": self.steps * pl_module.data.batch_size / seconds,
            "train/data_wait_share": self.waiting / seconds,
        }
        log_metrics(trainer, self.latest)
        trainer.progress_bar_metrics["loss"] = loss
        self.steps, self.busy, self.waiting, self.loss_sum = 0, 0.0, 0.0, 0.0

    def on_train_epoch_end(self, trainer: Trainer, pl_module: Any) -> None:
        if not self.latest:
            return
        validated = (trainer.current_epoch + 1) % (trainer.check_val_every_n_epoch or 1) == 0
        shown = ("eer", "rank1", "median_error", "failed_scans", "map")
        measured = [
            f", {name} {float(value):.4f}"
            for name, value in trainer.callback_metrics.items()
            if validated and name.endswith(shown)
        ]
        trainer.print(
            f"Epoch {trainer.current_epoch + 1}: loss {self.latest['train/loss']:.3f}, "
            f"{self.latest['train/images_per_second']:,.0f} images/s{''.join(measured)}",
            flush=True,
        )
