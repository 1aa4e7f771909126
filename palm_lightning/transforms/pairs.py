"""Two views of one ROI, with the true place of each pixel of the first in the second."""

import math
from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from palm_lightning.data.synthetic.skin import creased_skin
from palm_lightning.geometry import apply, invert, unit_grid
from palm_lightning.transforms.camera import smooth_field
from palm_lightning.transforms.draws import Draws
from palm_lightning.transforms.lighting import photographed

VIEW = 96  # pixels a side, at about the scale of an ROI of 128
_SHOWN = 0.75  # so a view shows this share of the ROI's side
_SKINS = 1500


def with_generated_skin(rois: Tensor, draws: Draws, share: float) -> Tensor:
    """N×1×128×128 ROIs, of which this share is replaced."""
    skins = _skins(rois.device)[draws.uniform(0, _SKINS - 0.01).long()] / 255
    return torch.where(draws.chance(share, 1, 1, 1), skins, rois)


def warped_pairs(rois: Tensor, draws: Draws) -> tuple[Tensor, Tensor]:
    """The N first and then the N second views, in different poses and light, and N×2×96×96 targets.

    A target is the (x, y), from −1 to 1, at which a pixel of the first view lies in the second.
    """
    # Both views turn and flip together, since some sets' ROIs lie on their side.
    shared = _turning(draws.uniform(0, 4).floor() * (math.pi / 2)) * draws.uniform(-0.25, 0.1, 1, 1).exp()
    shared = shared * F.pad(draws.chance(0.5, 1, 1) * 2.0 - 1, (0, 1), value=1)
    centre = draws.around(1 - _SHOWN, 2, 1)
    first, second = (_pose(shared, centre, draws) for _ in range(2))

    pixels = unit_grid(VIEW, rois.device)
    bent = apply(first, pixels) + smooth_field(draws.around(0.05, 2, 4, 4), VIEW).flatten(2).mT
    views = [
        F.grid_sample(rois, places.unflatten(1, (VIEW, VIEW)), padding_mode="reflection", align_corners=False)
        for places in (bent, apply(second, pixels))
    ]
    targets = apply(invert(second), bent).mT.unflatten(2, (VIEW, VIEW))
    return torch.cat([photographed(view, draws) for view in views]), targets


def _pose(shared: Tensor, centre: Tensor, draws: Draws) -> Tensor:
    """N×2×3, from a view onto its source."""
    shear, stretch = draws.around(0.25), draws.around(0.18).exp()
    strain = torch.stack([torch.ones_like(shear), shear, torch.zeros_like(shear), stretch], 1).view(-1, 2, 2)
    linear = shared @ _turning(draws.around(0.16)) @ strain * draws.around(0.11, 1, 1).exp()
    return torch.cat([linear, draws.around(0.3, 2, 1)], 2) * _SHOWN + F.pad(centre, (2, 0))


def _turning(angles: Tensor) -> Tensor:
    return torch.stack([angles.cos(), -angles.sin(), angles.sin(), angles.cos()], 1).view(-1, 2, 2)


@cache
def _skins(device: torch.device) -> Tensor:
    """Made at the first step, since opening a checkpoint doesn't need them."""
    random = np.random.default_rng(0)
    return torch.from_numpy(np.stack([creased_skin(random) for _ in range(_SKINS)]))[:, None].to(device)
