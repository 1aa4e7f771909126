"""What training leaves behind: a run's folder and its checkpoints."""

from palm_lightning.runs.checkpoint import FORMAT, RECORD, STARTER, Checkpoint, save_checkpoint
from palm_lightning.runs.folder import Run

__all__ = ["FORMAT", "RECORD", "STARTER", "Checkpoint", "Run", "save_checkpoint"]
