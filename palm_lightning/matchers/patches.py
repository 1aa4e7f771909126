"""Matching `PatchNet`'s templates while the palm bends."""

import torch
import torch.nn.functional as F
from torch import Tensor

from palm_lightning.errors import InputError
from palm_lightning.geometry import Roi
from palm_lightning.matchers.network import NetworkMatcher
from palm_lightning.networks import Backbone, PatchNet
from palm_lightning.networks.layers import eager_on_cpu
from palm_lightning.networks.patches import CELLS, PATCHES, patch_agreement, patches_of, split_output

REACH = 4  # in cells: three for a quarter of the palm, and one more for each of its patches
SHIFTS = 2 * REACH + 1
_CPU_BLOCK, _GPU_BLOCK = (4, 128), (32, 1024)  # probes and gallery templates


class PatchMatcher(NetworkMatcher):
    """The codes' best agreement, plus a share of the embeddings' cosine.

    Each quarter of the palm may shift, and each of its four patches a little more. That follows rotation
    and bending, but gives an impostor's patches little freedom.

    Args:
        zoom: The probe is also tried this much larger and smaller, since spreading or tilting the fingers
            changes L, and with it the whole crop. With 1, it is tried only as it is.
        embedding_weight: The cosine's share of the score.
    """

    across: Tensor
    down: Tensor

    def __init__(self, backbone: Backbone, zoom: float = 1.17, embedding_weight: float = 0.02) -> None:
        super().__init__(backbone)
        if not isinstance(backbone, PatchNet) or not 1 <= zoom <= 2:
            raise InputError("PatchMatcher needs a PatchNet backbone, and a zoom from 1 to 2.")
        self.embedding_weight, self.scales = embedding_weight, sorted({1 / zoom, 1, zoom})
        self.use_roi(Roi())

    def use_roi(self, roi: Roi) -> None:
        # The crop grows from the middle of AB, which lies above the ROI.
        for name, anchor in (("across", 0), ("down", -2 * roi.offset / roi.side)):
            matrices = torch.stack([_zooming(scale, anchor) for scale in self.scales])
            self.register_buffer(name, matrices.to(next(self.parameters()).device), persistent=False)

    def encode(self, rois: Tensor) -> Tensor:
        embeddings, codes = split_output(self.backbone(self.backbone.fit_input(rois)))
        embeddings = embeddings / embeddings.abs().amax(1, keepdim=True).clamp(min=1e-12)
        return (torch.cat([embeddings, codes.flatten(1)], dim=1) * 127).round().to(torch.int8)

    def embedding(self, templates: Tensor) -> Tensor:
        return F.normalize(split_output(templates)[0].float())

    def score(self, probes: Tensor, gallery: Tensor) -> Tensor:
        zoomed, codes = self._zoomed(split_output(probes)[1].float() / 127**2), split_output(gallery)[1].float()
        if torch.compiler.is_compiling():
            agreement = _agreement(zoomed, patches_of(codes))
        else:  # in blocks, since a pair has thousands of shifts
            rows, columns = _CPU_BLOCK if eager_on_cpu(probes) else _GPU_BLOCK
            strips = [
                torch.cat([_agreement(part, patches) for part in zoomed.split(rows)])
                for patches in map(patches_of, codes.split(columns))
            ]
            agreement = torch.cat(strips, dim=1)
        cosines = self.embedding(probes) @ self.embedding(gallery).T
        return (1 - self.embedding_weight) * agreement + self.embedding_weight * cosines

    def _zoomed(self, codes: Tensor) -> Tensor:
        """N×scales×32×32×6."""
        tall = (self.down.float() @ codes.flatten(2)[:, None]).unflatten(3, (CELLS, -1))
        return torch.einsum("sxw,nsywp->nsyxp", self.across.float(), tall)


def _agreement(zoomed: Tensor, patches: Tensor) -> Tensor:
    volume, count = patch_agreement(zoomed.flatten(0, 1), patches, REACH).flatten(3), patches.shape[1]
    for axis in (1, 1, 2, 2):  # each patch takes the best of the 3×3 shifts around its quarter's
        length = volume.shape[axis] - 1
        volume = torch.maximum(volume.narrow(axis, 0, length), volume.narrow(axis, 1, length))
    halves = torch.add(*volume.reshape(-1, 2, PATCHES * count).unbind(1))
    quarters = torch.add(*halves.reshape(-1, 2, count).unbind(1))
    return quarters.reshape(-1, zoomed.shape[1], (SHIFTS - 2) ** 2, 4, count).amax(2).sum(2).amax(1) / PATCHES**2


def _zooming(scale: float, anchor: float) -> Tensor:
    """The matrix that resamples one axis of the codes, about `anchor` on the scale from −1 to 1."""
    places = anchor + scale * ((torch.arange(CELLS) + 0.5) * (2 / CELLS) - 1 - anchor)
    grid = torch.stack([places, torch.zeros(CELLS)], dim=1)[None, None]
    return F.grid_sample(torch.eye(CELLS)[None, :, None], grid, "bicubic", align_corners=False)[0, :, 0].T.contiguous()
