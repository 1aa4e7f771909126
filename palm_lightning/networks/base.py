"""What the verifier and the detector ask of a network."""

from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor, nn

from palm_lightning.data.augment.colour import grey
from palm_lightning.data.augment.crops import resize
from palm_lightning.geometry import frame_from_boxes, gaps_around


class Network(nn.Module, ABC):
    """Takes N×`channels`×`size`×`size` images from 0 to 1."""

    def __init__(self, size: int, channels: int = 3) -> None:
        super().__init__()
        self.size, self.channels = size, channels

    def load_pretrained(self) -> None:
        """Fetch starting weights, if any. Called when a new run starts, and never to restore one."""

    def fit_input(self, images: Tensor) -> Tensor:
        """Grey or RGB squares of any size, as this network takes them."""
        images = resize(grey(images) if self.channels == 1 else images, self.size)
        return images.expand(-1, self.channels, -1, -1).contiguous(memory_format=torch.channels_last)


class Backbone(Network):
    """Embeds ROIs."""

    @abstractmethod
    def forward(self, images: Tensor) -> Tensor:
        """N×D embeddings, not yet normalised."""


class DetectorNetwork(Network):
    """Finds hands. `forward` gives raw outputs, which `loss` and `hands` read in float32."""

    #: How often the hand is looked at again, upright and close up, after it is found.
    second_looks = 0
    #: The confidence below which a scan fails.
    threshold = 0.5

    @abstractmethod
    def loss(self, outputs: Any, gaps: Tensor) -> Tensor:
        """`gaps` is N×3×2 in the input's pixels, and NaN for an image with no hand."""

    @abstractmethod
    def hands(self, outputs: Any, count: int) -> tuple[Tensor, Tensor]:
        """N×K×3×2 gaps and N×K confidences of at most `count` hands, the most confident first."""


class BoxNetwork(DetectorNetwork):
    """Detects the paper's two classes: 0 is the double-finger-gap, and 1 the palm-center."""

    threshold = 0.25

    @abstractmethod
    def boxes(self, outputs: Any) -> list[dict[str, Tensor]]:
        """For each image `boxes` (x1, y1, x2, y2), `scores` and `labels`, after suppressing overlaps."""

    def hands(self, outputs: Any, count: int) -> tuple[Tensor, Tensor]:
        found = [frame_from_boxes(**boxes, threshold=self.threshold) for boxes in self.boxes(outputs)]
        frames, confidences = map(torch.stack, zip(*found))
        return gaps_around(frames)[:, None], confidences[:, None]
