"""A trained network as a matcher (DeepMPV+, Algorithm 2)."""

from pathlib import Path

import torch.nn.functional as F
from torch import Tensor

from palm_lightning.interfaces import Matcher
from palm_lightning.networks import Backbone
from palm_lightning.runs import Checkpoint


class NetworkMatcher(Matcher):
    """The cosine of two embeddings. Subclass it to match a backbone's output in another way."""

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.backbone = backbone

    def encode(self, rois: Tensor) -> Tensor:
        return F.normalize(self.backbone(self.backbone.fit_input(rois)).float())

    def score(self, probes: Tensor, gallery: Tensor) -> Tensor:
        return probes @ gallery.T


def trained_matcher(source: Path | str) -> Matcher:
    """The matcher of a run folder or a checkpoint."""
    checkpoint = Checkpoint(source).require("verifier")
    matcher = checkpoint.build("matcher", NetworkMatcher, checkpoint.build("backbone", Backbone))  # type: ignore[type-abstract]
    checkpoint.load_into(matcher, "matcher.")
    matcher.trained_on = checkpoint.record["trained_on"]
    return matcher.eval()
