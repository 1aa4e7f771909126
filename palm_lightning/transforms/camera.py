"""What a hand-held camera and an imperfect locator do to a palm."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from palm_lightning.transforms.crops import resize
from palm_lightning.transforms.draws import Augmentation, Draws


def smooth_field(knots: Tensor, size: int) -> Tensor:
    """N×C×K×K values spread smoothly over a square. Two small products beat bicubic resizing."""
    count = knots.shape[-1]
    places = torch.linspace(0, count - 1, size, device=knots.device)
    distance = (places[:, None] - torch.arange(count, device=knots.device)).abs().clamp(max=1)
    weights = 0.5 + 0.5 * (math.pi * distance).cos()
    return weights @ knots @ weights.T


class Bend(Augmentation):
    """Crop error, tilt and flexing, in one resampling. Each reaches as far as its value either way.

    Args:
        size: The side of the result.
        degrees: Rotation.
        zoom: Relative change of scale.
        shift: Movement, as a share of the side.
        stretch: Unequal scaling and shear.
        flex: Local movement, as a share of the side.
    """

    moves_pixels = ignores_colour = True

    def __init__(
        self,
        size: int = 128,
        degrees: float = 5.0,
        zoom: float = 0.06,
        shift: float = 0.04,
        stretch: float = 0.025,
        flex: float = 0.01,
    ) -> None:
        super().__init__()
        self.size, self.degrees, self.zoom = size, degrees, zoom
        self.shift, self.stretch, self.flex = shift, stretch, flex

    def forward(self, images: Tensor, draws: Draws) -> Tensor:
        turn, zoom = draws.around(math.radians(self.degrees)), 1 + draws.around(self.zoom)
        linear = torch.stack([turn.cos(), -turn.sin(), turn.sin(), turn.cos()], 1) * zoom[:, None]
        linear = linear.view(-1, 2, 2, 1, 1) + draws.around(self.stretch, 2, 2, 1, 1)
        steps = (torch.arange(self.size, device=images.device) + 0.5) * (2 / self.size) - 1
        grid = linear[:, :, 0] * steps + draws.around(2 * self.shift, 2, 1, 1) + linear[:, :, 1] * steps[:, None]
        grid = grid + smooth_field(draws.around(2 * self.flex, 2, 4, 4), self.size)
        return F.grid_sample(
            resize(images, self.size), grid.permute(0, 2, 3, 1), padding_mode="reflection", align_corners=False
        )


class Shading(Augmentation):
    """Uneven light: a smooth gain of up to exp(±`strength`), with `cells` changes across the image."""

    ignores_colour = True

    def __init__(self, strength: float = 0.3, cells: int = 3) -> None:
        super().__init__()
        self.strength, self.cells = strength, cells

    def forward(self, images: Tensor, draws: Draws) -> Tensor:
        gain = draws.around(self.strength, 1, self.cells, self.cells).exp()
        return (images * smooth_field(gain, images.shape[-1])).clamp_(0, 1)


class Defocus(Augmentation):
    """Gaussian blur of up to `sigma` pixels, in a share `p` of the samples."""

    ignores_colour = True

    def __init__(self, sigma: float = 1.2, p: float = 0.5) -> None:
        super().__init__()
        self.sigma, self.p = sigma, p

    def forward(self, images: Tensor, draws: Draws) -> Tensor:
        sigma = (draws.uniform(0, self.sigma) * draws.chance(self.p)).clamp(min=0.05)
        return gaussian_blur(images, sigma, radius=math.ceil(2 * self.sigma))


def blur_matrix(sigma: Tensor, size: int) -> Tensor:
    """…×size×size matrices that blur one axis, one for each `sigma`. For wide blurs they beat a convolution."""
    steps = torch.arange(size, device=sigma.device)
    # Clamped, since denormal weights would slow a CPU down many times over.
    return (-((steps - steps[:, None]) ** 2) / (2 * sigma[..., None, None] ** 2)).clamp(min=-30).softmax(-1)


def blurred(images: Tensor, sigma: float) -> Tensor:
    matrix = blur_matrix(images.new_full((), sigma), images.shape[-1])
    return matrix @ images @ matrix.T


def gaussian_blur(images: Tensor, sigma: Tensor, radius: int) -> Tensor:
    offsets = torch.arange(-radius, radius + 1, device=images.device)
    # Clamped, since denormal weights would slow a CPU down many times over.
    taps = (-0.5 * (offsets / sigma[:, None]) ** 2).clamp(min=-20).softmax(1)[:, :, None, None, None]
    padded = F.pad(images, (radius,) * 4, mode="reflect")
    for axis in (2, 3):
        blurred = padded.narrow(axis, 0, images.shape[axis]) * taps[:, 0]
        for tap in range(1, 2 * radius + 1):
            blurred.addcmul_(padded.narrow(axis, tap, images.shape[axis]), taps[:, tap])
        padded = blurred
    return padded
