"""Our detector: it finds a hand by its palm, so that hidden or missing fingers don't lose it."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from palm_lightning.geometry import Roi, frame_of, towards_palm, unit_length
from palm_lightning.landmarks import GAPS, NAMES, POSES, SURELY, Hands, Labels, in_order, thumb_is_first
from palm_lightning.networks.keypoints import FAR, STRIDE, KeypointNet, cell_centres, focal, plateau, weighted_mean
from palm_lightning.networks.layers import conv_bn, full_width

_CENTRE = 1.5  # how far the point that stands for a hand lies from AB, in L
_TRAITS = 3  # as in `Hands`


class PalmNet(KeypointNet):
    """`KeypointNet` with a second head, whose cells answer for the palm whose centre they lie on.

    Each gives all eleven landmarks, the thumb's side, and whether it sees the back of a hand or a fist. The gaps that
    are in view then move to `KeypointNet`'s votes. It also learns from photos that label the gaps alone.

    Args:
        name: The timm model.
        pretrained: Start from its ImageNet weights.
        size: The input's side, a multiple of 32.
        width: The channels of the feature pyramid.
        second_looks: How often a hand is looked at again, upright and close up.
        threshold: The confidence below which a scan fails.
    """

    close_up = Roi(offset=1.2, side=5.4)
    closer_sizes = (-64, 32)  # the last gives the precision, and the one before only frames it
    closer_oversample = 1  # which saves the time that the third look takes

    def __init__(
        self,
        name: str = "mobilenetv4_conv_small",
        pretrained: bool = True,
        size: int = 160,
        width: int = 48,
        second_looks: int = 2,
        threshold: float = 0.7,
    ) -> None:
        super().__init__(name, pretrained, size, width, second_looks, threshold)
        self.palm_neck = nn.Sequential(*conv_bn(width, 2 * width, 3), nn.ReLU())
        # Traits show all over a hand, so they are read where the trunk sees the whole of it.
        self.palm_traits = nn.Sequential(
            *conv_bn(self.stage_widths[-1], width), nn.ReLU(), nn.Conv2d(width, 1 + _TRAITS, 3, padding=1)
        )
        self.palm_head = nn.Conv2d(2 * width, 1 + _TRAITS + 2 * len(NAMES), 1)
        assert self.palm_head.bias is not None
        nn.init.normal_(self.palm_head.weight, std=0.01)
        nn.init.constant_(self.palm_head.bias[:1], -4)  # most cells hold nothing

    def forward(self, images: Tensor) -> list[Tensor]:
        with torch.autocast(images.device.type, enabled=False):
            light = (images + 0.01).sqrt()
            light = 3 * (light / light.mean((1, 2, 3), keepdim=True) - 1)  # so a dim photo looks like a bright one
        stages = self.trunk(light)
        features = self.blended(stages)
        palms, traits = self.palm_neck(features), self.palm_traits(stages[-1])
        with torch.autocast(images.device.type, enabled=False):
            traits = F.interpolate(full_width(traits), scale_factor=4, mode="bilinear")
            palms = self.palm_head(full_width(palms)) + F.pad(traits, (0, 0, 0, 0, 0, 2 * len(NAMES)))
            return [self.head(full_width(features)), palms]

    def loss(self, outputs: list[Tensor], labels: Labels) -> Tensor:
        centres, (logits, traits, found) = cell_centres(outputs[1]), _palms(outputs[1])
        thumb_first = thumb_is_first(labels.landmarks, labels.gaps)
        true = in_order(labels.landmarks, thumb_first)
        true[:, GAPS] = torch.where(labels.gaps.isnan(), true[:, GAPS], labels.gaps)
        known, frames = true[..., 0].isfinite(), frame_of(true[:, GAPS].nan_to_num())
        unit = unit_length(frames)[:, None].clamp(min=STRIDE)
        on_palm = plateau((centres - _centre(frames)[:, None]).norm(dim=-1), (0.6 * unit).clamp(min=STRIDE))
        on_palm = on_palm * known[:, GAPS].all(1, keepdim=True)

        errors = ((found - true.nan_to_num()[:, None]).abs().sum(-1) * known[:, None]).mean(-1) / unit
        back, closed = (labels.pose == POSES.index(pose) for pose in ("back", "closed"))
        targets = torch.stack([back, closed, thumb_first], 1)[:, None].expand_as(traits).to(traits.dtype)
        labelled = torch.stack([~closed, torch.ones_like(closed), labels.landmarks[..., 0].isfinite().any(1)], 1)
        mistakes = (F.binary_cross_entropy_with_logits(traits, targets, reduction="none") * labelled[:, None]).sum(-1)
        mistakes = mistakes * (unit / STRIDE - 0.8).clamp(max=1)  # a tiny hand doesn't show its traits
        # Each hand counts alike, however many cells it covers.
        shares = on_palm / on_palm.sum(1, keepdim=True).clamp(min=1)
        gaps = torch.where(closed[:, None, None], torch.nan, true[:, GAPS])
        return (
            super().loss(outputs, labels._replace(gaps=gaps))
            + 2 * focal(logits, on_palm)
            + weighted_mean(5 * errors + 2 * mistakes, shares)
        )

    def hands(self, outputs: list[Tensor], count: int) -> Hands:
        logits, traits, found = _palms(outputs[1])
        grid = outputs[1][:, :1]
        confidences, peaks = (logits.sigmoid() * (grid == F.max_pool2d(grid, 5, 1, 2)).flatten(1)).topk(count)
        # The cells around a peak are averaged, as far as they are sure and agree with it.
        points = found.gather(1, peaks[..., None, None].expand(-1, -1, len(NAMES), 2))
        unit = unit_length(frame_of(points[:, :, GAPS])).clamp(min=1)
        apart = (found[:, None] - points[:, :, None]).square().sum(-1).mean(-1) / (0.4 * unit[..., None]) ** 2
        shares = (-3 * F.softplus(-logits)[:, None] - apart / 2).softmax(-1)
        points = (shares[..., None, None] * found[:, None]).sum(2)

        expected = points[:, :, GAPS]
        voted, seen = self.voted(outputs, expected)
        moves = (voted - expected) * (4 * seen[..., None] - 0.4).clamp(0, 1)
        points = points + (points.new_tensor(_FOLLOWING)[..., None] * moves[:, :, None]).sum(-2)
        return Hands(points, confidences, shares @ traits, seen.mean(-1))

    def confirmed(self, looks: list[Hands]) -> Hands:
        """By a geometric mean: a look-alike may convince one look, but seldom stays put and convinces them all."""
        first, *closer = looks
        factors = [look.confidence for look in looks] + [_gaps_seen_or_hidden(look) for look in closer]
        confidence = (math.prod(factors) / (1 + closer[0].moved_from(first) ** 2 / 4)) ** (1 / len(factors))
        traits = torch.stack([look.traits for look in closer if look.traits is not None]).mean(0)
        return looks[-1]._replace(confidence=confidence, traits=traits)


# How far each landmark follows the move of each gap.
_FOLLOWING = [[max(0.0, 1 - abs(point - gap) / 2) for gap in range(len(NAMES))[GAPS]] for point in range(len(NAMES))]


def _gaps_seen_or_hidden(look: Hands) -> Tensor:
    """A fist shows no gaps, and is a hand all the same."""
    assert look.traits is not None and look.gaps_seen is not None
    return torch.maximum(look.gaps_seen, 0.8 * (look.traits[..., 1] - SURELY).sigmoid())


def _palms(output: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each cell's logit for lying on a palm's centre, its traits, and its landmarks."""
    cells = output.flatten(2).transpose(1, 2)
    offsets = FAR * cells[..., 1 + _TRAITS :].unflatten(-1, (len(NAMES), 2))
    return cells[..., 0], cells[..., 1 : 1 + _TRAITS], cell_centres(output)[:, None] + offsets


def _centre(frames: Tensor) -> Tensor:
    return frames.mean(-2) + _CENTRE * towards_palm(frames[..., 1, :] - frames[..., 0, :])
