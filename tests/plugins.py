"""A user's own classes, which the tests plug in by class path."""

import os
import signal
import time
from pathlib import Path

import torch
import torch.nn.functional as F
from lightning.pytorch import Callback
from torch import nn

from palm_lightning.interfaces import Matcher
from palm_lightning.networks import Backbone


class TinyBackbone(Backbone):
    def __init__(self, width: int = 8, dropout: float = 0.1):
        super().__init__(size=32, channels=1)
        self.layers = nn.Sequential(
            nn.InstanceNorm2d(1),
            nn.Conv2d(1, width, 5, 2, 2),
            nn.BatchNorm2d(width),
            nn.ReLU(),
            nn.AvgPool2d(2),
            nn.Flatten(),
            nn.Dropout(dropout),
            nn.Linear(width * 64, 32, bias=False),
            nn.BatchNorm1d(32),
        )

    def forward(self, images):
        return self.layers(images)


class PlainNet(nn.Module):
    """Knows nothing of this package."""

    def __init__(self, width: int = 8):
        super().__init__()
        self.register_buffer("mean", torch.tensor(0.45), persistent=False)
        self.features = nn.Sequential(nn.Conv2d(3, width, 5, 2, 2), nn.BatchNorm2d(width), nn.PReLU(width))
        self.head = nn.Linear(width * 16 * 16, 24)

    def forward(self, images):
        return self.head(self.features(images - self.mean).view(len(images), -1))


class Thumbnails(Matcher):
    def encode(self, rois):
        small = F.adaptive_avg_pool2d(rois.mean(1, keepdim=True), 24)
        return F.normalize((small - F.avg_pool2d(small, 5, 1, 2, count_include_pad=False)).flatten(1))

    def score(self, probes, gallery):
        return probes @ gallery.T


class Noise(Thumbnails):
    def encode(self, rois):
        return F.normalize((rois.flatten(1)[:, :64] * 1e4).sin())


class Faults(Callback):
    """Acts out what the environment asks for, so that a resumed run's config stays the same."""

    def on_train_batch_start(self, trainer, pl_module, batch, batch_idx):
        step = str(trainer.global_step)
        if folder := os.environ.get("SAMPLE_LOG"):
            with Path(folder, f"rank{trainer.global_rank}").open("a") as log:
                print(step, *batch["row"].tolist(), file=log)
        if os.environ.get("KILL_AT") == step:
            os.kill(os.getpid(), signal.SIGKILL)
        if os.environ.get("TERMINATE_AT") == step:
            os.kill(os.getpid(), signal.SIGTERM)
        if os.environ.get("POISON_AT") == step:
            next(pl_module.parameters()).data.fill_(torch.nan)
        if (slow := os.environ.get("SLOW_WHILE")) and Path(slow).exists():
            time.sleep(1)
