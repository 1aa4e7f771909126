"""Two views of one ROI, with the true place of each point of the first in the second."""

import math
from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from palm_lightning.data.synthetic.skin import creased_skin
from palm_lightning.geometry import apply, invert, unit_grid
from palm_lightning.transforms.camera import blur_matrix
from palm_lightning.transforms.draws import Draws

SIZE, VIEW, STRIDE = 128, 96, 4  # pixels of an ROI, of a view, and of a cell
_NOISE = 512


class WarpedPairs(nn.Module):
    """Two views of each ROI, or of generated skin in its place, in different poses and light.

    Keep the noise and the blotches weak. With more, the network trusts only deep lines, which strangers share.

    Args:
        generated: The share of ROIs that generated skin replaces.
        skins: How many pieces of skin are generated.
    """

    skins: Tensor
    noise: Tensor
    grid: Tensor

    def __init__(self, generated: float = 0.6, skins: int = 1500) -> None:
        super().__init__()
        self.generated, random = generated, np.random.default_rng(0)
        self.register_buffer("skins", torch.tensor(_skins(skins))[:, None], persistent=False)
        self.register_buffer(
            "noise", torch.from_numpy(random.standard_normal((_NOISE, _NOISE), np.float32)), persistent=False
        )
        self.register_buffer("grid", unit_grid(VIEW, torch.device("cpu")), persistent=False)

    def forward(self, rois: Tensor, draws: Draws) -> tuple[Tensor, Tensor]:
        """From N×1×128×128 ROIs, the N first and then the N second views, and N×144×2 targets.

        A target says where a probe point of the first view lies in the second, from −1 to 1.
        """
        skins = self.skins[draws.uniform(0, len(self.skins) - 0.01).long()] / 255
        sources = torch.where(draws.chance(self.generated, 1, 1, 1), skins, rois)
        # Both views turn and flip together, since some sets' ROIs lie on their side.
        shared = _turning(draws.uniform(0, 4).floor() * (math.pi / 2)) * draws.uniform(-0.25, 0.1, 1, 1).exp()
        shared = shared * F.pad(draws.chance(0.5, 1, 1) * 2.0 - 1, (0, 1), value=1)
        centre = draws.around(1 - VIEW / SIZE, 2, 1)
        first, second = (_pose(shared, centre, draws) for _ in range(2))

        bent = apply(first, self.grid).unflatten(1, (VIEW, VIEW)).movedim(3, 1) + _smooth(draws.around(0.05, 2, 4, 4))
        targets = apply(invert(second), F.avg_pool2d(bent, STRIDE, 2 * STRIDE).flatten(2).mT)
        grids = bent.movedim(1, 3), apply(second, self.grid).unflatten(1, (VIEW, VIEW))
        views = [F.grid_sample(sources, grid, padding_mode="reflection", align_corners=False) for grid in grids]
        return torch.cat([self._photographed(view, draws) for view in views]), targets

    def _photographed(self, images: Tensor, draws: Draws) -> Tensor:
        def uniform(low: float, high: float, count: int = 1) -> Tensor:
            return draws.uniform(low, high, count, 1, 1)

        def axes(count: int = 1) -> tuple[Tensor, Tensor]:
            turn, (x, y) = uniform(0, 2 * math.pi, count), self.grid.T.reshape(2, VIEW, VIEW) * (VIEW / SIZE)
            return x * turn.cos() + y * turn.sin(), y * turn.cos() - x * turn.sin()

        light = (images + 0.02).log()
        contrast = (uniform(-0.7, 0.3) + _smooth(draws.around(0.4, 1, 4, 4))).exp()
        light = (light - light.mean((2, 3), keepdim=True)) * contrast + _smooth(draws.around(0.2, 1, 5, 5))

        grain = (draws.uniform(0.2, 1.4, 1) + draws.around(0.4, 2)).exp()
        blotches = _blurred(self._noise(draws), grain) * (3.5 * grain.prod(1).sqrt())[:, None, None, None]
        light = light + blotches * uniform(0, 0.015)

        wobble = _smooth(draws.around(1, 1, 3, 3))
        shadow = torch.sigmoid((axes()[0] + wobble * uniform(0, 0.2) - uniform(-0.8, 0.8)) * uniform(2.5, 4.5).exp())
        light = light - shadow * uniform(0, 1.2) * draws.chance(0.3, 1, 1, 1)

        # Deep lines that only this view has, so that deep lines alone prove nothing.
        along, across = axes(3)
        along = (along - uniform(-0.5, 0.5, 3)).square()
        across = across - uniform(-0.6, 0.6, 3) + uniform(-0.6, 0.6, 3) * along
        away = (1 + (across / uniform(0.008, 0.03, 3)).square() + (along / uniform(0.3, 1, 3) ** 2).square()).rsqrt()
        depth = 0.45 * uniform(0.3, 1, 3) * uniform(0.2, 1) * draws.chance(0.6, 3, 1, 1)
        light = light - (depth * away**3).sum(1, keepdim=True)

        wave = torch.sin((axes()[0] + 0.1 * wobble * uniform(0, 1) ** 2) * uniform(2.5, 4.5).exp() + uniform(0, 6.3))
        stripes = torch.tanh(wave * uniform(1, 4) + uniform(-1, 1))
        light = light + stripes * uniform(-4.5, -1.8).exp() * draws.chance(0.25, 1, 1, 1)

        focus = 0.3 + 1.3 * draws.uniform(0, 1, 1) ** 3 * draws.around(0.4, 2).exp()
        images = _blurred(light.exp() * uniform(0.3, 0.7), focus)
        return (images + self._noise(draws) * (0.001 + 0.015 * uniform(0, 1) ** 3)).clamp(0, 1)

    def _noise(self, draws: Draws) -> Tensor:
        top, left = draws.uniform(0, _NOISE - VIEW, 2).long().unbind(1)
        return self.noise.unfold(0, VIEW, 1).unfold(1, VIEW, 1)[top, left, None]


def _pose(shared: Tensor, centre: Tensor, draws: Draws) -> Tensor:
    """N×2×3, from a view onto its source."""
    shear, stretch = draws.around(0.27), draws.around(0.2).exp()
    strain = torch.stack([torch.ones_like(shear), shear, torch.zeros_like(shear), stretch], 1).view(-1, 2, 2)
    linear = shared @ _turning(draws.around(0.17)) @ strain * draws.around(0.12, 1, 1).exp()
    return torch.cat([linear, draws.around(0.3, 2, 1)], 2) * (VIEW / SIZE) + F.pad(centre, (2, 0))


def _turning(angles: Tensor) -> Tensor:
    return torch.stack([angles.cos(), -angles.sin(), angles.sin(), angles.cos()], 1).view(-1, 2, 2)


def _smooth(knots: Tensor) -> Tensor:
    """N×C×K×K values, spread over a view. As matrix products, which is far faster than resizing each."""
    unit = torch.eye(knots.shape[-1], device=knots.device)[None, :, :, None]
    basis = F.interpolate(unit, (VIEW, 1), mode="bicubic", align_corners=True)[0, :, :, 0]
    return basis.T @ knots @ basis


def _blurred(images: Tensor, sigmas: Tensor) -> Tensor:
    down, across = blur_matrix(sigmas, VIEW).split(1, dim=1)
    return down @ images @ across.mT


@cache
def _skins(count: int) -> np.ndarray:
    random = np.random.default_rng(0)
    return np.stack([creased_skin(random) for _ in range(count)])
