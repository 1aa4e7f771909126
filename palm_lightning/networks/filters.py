"""The line filters of the classical matchers, and of `PatchNet`."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from palm_lightning.transforms.colour import grey
from palm_lightning.transforms.crops import resize

RADIUS = 17
FREQUENCY, SIGMA = 0.0916, 5.6179  # cycles per pixel, and pixels


def _axes(angles: Tensor) -> tuple[Tensor, Tensor]:
    steps = torch.arange(-RADIUS, RADIUS + 1, dtype=torch.float64)
    x, y, cos, sin = steps, steps[:, None], angles.cos()[:, None, None], angles.sin()[:, None, None]
    return x * cos + y * sin, y * cos - x * sin


def gabor_bank(directions: int) -> Tensor:
    """The real parts of 35×35 Gabor filters. Their mean is removed, so that brightness doesn't matter."""
    along, across = _axes(torch.arange(directions, dtype=torch.float64) * math.pi / directions)
    envelope = torch.exp(-(along**2 + across**2) / (2 * SIGMA**2)) / (2 * math.pi * SIGMA**2)
    filters = envelope * torch.cos(2 * math.pi * FREQUENCY * along)
    return filters - filters.mean((1, 2), keepdim=True)


def ordinal_bank(length: float = 7.0, width: float = 2.0) -> Tensor:
    """Three differences of two long Gaussians at right angles, which ask which way is darker."""
    along, across = _axes(torch.arange(3, dtype=torch.float64) * math.pi / 6)
    lobes = [torch.exp(-((u / length) ** 2 + (v / width) ** 2) / 2) for u, v in ((along, across), (across, along))]
    return lobes[0] / lobes[0].sum((1, 2), keepdim=True) - lobes[1] / lobes[1].sum((1, 2), keepdim=True)


def responses(rois: Tensor, filters: Tensor, size: int, stride: int = 1) -> Tensor:
    """N×filters×(size/stride)² responses of the grey ROIs, whose edge pixels repeat outwards."""
    images = resize(grey(rois), size)
    images = images - images.mean((1, 2, 3), keepdim=True)  # changes nothing but the rounding
    spare = -filters.shape[-1] % stride
    padded = F.pad(images, (RADIUS, RADIUS + spare - stride + 1) * 2, mode="replicate")
    filters = F.pad(filters[:, None].to(images.dtype), (0, spare) * 2)
    # A strided convolution, as a dense one over blocks of pixels. With one channel, its gradient is slow.
    return F.conv2d(F.pixel_unshuffle(padded, stride), F.pixel_unshuffle(filters, stride))
