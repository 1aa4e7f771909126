"""The wandb run of `fit`: offline unless logged in, and the same one across requeues."""

import netrc
import os
import secrets
from dataclasses import dataclass
from typing import Any, Literal

from lightning.pytorch import Callback, Trainer
from lightning.pytorch.loggers import WandbLogger

from palm_lightning.files import write_text
from palm_lightning.runs import Run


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


class WandbRun(Callback):
    """Adds rank 0's `WandbLogger` to a Trainer, and ends its run when the job ends."""

    def __init__(self, run: Run, options: WandbOptions, name: str, config: dict[str, Any]) -> None:
        self.run, self.options, self.name, self.config = run, options, name, config
        self.logger: WandbLogger | None = None

    def attach(self, trainer: Trainer) -> None:
        if trainer.loggers and trainer.is_global_zero and _mode(self.options) != "disabled":
            self.logger = _logger(self.run, self.options, self.name, self.config["data"]["fold"])
            self.logger.experiment.config.update(self.config, allow_val_change=True)
            trainer.loggers = [*trainer.loggers, self.logger]
            trainer.callbacks.insert(0, self)  # type: ignore[attr-defined]  # first, since requeueing ends the job

    def on_exception(self, trainer: Trainer, pl_module: Any, exception: BaseException) -> None:
        self.finish(failed=not isinstance(exception, SystemExit))

    def finish(self, failed: bool = False) -> None:
        if not self.logger:
            return
        experiment, self.logger = self.logger.experiment, None
        offline = experiment.offline
        experiment.finish(exit_code=int(failed))
        if offline:
            print(f"wandb logged offline. To upload: wandb login && wandb sync {self.run.folder}/wandb/offline-run-*")


def _mode(options: WandbOptions) -> str:
    mode = os.environ.get("WANDB_MODE", "online") if options.mode == "auto" else options.mode
    return "offline" if mode == "online" and not _logged_in() else mode  # or wandb would prompt for a key


def _logger(run: Run, options: WandbOptions, group: str, fold: int | None) -> WandbLogger:
    """Rank 0's logger. The id is kept in the run's folder, so a requeue continues the same wandb run."""
    mode: Any = _mode(options)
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
