"""Matching `PatchNet`'s templates while the palm bends."""

import torch
import torch.nn.functional as F
from torch import Tensor

from palm_lightning.errors import InputError
from palm_lightning.matchers import kernels
from palm_lightning.matchers.network import NetworkMatcher
from palm_lightning.networks import Backbone, PatchNet
from palm_lightning.networks.patches import patch_columns, shifted_patches, split_output

PATCH_SLACK, QUARTER_SLACK = 1, 3  # in cells: a patch within its quarter, and a quarter within the palm
_WIDENING = {1: (1, 1), 3: (1, 2, 3)}  # steps that grow a window to 2·slack + 1


class PatchMatcher(NetworkMatcher):
    """The codes' best agreement, plus a share of the embeddings' cosine.

    The whole palm may shift, each quarter a little more, and each of its four patches a little more
    again. That follows rotation, scale and bending, but gives an impostor's patches little freedom.

    Args:
        reach: The largest total shift, in cells of 4 px.
        embedding_weight: The cosine's share of the score.
    """

    def __init__(self, backbone: Backbone, reach: int = 6, embedding_weight: float = 0.07) -> None:
        super().__init__(backbone)
        if not isinstance(backbone, PatchNet) or not PATCH_SLACK + QUARTER_SLACK <= reach <= 7:
            raise InputError("PatchMatcher needs a PatchNet backbone, and a reach from 4 to 7.")
        self.reach, self.embedding_weight = reach, embedding_weight

    def encode(self, rois: Tensor) -> Tensor:
        embeddings, codes = split_output(self.backbone(self.backbone.fit_input(rois)))
        embeddings = embeddings / embeddings.abs().amax(1, keepdim=True).clamp(min=1e-12)
        return (torch.cat([embeddings, codes.flatten(1)], dim=1) * 127).round().to(torch.int8)

    def embedding(self, templates: Tensor) -> Tensor:
        return F.normalize(split_output(templates)[0].float())

    def score(self, probes: Tensor, gallery: Tensor) -> Tensor:
        first, columns = (split_output(probes)[1].float() / 127**2, patch_columns(split_output(gallery)[1].float()))
        if kernels.runs_on(probes):  # in blocks whose shifts stay in the cache
            blocks = [block.contiguous() for block in columns.split(256, dim=2)]
            rows = (shifted_patches(part, self.reach) for part in first.split(4))
            agreement = torch.cat([torch.cat([self._best(row @ block) for block in blocks], dim=1) for row in rows])
        else:
            parts = [first] if torch.compiler.is_compiling() else first.split(64)
            agreement = torch.cat([self._best(shifted_patches(part, self.reach) @ columns) for part in parts])
        cosines = self.embedding(probes) @ self.embedding(gallery).T
        return (1 - self.embedding_weight) * agreement + self.embedding_weight * cosines

    def _best(self, volume: Tensor) -> Tensor:
        """From 16×(probes·S·S)×gallery agreements to probes×gallery."""
        shifts = 2 * self.reach + 1
        patches = _best_within(volume.reshape(-1, shifts, shifts, volume.shape[2]), PATCH_SLACK)
        side = shifts - 2 * PATCH_SLACK
        quarters = patches.reshape(2, 2, -1).sum(1).reshape(4, 2, -1).sum(1)
        quarters = _best_within(quarters.reshape(-1, side, side, volume.shape[2]), QUARTER_SLACK)
        return quarters.reshape(4, -1, (side - 2 * QUARTER_SLACK) ** 2, volume.shape[2]).sum(0).amax(1) / 16


def _best_within(volume: Tensor, slack: int) -> Tensor:
    """A sliding maximum over the two axes of shifts, which each lose 2·slack entries."""
    for axis in (1, 2):
        for step in _WIDENING[slack]:
            length = volume.shape[axis] - step
            volume = torch.maximum(volume.narrow(axis, 0, length), volume.narrow(axis, step, length))
    return volume
