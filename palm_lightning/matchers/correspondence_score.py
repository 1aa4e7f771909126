"""The correspondence score in tensor operations, which GPUs run and which exports.

1. Each of the probe's 16×16 points finds its nearest descriptor among the gallery's 32×32 cells.
2. Points that move like their neighbours give a smooth field: an affine map, and then bends.
3. A patch's evidence is how much better it fits where the field puts it than 8 px away in any direction. Lines,
   edges and blur fit as well when they are slid along, so they give little. Each point's margin is less the
   handicaps of both sides, and is weighed by the worth of both.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from palm_lightning.matchers import correspondence_kernel as kernel
from palm_lightning.matchers.correspondence_layout import BITS, CELLS, POINTS, SIDE, split_templates


@dataclass(frozen=True)
class Fit:
    """Each tensor begins with the axes gallery × probes × views."""

    evidence: Tensor  # of 8×8 patches, as a share of the most that is possible
    nearest: Tensor  # the 2×256 cells whose descriptors are nearest to the points'
    fitted: Tensor  # the 2×256 places where the field puts the points


class CorrespondenceScore(nn.Module):
    signs: Tensor
    places: Tensor
    tolerance: Tensor
    bending: Tensor
    pooling: Tensor
    ring: Tensor

    def __init__(self) -> None:
        super().__init__()
        constants = {
            "signs": (torch.arange(256)[:, None] >> torch.arange(8) & 1) * 2 - 1,  # of each byte's bits
            "places": torch.tensor(kernel.PLACES),
            "tolerance": torch.tensor(kernel.TOLERANCE),
            "bending": torch.tensor(kernel.BENDING),
            "pooling": torch.tensor(kernel.POOLING[1::2]),
            "ring": torch.tensor(kernel.RING.T),
        }
        for name, value in constants.items():
            self.register_buffer(name, value.float().contiguous(), persistent=False)

    def forward(self, probes: Tensor, gallery: Tensor) -> Tensor:
        """The probe's best view counts."""
        return self.fit(probes, gallery).evidence.mean((3, 4)).amax(2).T

    def fit(self, probes: Tensor, gallery: Tensor) -> Fit:
        (cells, _, theirs), (_, points, ours) = split_templates(gallery), split_templates(probes)
        cells = self._unpacked(cells)
        # One more dimension adds the cell's number as a fraction, so that amax says where, and ties break alike.
        number = torch.arange(CELLS**2, device=cells.device)[:, None] / CELLS**2
        cells = torch.cat([cells / 2, cells[..., :1] * 0 + number], dim=2)
        flat = F.pad(self._unpacked(points).flatten(0, 2), (0, 1), value=1)
        volume = (flat @ cells.mT).unflatten(1, (-1, points.shape[1], POINTS))
        best = volume.amax(4)
        row = (best - best.floor()) * CELLS
        nearest = torch.stack([(row - row.floor()) * CELLS, row.floor()], dim=3)
        fitted = self.places + self._field(nearest - self.places)

        centres = (fitted + 0.5).floor()
        x, y = (centres[..., None] + self.ring[:, None]).clamp(0, CELLS - 1).unbind(3)
        distances = BITS / 2 - volume.gather(4, (y * CELLS + x).long()).floor().mT
        inside = ((centres >= 0) & (centres < CELLS)).to(cells.dtype).amin(3, keepdim=True)

        # The gallery's weights are those of its first view, at the point that is nearest.
        met = ((y[..., 0] / 2).floor() * SIDE + (x[..., 0] / 2).floor()).long().flatten(1)
        theirs, ours = theirs[:, 0].to(cells.dtype), ours.to(cells.dtype)
        their_worth, their_handicap = (theirs[:, kind].gather(1, met).view_as(inside) for kind in range(2))
        worth = ours[:, :, :1] * their_worth * inside / 255**2
        needed = distances[..., :1, :] + (ours[:, :, 1:] + their_handicap) * kernel.HANDICAP_STEP - kernel.ALLOWANCE
        margins = _filtered((distances[..., 1:, :].clamp(max=kernel.CAP) - needed) * worth, self.pooling)
        return Fit(margins.amin(3).relu() / (BITS / 2), nearest, fitted)

    def _field(self, shifts: Tensor) -> Tensor:
        """The smooth …×2×256 field that most of the `shifts` follow."""
        squares = shifts.square().sum(-2, keepdim=True)
        ones = torch.ones_like(squares)
        differences = torch.cat([shifts, squares, ones], -2).mT @ torch.cat([-2 * shifts, ones, squares], -2)
        support = (differences <= self.tolerance).to(shifts.dtype).sum(-2, keepdim=True)
        support = support / (support.amax(-1, keepdim=True) + 1e-6)

        def closeness(field: Tensor, reach: float) -> Tensor:
            return (1 + (shifts - field).square().sum(-2, keepdim=True) / reach**2).square().reciprocal()

        field = self._affine(shifts, support.square().square())
        for reach in kernel.AFFINE_REACHES:
            field = self._affine(shifts, support * closeness(field, reach))
        trust = support.sqrt() * closeness(field, kernel.BENDING_REACH)
        pull = _filtered((shifts - field) * trust, self.bending)
        return field + (pull / (_filtered(trust, self.bending) + kernel.STIFFNESS)).flatten(-2)

    def _affine(self, shifts: Tensor, trust: Tensor) -> Tensor:
        """Weighted least squares, drawn a little towards a plain shift."""
        trust = trust / trust.sum(-1, keepdim=True).clamp(min=1e-9)  # ONNX's optimiser would drop so small an addend

        def mean(values: Tensor) -> Tensor:
            return (trust * values).sum(-1, keepdim=True)

        x, y = (self.places - mean(self.places)).split(1, dim=-2)
        xx, yy, xy = mean(x * x) + kernel.RIDGE, mean(y * y) + kernel.RIDGE, mean(x * y)
        by_x, by_y = mean(shifts * x), mean(shifts * y)
        return mean(shifts) + ((by_x * yy - by_y * xy) * x + (by_y * xx - by_x * xy) * y) / (xx * yy - xy * xy)

    def _unpacked(self, packed: Tensor) -> Tensor:
        return F.embedding(packed.long(), self.signs).flatten(-2)


def _filtered(values: Tensor, matrix: Tensor) -> Tensor:
    """…×256 values of the points, filtered along both axes of their grid."""
    return (values.unflatten(-1, (SIDE, SIDE)) @ matrix.T).mT.matmul(matrix.T).mT
