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
    digits: Tensor
    places: Tensor
    tolerance: Tensor
    bending: Tensor
    pooling: Tensor
    ring: Tensor

    def __init__(self) -> None:
        super().__init__()
        constants = {
            "signs": (torch.arange(256)[:, None] >> torch.arange(8) & 1) * 2 - 1,  # of each byte's bits
            "digits": torch.cartesian_prod(*2 * [torch.arange(CELLS)]),  # of each cell's number: its row and column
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
        volume = self._volume(points.flatten(0, 2), cells).unflatten(1, (-1, points.shape[1], POINTS))
        best = volume.amax(4).to(self.places.dtype) / CELLS**2
        row = (best - best.floor()) * CELLS
        nearest = torch.stack([(row - row.floor()) * CELLS, row.floor()], dim=3)
        fitted = self.places + self._field(nearest - self.places)

        centres = (fitted + 0.5).floor()
        x, y = (centres[..., None] + self.ring[:, None]).clamp(0, CELLS - 1).unbind(3)
        distances = BITS / 2 - (volume.gather(4, (y * CELLS + x).long()).to(x.dtype) / CELLS**2).floor().mT
        inside = ((centres >= 0) & (centres < CELLS)).to(x.dtype).amin(3, keepdim=True)

        # The gallery's weights are those of its first view, at the point that is nearest.
        met = ((y[..., 0] / 2).floor() * SIDE + (x[..., 0] / 2).floor()).long().flatten(1)
        theirs, ours = theirs[:, 0].to(x.dtype), ours.to(x.dtype)
        their_worth, their_handicap = (theirs[:, kind].gather(1, met).view_as(inside) for kind in range(2))
        worth = ours[:, :, :1] * their_worth * inside / 255**2
        needed = distances[..., :1, :] + (ours[:, :, 1:] + their_handicap) * kernel.HANDICAP_STEP - kernel.ALLOWANCE
        margins = _filtered((distances[..., 1:, :].clamp(max=kernel.CAP) - needed) * worth, self.pooling)
        return Fit(margins.amin(3).relu() / (BITS / 2), nearest, fitted)

    def _volume(self, points: Tensor, cells: Tensor) -> Tensor:
        """Gallery × points × cells: 1,024 times half the product of their signs, plus the cell's number.

        With that number amax says where, and ties break alike. Each factor fits a byte, so that ONNX Runtime can
        multiply in integers, which is twice as fast.
        """
        ours, theirs = _unpacked(points, self.signs * (CELLS / 2)), _unpacked(cells, self.signs * CELLS)
        ours = torch.cat([ours, ours[:, :2] * 0 + ours.new_tensor([CELLS, 1])], dim=1)
        theirs = torch.cat([theirs, theirs[..., :2] * 0 + self.digits], dim=2).mT
        if not torch.onnx.is_in_onnx_export():
            return ours @ theirs
        factors = [(ours + CELLS).byte(), theirs.char(), torch.tensor(CELLS, dtype=torch.uint8)]
        shape = (theirs.shape[0], ours.shape[0], CELLS**2)
        return torch.onnx.ops.symbolic("MatMulInteger", factors, dtype=torch.int32, shape=shape, version=18)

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


def _unpacked(packed: Tensor, values_of_bytes: Tensor) -> Tensor:
    return F.embedding(packed.long(), values_of_bytes).flatten(-2)


def _filtered(values: Tensor, matrix: Tensor) -> Tensor:
    """…×256 values of the points, filtered along both axes of their grid."""
    return (values.unflatten(-1, (SIDE, SIDE)) @ matrix.T).mT.matmul(matrix.T).mT
