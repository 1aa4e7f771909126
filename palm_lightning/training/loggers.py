"""`metrics.csv`, which is always written, and wandb."""

import csv
import netrc
import os
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from lightning.pytorch import Trainer
from lightning.pytorch.loggers import Logger, WandbLogger
from lightning.pytorch.utilities import rank_zero_only
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from torch import Tensor

from palm_lightning.files import write_text
from palm_lightning.runs import Run
from palm_lightning.tables import write_table


@dataclass(frozen=True)
class WandbOptions:
    """
    Args:
        mode: `auto` is online when logged in, and offline otherwise. WANDB_MODE overrides `auto`.
        project: The wandb project.
        entity: The wandb team.
        group: By default the run's name without its fold, so that the folds of a config lie together.
        log_images: Upload a batch of palm images. They are biometric data.
    """

    mode: Literal["auto", "online", "offline", "disabled"] = "auto"
    project: str = "palm_lightning"
    entity: str | None = None
    group: str | None = None
    log_images: bool = False


class History(Logger):
    """One table for a run's whole life. Lightning's CSVLogger starts a new one at each resume."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path
        self.columns: list[str] = ["step", "epoch"]

    @property
    def name(self) -> str:
        return "history"

    @property
    def version(self) -> int:
        return 0

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """They are in config.yaml."""

    def rewind(self, step: int) -> None:
        """Drop what was logged after the checkpoint, since the run is about to log it again."""
        self._rewrite([row for row in self._rows() if int(row["step"]) <= step and not _is_final_test(row)])

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        if new := [name for name in metrics if name not in self.columns]:
            rows = self._rows()
            self.columns += [name for name in new if name not in self.columns]
            self._rewrite(rows)
        with self.path.open("a", encoding="utf-8", newline="") as file:
            csv.DictWriter(file, self.columns).writerow({"step": step, **metrics})

    def _rows(self) -> list[dict[str, str]]:
        text = self.path.read_text(encoding="utf-8") if self.path.exists() else ""
        reader = csv.DictReader(text.split("\n")[:-1])  # a kill may have torn the last line
        self.columns = list(reader.fieldnames or self.columns)
        return list(reader)

    def _rewrite(self, rows: list[dict[str, str]]) -> None:
        def cell(text: str) -> str | float:  # or a negative number would be quoted, like a formula
            return float(text) if text.startswith("-") else text

        write_table(self.path, self.columns, ([cell(row.get(name, "")) for name in self.columns] for row in rows))


def _is_final_test(row: dict[str, str]) -> bool:
    return any(value and name.startswith("test/") for name, value in row.items())


def wandb_mode(options: WandbOptions) -> str:
    mode = os.environ.get("WANDB_MODE", "online") if options.mode == "auto" else options.mode
    return "offline" if mode == "online" and not _logged_in() else mode  # or wandb would prompt for a key


def wandb_logger(run: Run, options: WandbOptions, group: str, fold: int | None) -> WandbLogger:
    """Rank 0's logger. The id is kept in the run's folder, so a requeue continues the same wandb run."""
    mode: Any = wandb_mode(options)
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    os.environ.setdefault("WANDB_SILENT", "false" if mode == "online" else "true")
    if not run.wandb_id.exists():
        write_text(run.wandb_id, os.environ.get("WANDB_RUN_ID") or secrets.token_hex(6))  # a sweep names its runs
    import wandb

    experiment = wandb.init(
        name=run.folder.resolve().name,
        dir=run.folder,
        id=run.wandb_id.read_text().strip(),
        project=options.project,
        entity=options.entity,
        group=options.group or group,
        job_type=f"fold-{fold}" if fold is not None else None,
        mode=mode,
        resume="allow" if mode == "online" else None,
    )
    experiment.define_metric("*", step_metric="trainer/global_step")
    return WandbLogger(save_dir=run.folder, experiment=experiment)


def _logged_in() -> bool:
    if os.environ.get("WANDB_API_KEY") or os.environ.get("WANDB_IDENTITY_TOKEN_FILE"):
        return True
    import wandb

    try:
        hosts = netrc.netrc(os.environ.get("NETRC")).hosts
    except (OSError, netrc.NetrcParseError):
        return False
    return wandb.setup().settings.base_url.partition("://")[2].strip("/") in hosts


def log_metrics(trainer: Trainer, metrics: Mapping[str, float]) -> None:
    for logger in trainer.loggers:
        logger.log_metrics({"epoch": trainer.current_epoch, **metrics}, trainer.global_step)


def _wandb_loggers(trainer: Trainer) -> list[WandbLogger]:
    return [logger for logger in trainer.loggers if isinstance(logger, WandbLogger) and trainer.is_global_zero]


def plots_wanted(trainer: Trainer) -> bool:
    return bool(_wandb_loggers(trainer))


def log_figures(trainer: Trainer, figures: Mapping[str, Figure]) -> None:
    for name, figure in figures.items():
        canvas = FigureCanvasAgg(figure)
        canvas.draw()
        for logger in _wandb_loggers(trainer):
            logger.log_image(name, [np.asarray(canvas.buffer_rgba())[..., :3]], trainer.global_step)


def log_palms(trainer: Trainer, images: Tensor) -> None:
    for logger in _wandb_loggers(trainer):
        logger.log_image("train/images", list(images.permute(0, 2, 3, 1).cpu().numpy()), trainer.global_step)
