"""What wandb shows besides numbers."""

from typing import Any

import numpy as np
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.loggers import WandbLogger
from matplotlib.backends.backend_agg import FigureCanvasAgg


class WandbMedia(Callback):
    """Sends each validation's and test's plots to the Trainer's `WandbLogger`.

    Args:
        log_images: Also send the first batch's palms. They are biometric data.
    """

    def __init__(self, log_images: bool = False) -> None:
        self.log_images = log_images

    def on_train_batch_start(self, trainer: Trainer, pl_module: Any, batch: Any, batch_idx: int) -> None:
        if self.log_images and trainer.global_step == 0 and batch_idx == 0:
            for logger in _wandb_loggers(trainer):
                logger.log_image("train/images", list(batch["images"][:16].permute(0, 2, 3, 1).cpu().numpy()), 0)

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        self._log_plots(trainer, pl_module, pl_module.watched_prefix)

    def on_test_end(self, trainer: Trainer, pl_module: Any) -> None:
        self._log_plots(trainer, pl_module, "test")

    def _log_plots(self, trainer: Trainer, module: Any, prefix: str) -> None:
        for logger in _wandb_loggers(trainer) if module.measurement else []:
            for name, figure in module.measurement.plots().items():
                canvas = FigureCanvasAgg(figure)
                canvas.draw()
                logger.log_image(f"{prefix}/{name}", [np.asarray(canvas.buffer_rgba())[..., :3]], trainer.global_step)


def _wandb_loggers(trainer: Trainer) -> list[WandbLogger]:
    return [logger for logger in trainer.loggers if isinstance(logger, WandbLogger) and trainer.is_global_zero]
