"""Keeps the libraries' chatter out of a run's output."""

import logging
import warnings

# Advice that doesn't apply to this stream, and notices from inside the libraries.
_NOISE = (
    "LightningCLI's args parameter",
    "The '.*' does not have many workers",
    "This DataLoader will create",
    "The number of training batches",
    "Checkpoint directory .* exists and is not empty",
    "You're using the WeightAveraging callback with a model that overrides",
    "You're resuming from a checkpoint that ended before",
    "It is recommended to use `self.log",
    "Using `DistributedSampler` with the dataloaders",
    "Precision .* is not supported by the model summary",
    r"`isinstance\(treespec, LeafSpec\)` is deprecated",
    "The `srun` command is available",
    "Grad strides do not match bucket view strides",
)


def quiet_libraries() -> None:
    for message in _NOISE:
        warnings.filterwarnings("ignore", message)
    for name in ("lightning.pytorch", "lightning.fabric", "timm"):
        logging.getLogger(name).setLevel(logging.ERROR)
    for name in ("profilers", "callbacks"):  # they speak only when asked to
        logging.getLogger(f"lightning.pytorch.{name}").setLevel(logging.INFO)
