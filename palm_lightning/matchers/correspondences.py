"""Our matcher: find how the skin moved between two photos, then count the detail that fits there and nowhere near."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from palm_lightning.errors import InputError
from palm_lightning.matchers.correspondence_kernel import correspondence_scores
from palm_lightning.matchers.correspondence_layout import BITS, BYTES, CELLS, EMBEDDING, POINTS, SIDE, split_templates
from palm_lightning.matchers.correspondence_score import CorrespondenceScore
from palm_lightning.matchers.network import NetworkMatcher
from palm_lightning.networks import Backbone, Descriptors
from palm_lightning.networks.descriptors import SIZE, STRIDE
from palm_lightning.networks.layers import eager_on_cpu
from palm_lightning.transforms.camera import blur_matrix, blurred

_PAIRS_AT_ONCE = 256  # on a GPU; a pair holds 1 MB for each view


class CorrespondenceMatcher(NetworkMatcher):
    """Scores from 0, for no evidence, to about 0.5 for an image with itself. See `correspondence_score`.

    A point that resembles another place of its own image has no weight, which silences ribs, stripes and featureless
    skin. A point beside a deep line has little, since many people share those lines.

    Args:
        zooms: The views of the probe, as magnifications across and down. Tilting the hand or moving the fingers
            changes the crop by more than descriptors can bear. The first view is also the one that is enrolled.
        distinct: A point's weight rises from 0 to 1 as its nearest lookalike's distance, in bits, goes over this range.
        discount_lines: Whether points beside deep lines count for less.
    """

    discounts_poor_skin = True
    kernel = "correspondences-1"

    across: Tensor
    down: Tensor
    nearby: Tensor
    around: Tensor
    factors: Tensor

    def __init__(
        self,
        backbone: Backbone,
        zooms: Sequence[tuple[float, float]] = ((1, 1), (1.12, 1.4), (0.92, 0.75)),
        distinct: tuple[float, float] = (28, 52),
        discount_lines: bool = True,
    ) -> None:
        super().__init__(backbone)
        if not isinstance(backbone, Descriptors) or not zooms or distinct[0] >= distinct[1]:
            raise InputError("CorrespondenceMatcher needs a DescriptorNet backbone, a view, and a rising `distinct`.")
        self.views, self.distinct, self.discount_lines = len(zooms), distinct, discount_lines
        self.scoring = CorrespondenceScore()
        cells = torch.cartesian_prod(*2 * [torch.arange(CELLS * 1.0)]).flip(1)  # (x, y), row by row
        constants = {
            "across": torch.stack([_zooming(zoom, (SIZE - 1) / 2) for zoom, _ in zooms])[:, None],
            "down": torch.stack([_zooming(zoom, 0) for _, zoom in zooms])[:, None],  # the fingers stay in place
            "nearby": ((self.scoring.places.T[:, None] - cells).norm(dim=-1) < 3) * 2.0 * BITS,
            "around": blur_matrix(torch.tensor(6.0), SIZE)[STRIDE // 2 :: 2 * STRIDE].contiguous(),
        }
        for name, value in constants.items():
            self.register_buffer(name, value, persistent=False)
        # Saved with the weights, since another torch may draw other pairs.
        pairs = torch.rand(EMBEDDING, BITS, generator=torch.Generator().manual_seed(0)).topk(2).indices
        self.register_buffer("factors", pairs[:, 0] * BITS + pairs[:, 1])

    def encode(self, rois: Tensor) -> Tensor:
        """As `correspondence_layout.split_templates` reads it, after the embedding."""
        views = (self.down @ self.backbone.fit_input(rois)[:, None] @ self.across.mT).flatten(0, 1)
        bits = (self.backbone(views) > 0).to(views.dtype)
        signs = bits * 2 - 1
        lookalike = (BITS - (_points(signs) @ signs.flatten(1, 2).mT - self.nearby).amax(2)) / 2
        say = ((lookalike - self.distinct[0]) / (self.distinct[1] - self.distinct[0])).clamp(0, 1)
        worth = say * self._faintness(views, say) if self.discount_lines else say
        packed = bits.unflatten(3, (BYTES, 8)) @ bits.new_tensor([2**bit for bit in range(8)])
        first = [values.unflatten(0, (-1, self.views))[:, 0] for values in (signs, say, packed)]
        parts = [
            self._embed(first[0], first[1]),
            first[2].flatten(1),
            _points(packed).reshape(-1, self.views * POINTS * BYTES),
            (255 * torch.stack([say, worth], dim=1)).round().reshape(-1, self.views * 2 * POINTS),
        ]
        return torch.cat(parts, dim=1).to(torch.uint8)

    def embedding(self, templates: Tensor) -> Tensor:
        return F.normalize(templates[:, :EMBEDDING].float() - 128)

    def score(self, probes: Tensor, gallery: Tensor) -> Tensor:
        if torch.compiler.is_compiling():
            return self.scoring(probes, gallery)
        if eager_on_cpu(probes):
            return torch.from_numpy(correspondence_scores(probes.numpy(), gallery.numpy(), torch.get_num_threads()))
        rows = probes.split(max(1, _PAIRS_AT_ONCE // len(gallery)))
        blocks = [[self.scoring(row, part) for part in gallery.split(_PAIRS_AT_ONCE)] for row in rows]
        return torch.cat([torch.cat(strip, dim=1) for strip in blocks]).float()

    def correspondences(self, probe: Tensor, gallery: Tensor) -> Tensor:
        """The points of the best view whose nearest descriptors lie on the field, in patches that give evidence."""
        fit = self.scoring.fit(probe[None], gallery[None])
        view = fit.evidence[0, 0].mean((1, 2)).argmax()
        evidence, nearest, fitted = (values[0, 0, view] for values in (fit.evidence, fit.nearest, fit.fitted))
        worth = split_templates(probe[None])[2][0, view, 1]
        in_patch = F.interpolate(evidence[None, None], SIDE).flatten() > 0
        agreeing = ((nearest - fitted).norm(dim=0) < 1.5) & (worth > 0) & in_patch
        # A view's pixels, back where they were in the ROI.
        pixels, middles = torch.arange(SIZE).to(self.across), (self.scoring.places * STRIDE + STRIDE // 2).long()
        places = torch.stack(
            [zoom[view, 0][middle] @ pixels for zoom, middle in zip((self.across, self.down), middles)]
        )
        return torch.stack([places.T / SIZE, (nearest.T + 0.5) / CELLS], dim=1)[agreeing]

    def _faintness(self, views: Tensor, weights: Tensor) -> Tensor:
        """1 for points of usual contrast or less, and near 0 beside a deep line or a shadow's edge."""
        light = (views + 0.02).log()
        energy = (self.around @ (light - blurred(light, 3)).square() @ self.around.T + 1e-8).log().flatten(1)
        usual = (weights * energy).sum(1, keepdim=True) / (weights.sum(1, keepdim=True) + 1e-3)
        return (1.2 * (usual - energy).exp()).clamp(max=1).square()

    def _embed(self, signs: Tensor, weights: Tensor) -> Tensor:
        """How often pairs of bits agree, anywhere in the ROI. That survives any shift, and needs no training."""
        points = _points(signs)
        moments = ((points * weights[..., None]).mT @ points).flatten(1)[:, self.factors]
        return (moments / moments.abs().amax(1, keepdim=True).clamp(min=1) * 127).round() + 128


def _points(cells: Tensor) -> Tensor:
    return cells[:, ::2, ::2].flatten(1, 2)


def _zooming(zoom: float, anchor: float) -> Tensor:
    """The matrix that magnifies one axis about the pixel `anchor`, and repeats the edge where it runs out."""
    steps = torch.arange(SIZE)
    return (1 - ((anchor + (steps[:, None] - anchor) / zoom).clamp(0, SIZE - 1) - steps).abs()).relu()
