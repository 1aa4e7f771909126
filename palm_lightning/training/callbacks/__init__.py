"""What the command line adds to a Trainer. Each also works in a Trainer of your own."""

from palm_lightning.training.callbacks.checkpoints import BestCheckpoint, StopOnNan, ValidateLastStep
from palm_lightning.training.callbacks.preemption import LastCheckpoint
from palm_lightning.training.callbacks.progress import EpochLines, Throughput
from palm_lightning.training.callbacks.run_folder import ResultFiles, RunConfig
from palm_lightning.training.callbacks.wandb import WandbMedia

__all__ = [
    "BestCheckpoint",
    "EpochLines",
    "LastCheckpoint",
    "ResultFiles",
    "RunConfig",
    "StopOnNan",
    "Throughput",
    "ValidateLastStep",
    "WandbMedia",
]
