"""Our matcher: find how the skin moved between two photos, then count the detail that fits there and nowhere near."""

import math
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from palm_lightning.errors import InputError
from palm_lightning.geometry import apply, unit_grid
from palm_lightning.matchers.correspondence_kernel import correspondence_scores
from palm_lightning.matchers.correspondence_layout import (
    BITS,
    BYTES,
    CELLS,
    EMBEDDING,
    KERNEL,
    POINTS,
    REGIONS,
    SIDE,
    split_templates,
)
from palm_lightning.matchers.correspondence_score import CorrespondenceScore
from palm_lightning.matchers.network import NetworkMatcher
from palm_lightning.matchers.patterns import PatternFilter
from palm_lightning.matchers.point_weights import PointWeights, points_of
from palm_lightning.networks import Backbone, Descriptors
from palm_lightning.networks.descriptors import SIZE, STRIDE
from palm_lightning.networks.layers import eager_on_cpu
from palm_lightning.transforms.camera import blur_matrix, blurred

VIEWS = ((1, 1, 0), (1.12, 1.4, 0), (0.92, 0.75, 0), (1, 1, 20), (1, 1, -20))
_PAIRS_AT_ONCE = 256  # on a GPU; a pair holds 1 MB for each view


class CorrespondenceMatcher(NetworkMatcher):
    """Scores from 0, for no evidence, to about 0.8 for an image with itself. `correspondence_score` has the steps.

    Args:
        views: How the probe is looked at, each as its magnification across, that downwards, and a turn in degrees.
            Tilting the hand or misplacing the frame changes the crop by more than descriptors can bear. The first
            view is also the one that is enrolled.
        weights: Arguments of `PointWeights`, which discounts lines and repeated patterns.
        pattern_peak: The `peak` of the `PatternFilter` that takes stripes off an ROI. None leaves them on.
    """

    discounts_poor_skin = True
    kernel = KERNEL

    grids: Tensor
    regions: Tensor
    packing: Tensor

    def __init__(
        self,
        backbone: Backbone,
        views: Sequence[tuple[float, float, float]] = VIEWS,
        weights: dict[str, float] | None = None,
        pattern_peak: float | None = 5,
    ) -> None:
        super().__init__(backbone)
        if not isinstance(backbone, Descriptors) or not views:
            raise InputError("CorrespondenceMatcher needs a DescriptorNet backbone, and at least one view.")
        self.views, self.weighing = len(views), PointWeights(**weights or {})
        self.without_patterns = PatternFilter(SIZE, pattern_peak) if pattern_peak else nn.Identity()
        self.scoring = CorrespondenceScore()
        regions = blur_matrix(torch.tensor(3.5), CELLS)[CELLS // REGIONS // 2 :: CELLS // REGIONS].contiguous()
        self.register_buffer("regions", torch.kron(regions, regions)[:, None], persistent=False)
        self.register_buffer("packing", torch.kron(torch.eye(BYTES), 2 ** torch.arange(8)[:, None]), persistent=False)
        self.register_buffer("grids", torch.stack([_grid(*view) for view in views]), persistent=False)

    def settle(self, rois: Callable[[], Tensor]) -> None:
        images = self.without_patterns(self.backbone.fit_input(rois()))
        self.weighing.take_as_usual(self.backbone(images).sign())

    def encode(self, rois: Tensor) -> Tensor:
        """As `correspondence_layout.split_templates` reads it, after the embedding."""
        images = self.backbone.fit_input(rois)
        if eager_on_cpu(images):  # a few at a time, whose descriptors stay in cache
            return torch.cat([self._encode(few) for few in images.split(2)])
        return self._encode(images)

    def _encode(self, images: Tensor) -> Tensor:
        images = self.without_patterns(images)
        grids = self.grids.flatten(0, 1).expand(images.shape[0], -1, -1, -1)  # the views, one below the other
        views = F.grid_sample(images, grids, padding_mode="border", align_corners=False).reshape(-1, 1, SIZE, SIZE)
        descriptors = self.backbone(views)
        enrolled = descriptors.reshape(-1, self.views, CELLS, CELLS, BITS)[:, 0]
        parts = [
            self._embed(enrolled),
            self._packed(enrolled).reshape(-1, CELLS**2 * BYTES),
            self._packed(points_of(descriptors)).reshape(-1, self.views * POINTS * BYTES),
            self.weighing(views, descriptors.sign()).reshape(-1, self.views * 2 * POINTS),
        ]
        return torch.cat(parts, dim=1).to(torch.uint8)

    def _packed(self, descriptors: Tensor) -> Tensor:
        """Their signs as bytes. It is one product of two matrices, since runtimes are slow at many small ones."""
        return (descriptors > 0).to(descriptors.dtype).reshape(-1, BITS) @ self.packing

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
        worth = split_templates(probe[None])[2][0, view, 0]
        in_patch = F.interpolate(evidence[None, None], SIDE).flatten() > 0
        agreeing = ((nearest - fitted).norm(dim=0) < 1.5) & (worth > 0) & in_patch
        places = self.grids[view, STRIDE // 2 :: 2 * STRIDE, STRIDE // 2 :: 2 * STRIDE].flatten(0, 1)  # in the ROI
        return torch.stack([(places + 1) / 2, (nearest.T + 0.5) / CELLS], dim=1)[agreeing]

    def _embed(self, descriptors: Tensor) -> Tensor:
        """How pairs of a descriptor's values vary together in each of 16 regions. It needs no training.

        Only what changes from cell to cell counts, since strangers share the rest. Products average over a region
        without cancelling, as the values themselves would.
        """
        planes = descriptors.clamp(-2, 2).permute(0, 3, 1, 2)
        cells = F.normalize(planes - blurred(planes, 1)).flatten(2).mT
        moments = torch.cat([region @ (cells * cells.roll(1 + n, 2)) for n, region in enumerate(self.regions)], 2)[:, 0]
        return (moments / moments.abs().amax(1, keepdim=True).clamp(min=1e-9) * 127).round() + 128


def _grid(across: float, down: float, degrees: float) -> Tensor:
    """Where each pixel of a view lies in the ROI. A stretch keeps the fingers' side in place, as a tilt does."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    transform = torch.tensor([[cos / across, -sin / down, 0], [sin / across, cos / down, 1 / down - 1]])
    return apply(transform, unit_grid(SIZE, transform.device)).view(SIZE, SIZE, 2)
