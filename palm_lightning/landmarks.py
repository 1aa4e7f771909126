"""The eleven points around a palm, and the frame that they give.

Stored landmarks run from the thumb's side to the little finger's. A network sees mirrored hands too, so it gives them
*in order*: from A's side to B's, as gaps are. The list is symmetric, so one order is the other or its reverse.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from palm_lightning.geometry import depth, frame_of, unit_length

NAMES = (
    "wrist_thumb_side",
    "index_edge",
    "index_base",
    "index_middle_gap",
    "middle_base",
    "middle_ring_gap",
    "ring_base",
    "ring_little_gap",
    "little_base",
    "little_edge",
    "wrist_little_side",
)
GAPS = slice(3, 8, 2)
#: What a photo can show of a hand. Only an open palm can be scanned.
POSES = ("open", "back", "closed")
#: A usual left palm that faces the camera, in L from the middle of AB.
USUAL = (
    (-0.4, 4.5),
    (-1.78, 1.25),
    (-1.35, 0.3),
    (-0.98, 0.13),
    (-0.52, -0.02),
    (-0.02, -0.13),
    (0.48, 0.0),
    (1.02, 0.13),
    (1.38, 0.4),
    (2.08, 1.45),
    (2.05, 4.25),
)
_BUILD = 0.08  # palms are up to about this much longer or broader than is usual, with no tilt at all
SURELY = 1.0  # the logit for a back or a fist. Refusing a palm costs an owner, while a back merely fails to match


class Labels(NamedTuple):
    """What is known of the hand in each of N images. Unknown points are NaN."""

    gaps: Tensor  # N×3×2, and NaN unless the image shows an open palm
    landmarks: Tensor  # N×11×2, as stored
    pose: Tensor  # positions in `POSES`


class Hands(NamedTuple):
    """What a network finds. Each tensor begins with the same axes, such as images × hands."""

    points: Tensor  # 11×2 landmarks in order, or from a network that knows no more, 3×2 gaps
    confidence: Tensor
    traits: Tensor | None = None  # the logits of the back of a hand, of a fist, and of the thumb on A's side
    gaps_seen: Tensor | None = None  # how sure the network is of the gaps, apart from the hand

    @property
    def gaps(self) -> Tensor:
        return self.points if self.traits is None else self.points[..., GAPS, :]

    @property
    def frame(self) -> Tensor:
        return frame_of(self.points) if self.traits is None else steady_frame(self.points, self.traits[..., 2] > 0)

    def moved_from(self, earlier: "Hands") -> Tensor:
        """The longest way that a gap has come, in the earlier L."""
        return (self.gaps - earlier.gaps).norm(dim=-1).amax(-1) / unit_length(frame_of(earlier.gaps)).clamp(min=1e-3)

    @property
    def pose(self) -> Tensor:
        """Positions in `POSES`."""
        if self.traits is None:
            return torch.zeros_like(self.confidence, dtype=torch.int32)
        back, closed = (self.traits[..., :2] > SURELY).int().unbind(-1)
        return torch.maximum(back, 2 * closed)


def in_order(landmarks: Tensor, thumb_first: Tensor) -> Tensor:
    """Reverses …×11×2 landmarks where the thumb is on B's side, which also turns ordered ones back."""
    return torch.where(thumb_first[..., None, None], landmarks, landmarks.flip(-2))


def thumb_is_first(landmarks: Tensor, gaps: Tensor) -> Tensor:
    """Whether stored landmarks are in order already. Where `gaps` are NaN, as on a fist, the wrist tells."""
    own = landmarks[..., GAPS, :]
    by_wrist = depth(frame_of(own), landmarks[..., 0, :] / 2 + landmarks[..., -1, :] / 2) > 0
    by_gaps = ((own[..., 2, :] - own[..., 0, :]) * (gaps[..., 2, :] - gaps[..., 0, :])).sum(-1)
    return torch.where(by_gaps.isnan(), by_wrist, by_gaps > 0)


def steady_frame(ordered: Tensor, thumb_first: Tensor) -> Tensor:
    """The frame of the gaps, less what a tilt did to its length and its direction.

    A tilt squeezes the palm along one axis. In complex numbers, the landmarks are then a·z + b·z̄ of the usual ones z,
    and AB is a + b. The frame is `a` alone, so its ROI shares the squeeze evenly between both of its axes.
    """
    frame, usual = frame_of(ordered[..., GAPS, :]), ordered.new_tensor(USUAL)
    usual = torch.where(thumb_first[..., None, None], usual, usual.flip(0) * usual.new_tensor([-1, 1]))
    x, y = (usual - usual.mean(-2, keepdim=True)).split(1, -1)
    xx, yy, xy, by_x, by_y = (products.sum(-2) for products in (x * x, y * y, x * y, ordered * x, ordered * y))
    across, down = by_x * yy - by_y * xy, by_y * xx - by_x * xy  # of the least-squares affine map, up to one factor
    turned = torch.stack([down[..., 1], -down[..., 0]], -1)
    squeeze = _quotient(across - turned, across + turned)
    # What a person's build could explain is left alone, so a palm that faces the camera keeps the frame of its gaps.
    size = squeeze.square().sum(-1, keepdim=True)
    squeeze = squeeze * size**2 / (size**2 + _BUILD**4) * (0.3 / size.sqrt().clamp(min=0.3))
    half = _quotient(frame[..., 1, :] - frame[..., 0, :], squeeze + squeeze.new_tensor([1, 0])) / 2
    return frame.mean(-2, keepdim=True) + torch.stack([-half, half], -2)


def _quotient(top: Tensor, bottom: Tensor) -> Tensor:
    """Of (x, y) pairs as complex numbers, which ONNX doesn't have."""
    (a, b), (c, d) = top.unbind(-1), bottom.unbind(-1)
    return torch.stack([a * c + b * d, b * c - a * d], -1) / (c * c + d * d).clamp(min=1e-6)[..., None]
