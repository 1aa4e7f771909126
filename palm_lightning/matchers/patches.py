"""Matching `PatchNet`'s templates while the palm bends."""

import torch
import torch.nn.functional as F
from torch import Tensor

from palm_lightning.errors import InputError
from palm_lightning.geometry import Roi
from palm_lightning.matchers import kernels
from palm_lightning.matchers.network import NetworkMatcher
from palm_lightning.networks import Backbone, PatchNet
from palm_lightning.networks.patches import CELLS, patch_agreement, patch_columns, split_output

REACH = 4  # in cells: three for a quarter of the palm, and one more for each of its patches
SHIFTS = 2 * REACH + 1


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
        self.embedding_weight, scales, roi = embedding_weight, sorted({1 / zoom, 1, zoom}), Roi()
        # The crop grows from the middle of AB, which lies above the ROI.
        for name, anchor in (("across", 0), ("down", -2 * roi.offset / roi.side)):
            self.register_buffer(name, torch.stack([_zooming(scale, anchor) for scale in scales]), persistent=False)

    def encode(self, rois: Tensor) -> Tensor:
        embeddings, codes = split_output(self.backbone(self.backbone.fit_input(rois)))
        embeddings = embeddings / embeddings.abs().amax(1, keepdim=True).clamp(min=1e-12)
        return (torch.cat([embeddings, codes.flatten(1)], dim=1) * 127).round().to(torch.int8)

    def embedding(self, templates: Tensor) -> Tensor:
        return F.normalize(split_output(templates)[0].float())

    def score(self, probes: Tensor, gallery: Tensor) -> Tensor:
        codes, columns = split_output(probes)[1].float() / 127**2, patch_columns(split_output(gallery)[1].float())
        if torch.compiler.is_compiling():
            agreement = self._agreement(codes, columns)
        else:  # a probe at a time on a CPU, whose cache then holds all of its shifts
            rows, blocks = (
                1 if kernels.runs_on(probes) else 32,
                [block.contiguous() for block in columns.split(1024, 2)],
            )
            strips = [torch.cat([self._agreement(part, block) for part in codes.split(rows)]) for block in blocks]
            agreement = torch.cat(strips, dim=1)
        cosines = self.embedding(probes) @ self.embedding(gallery).T
        return (1 - self.embedding_weight) * agreement + self.embedding_weight * cosines

    def _agreement(self, codes: Tensor, columns: Tensor) -> Tensor:
        tall = (self.down @ codes.flatten(2)[:, None]).unflatten(3, (CELLS, -1))
        zoomed = torch.einsum("sxw,nsywp->nsyxp", self.across, tall).flatten(0, 1)
        return _best_shifts(patch_agreement(zoomed, columns, REACH)).unflatten(0, (-1, len(self.down))).amax(1)


def _best_shifts(volume: Tensor) -> Tensor:
    """From 16×(probes·9·9)×gallery agreements to probes×gallery."""
    patches = volume.reshape(-1, SHIFTS, SHIFTS, volume.shape[2])
    for axis in (1, 1, 2, 2):  # each patch takes the best of the 3×3 shifts around its quarter's
        length = patches.shape[axis] - 1
        patches = torch.maximum(patches.narrow(axis, 0, length), patches.narrow(axis, 1, length))
    quarters = patches.reshape(2, 2, -1).sum(1).reshape(4, 2, -1).sum(1)
    return quarters.reshape(4, -1, (SHIFTS - 2) ** 2, volume.shape[2]).amax(2).sum(0) / 16


def _zooming(scale: float, anchor: float) -> Tensor:
    """The matrix that resamples one axis of the codes, about `anchor` on the scale from −1 to 1."""
    places = anchor + scale * ((torch.arange(CELLS) + 0.5) * (2 / CELLS) - 1 - anchor)
    grid = torch.stack([places, torch.zeros(CELLS)], dim=1)[None, None]
    return F.grid_sample(torch.eye(CELLS)[None, :, None], grid, "bicubic", align_corners=False)[0, :, 0].T.contiguous()
