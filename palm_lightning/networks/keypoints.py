"""A small network that finds each hand's three finger gaps."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from palm_lightning.geometry import frame_of, unit_length
from palm_lightning.landmarks import Hands, Labels
from palm_lightning.networks.base import DetectorNetwork
from palm_lightning.networks.layers import TimmTrunk, conv_bn, dry_run, full_width

STRIDE = 8
FAR, _NEAR = 32.0, 8.0  # pixels per unit of the two kinds of offset


class KeypointNet(DetectorNetwork):
    """Each cell of a stride-8 map answers two questions.

    Is a hand's middle gap here, and where are that hand's three gaps? This groups and orders them.
    Is any gap near, and exactly where? These votes then place each gap to a fraction of a pixel.

    Args:
        name: The timm model.
        pretrained: Start from its ImageNet weights.
        size: The input's side, a multiple of 32.
        width: The channels of the feature pyramid.
        second_looks: How often a hand is looked at again, upright and close up.
        threshold: The confidence below which a scan fails.
    """

    tunable = True

    def __init__(
        self,
        name: str = "mobilenetv4_conv_small",
        pretrained: bool = True,
        size: int = 192,
        width: int = 48,
        second_looks: int = 1,
        threshold: float = 0.6,
    ) -> None:
        super().__init__(size)
        self.pretrained, self.second_looks, self.threshold = pretrained, second_looks, threshold
        self.trunk = TimmTrunk(name, 3, size, stride=32, maps=3)
        self.stage_widths = [features.shape[1] for features in dry_run(self.trunk, 3, size)]
        self.laterals = nn.ModuleList(nn.Sequential(*conv_bn(inputs, width)) for inputs in self.stage_widths)
        self.blends = nn.ModuleList(nn.Sequential(*conv_bn(width, width, 3), nn.ReLU()) for _ in range(2))
        self.head = nn.Conv2d(width, 10, 3, padding=1)
        assert self.head.bias is not None
        nn.init.normal_(self.head.weight, std=0.01)
        nn.init.constant_(self.head.bias[:2], -4)  # most cells hold nothing

    def load_pretrained(self) -> None:
        if self.pretrained:
            self.trunk.load_pretrained()

    def blended(self, stages: list[Tensor]) -> Tensor:
        """The trunk's three maps as one of stride 8."""
        maps = [lateral(features) for lateral, features in zip(self.laterals, stages)]
        features = maps.pop()
        for blend in self.blends:
            features = blend(maps.pop() + F.interpolate(features, scale_factor=2))
        return features

    def forward(self, images: Tensor) -> list[Tensor]:
        features = self.blended(self.trunk((images - 0.45) / 0.25))
        # The offsets need more than bfloat16's three digits.
        with torch.autocast(images.device.type, enabled=False):
            return [self.head(full_width(features))]

    def _cells(self, outputs: list[Tensor]) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
        """Cell centres, hand and gap logits, each cell's three gaps, and its vote for the nearest gap."""
        centres = cell_centres(outputs[0])
        cells = outputs[0].flatten(2).transpose(1, 2)
        gaps = centres[:, None] + FAR * cells[..., 2:8].unflatten(-1, (3, 2))
        return centres, cells[..., 0], cells[..., 1], gaps, centres + _NEAR * cells[..., 8:]

    def loss(self, outputs: list[Tensor], labels: Labels) -> Tensor:
        centres, hand_logits, gap_logits, found, votes = self._cells(outputs)
        present, gaps = labels.gaps[:, :1, 0].isfinite(), labels.gaps.nan_to_num()
        unit = unit_length(frame_of(gaps))[:, None].clamp(min=STRIDE)
        distances = (centres[:, None] - gaps[:, None]).norm(dim=-1)
        nearest, which = distances.min(-1)
        on_hand = plateau(distances[..., 1], (0.35 * unit).clamp(min=STRIDE)) * present
        on_gap = plateau(nearest, (0.25 * unit).clamp(min=0.8 * STRIDE)) * present

        hand_error = (found - gaps[:, None]).abs().sum(-1).mean(-1) / unit
        vote_error = (votes - gaps.gather(1, which[..., None].expand(-1, -1, 2))).abs().sum(-1) / unit
        return (
            focal(hand_logits, on_hand)
            + focal(gap_logits, on_gap)
            + 2 * weighted_mean(hand_error, on_hand)
            + 6 * weighted_mean(vote_error, on_gap)
        )

    def hands(self, outputs: list[Tensor], count: int) -> Hands:
        _, hand_logits, _, found, _ = self._cells(outputs)
        grid = outputs[0][:, :1]
        is_peak = (grid == F.max_pool2d(grid, 5, 1, 2)).flatten(1)
        confidences, peaks = (hand_logits.sigmoid() * is_peak).topk(count)
        gaps, seen = self.voted(outputs, found.gather(1, peaks[..., None, None].expand(-1, -1, 3, 2)))
        return Hands(gaps, torch.minimum(confidences, seen.amin(-1)))  # a hand is only as sure as its least sure gap

    def voted(self, outputs: list[Tensor], gaps: Tensor) -> tuple[Tensor, Tensor]:
        """N×K×3×2 gaps, each moved to the centre of the votes around it, and how sure those votes are."""
        _, _, gap_logits, _, votes = self._cells(outputs)
        unit = unit_length(frame_of(gaps)).clamp(min=1)[..., None, None]
        for reach in (0.25, 0.12):
            apart = (votes[:, None, None] - gaps[..., None, :]).square().sum(-1) / (reach * unit) ** 2
            weights = (-2 * F.softplus(-gap_logits)[:, None, None] - apart / 2).softmax(-1)
            gaps = (weights[..., None] * votes[:, None, None]).sum(-2)
        return gaps, (gap_logits.sigmoid()[:, None, None] * (apart < 4)).amax(-1)


def cell_centres(output: Tensor) -> Tensor:
    steps = (torch.arange(output.shape[-1], device=output.device) + 0.5) * STRIDE - 0.5
    return torch.stack(torch.meshgrid(steps, steps, indexing="xy"), dim=-1).flatten(0, 1)


def plateau(distance: Tensor, radius: Tensor) -> Tensor:
    """1 near a point and 0 beyond 1.5 radii, so that the best cell aims at full confidence."""
    return (2 - distance / (0.75 * radius)).clamp(0, 1)


def focal(logits: Tensor, targets: Tensor) -> Tensor:
    errors = F.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    return (errors * (logits.sigmoid() - targets).square()).sum() / targets.sum().clamp(min=1)


def weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).sum() / weights.sum().clamp(min=1)
