"""Saving a run: the best model, and a last state from which the run continues exactly."""

import os
import signal
import subprocess
import time
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins import TorchCheckpointIO

from palm_lightning.errors import InputError
from palm_lightning.files import replacing
from palm_lightning.runs import Run
from palm_lightning.training.cluster import Agreement
from palm_lightning.training.measuring import Measuring


class Interrupted(Exception):
    """The run was told to stop, and has saved."""

    def __init__(self, requeue: bool) -> None:
        self.requeue = requeue


class AtomicCheckpointIO(TorchCheckpointIO):
    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        try:
            with replacing(Path(path)) as partial, partial.open("wb") as file:
                torch.save(checkpoint, file)
        except (OSError, RuntimeError) as error:
            cause = error if isinstance(error, OSError) else error.__context__ or error
            raise InputError(
                f"{path} can't be written ({cause}). Any earlier checkpoint is intact: free some space, "
                "and run the same command to continue from it."
            ) from error


class RunCheckpoints(Checkpoint):
    """Saves after each epoch, every `minutes`, and on a signal.

    SIGUSR1, SLURM's warning of the time limit, saves and requeues. SIGTERM saves and stops: `scancel` sends
    it, and so does pre-emption, after which SLURM requeues the job by itself. A handler only sets a flag,
    on which the ranks agree between two steps.
    """

    def __init__(self, run: Run, measuring: Measuring, minutes: float) -> None:
        self.run, self.measuring, self.seconds = run, measuring, 60 * minutes
        self.best: list[float] | None = None
        self.signals: set[int] = set()

    def listen(self, name: str) -> None:
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), self._note)

    def _note(self, number: int, _frame: FrameType | None) -> None:
        self.signals.add(number)

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        self.listen("SIGTERM")  # in place of Lightning's handler, which talks to other ranks
        self.agreement, self.saved_at = Agreement(), time.monotonic()

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        ends_epoch = batch_idx + 1 >= trainer.num_training_batches
        epoch = trainer.current_epoch
        pl_module.data.position[:] = (epoch + 1, 0) if ends_epoch else (epoch, batch_idx + 1)
        if not ends_epoch and (batch_idx + 1) % trainer.accumulate_grad_batches == 0:
            self._save_if_due(trainer, pl_module, due=time.monotonic() - self.saved_at >= self.seconds)

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        if trainer.state.fn != "fit" or trainer.sanity_checking or pl_module.data.split.watched != "val":
            return
        assert self.measuring.merit is not None
        merit = [float(value) for value in self.measuring.merit]
        if trainer.strategy.broadcast(self.best is None or merit < self.best):
            self.best = merit
            trainer.save_checkpoint(self.run.best, weights_only=True)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: Any) -> None:
        self._save_if_due(trainer, pl_module, due=True)

    def _save_if_due(self, trainer: Trainer, module: Any, due: bool) -> None:
        due, stop, terminated = self.agreement.any(due, bool(self.signals), signal.SIGTERM in self.signals)
        if due or stop:
            require_finite(trainer, module)
            trainer.save_checkpoint(self.run.last, weights_only=False)
            self.saved_at = time.monotonic()
        if stop:
            raise Interrupted(requeue=not terminated)

    def state_dict(self) -> dict[str, Any]:
        return {"best": self.best}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best = state_dict["best"]


def require_finite(trainer: Trainer, module: torch.nn.Module) -> None:
    """The weights, unlike the loss, are the same on every rank, so all of them stop together."""
    if not torch.stack([weights.sum() for weights in module.parameters()]).isfinite().all():
        raise InputError(
            f"The loss turned NaN by step {trainer.global_step}, and nothing from then on was saved. Start a new "
            "run with a lower learning rate, or with --trainer.precision 32."
        )


def requeue_job() -> bool:
    """Whether this is a SLURM job, which is then put back in the queue."""
    if "SLURM_JOB_ID" not in os.environ:
        return False
    in_array = "SLURM_ARRAY_JOB_ID" in os.environ  # where the last task's own id names the whole array
    job = "{SLURM_ARRAY_JOB_ID}_{SLURM_ARRAY_TASK_ID}" if in_array else "{SLURM_JOB_ID}"
    subprocess.run(["scontrol", "requeue", job.format_map(os.environ)], check=True)
    return True
