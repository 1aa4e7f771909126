"""Local descriptors of palm skin, one for every 4×4 pixels."""

from abc import abstractmethod

import torch
from torch import Tensor, nn

from palm_lightning.networks.base import Backbone
from palm_lightning.networks.layers import channels_last
from palm_lightning.transforms.camera import blurred

SIZE, STRIDE, BITS = 128, 4, 128


class Descriptors(Backbone):
    """A backbone that describes each place of an ROI. Match it with `CorrespondenceMatcher`."""

    def __init__(self) -> None:
        super().__init__(SIZE, channels=1)

    @abstractmethod
    def forward(self, images: Tensor) -> Tensor:
        """N×S/4×S/4×128 values, whose signs are the descriptors."""


class DescriptorNet(Descriptors):
    """Four convolutions. Train it with `CorrespondenceLoss`.

    It is shallow on purpose: a descriptor that sees more than half an L mostly says where the principal lines are.

    Args:
        width: The channels of the inner layers.
    """

    tunable = True

    def __init__(self, width: int = 64) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            *_layer(1, 16, 6, 2),
            *_layer(16, width, 4, 2),
            *_layer(width, width, 3, 1),
            nn.Conv2d(width, BITS, 3, padding=1, bias=False),
            nn.BatchNorm2d(BITS, affine=False),  # so each bit is set half of the time
        )

    def forward(self, images: Tensor) -> Tensor:
        return self.layers(channels_last(_wrinkles(images))).permute(0, 2, 3, 1)


def _wrinkles(images: Tensor) -> Tensor:
    """Fine detail relative to its surroundings, so that faint wrinkles count as much as deep lines."""
    with torch.autocast(images.device.type, enabled=False):
        light = (images + 0.02).log()
        detail = light - blurred(light, 1.5)
        return torch.tanh(0.7 * detail / (blurred(detail.abs(), 3) + 0.003))


def _layer(inputs: int, outputs: int, kernel: int, stride: int) -> list[nn.Module]:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, (kernel - stride) // 2, bias=False)
    return [convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]
