"""What the verifier and the detector ask of a network."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from palm_lightning.geometry import Roi, frame_from_boxes, gaps_around, overlap
from palm_lightning.landmarks import Hands, Labels
from palm_lightning.networks.layers import channels_last, like_weights
from palm_lightning.specs import Described
from palm_lightning.transforms.colour import grey
from palm_lightning.transforms.crops import resize


class Network(Described, nn.Module, ABC):
    """Takes N×`channels`×`size`×`size` images from 0 to 1."""

    #: Whether training may swap its layers for faster ones with the same results. Only this package's networks
    #: allow it, so that a user's own is never modified.
    tunable: ClassVar[bool] = False
    #: Whether its weights were loaded or trained, so that pretrained ones must not replace them.
    has_weights = False

    def __init__(self, size: int, channels: int = 3) -> None:
        super().__init__()
        self.size, self.channels = size, channels

    def load_pretrained(self) -> None:
        """Fetch starting weights, if any. Called when a new run starts, and never to restore one."""

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        self.has_weights = True
        super()._load_from_state_dict(*args, **kwargs)

    def fit_input(self, images: Tensor, size: int | None = None) -> Tensor:
        """Grey or RGB squares of any size, as this network takes them."""
        images = resize(grey(images) if self.channels == 1 else images, size or self.size)
        return channels_last(like_weights(images.expand(-1, self.channels, -1, -1), self))


class Backbone(Network):
    """Embeds ROIs."""

    @abstractmethod
    def forward(self, images: Tensor) -> Tensor:
        """N×D embeddings, not yet normalised."""


class PlainBackbone(Backbone):
    """Any module that turns N×`channels`×`size`×`size` images from 0 to 1 into N×D embeddings.

    Args:
        module: The network, which is used as it is.
        size: The input's side.
        channels: 1 or 3. By default what its first convolution takes.
    """

    def __init__(self, module: nn.Module, size: int, channels: int | None = None) -> None:
        first = next((layer for layer in module.modules() if isinstance(layer, nn.Conv2d)), None)
        super().__init__(size, channels or (1 if first and first.in_channels == 1 else 3))
        self.module = module

    def forward(self, images: Tensor) -> Tensor:
        return self.module(images.clone(memory_format=torch.contiguous_format))  # it may use `view`


class DetectorNetwork(Network):
    """Finds hands. `forward` gives raw outputs, which `loss` and `hands` read in float32."""

    #: How often the hand is looked at again, upright and close up, after it is found.
    second_looks = 0
    #: What such a look shows.
    close_up = Roi(offset=0.6, side=5.0)
    #: The sides of the looks between the first and the last, and of the last, in pixels more than `size`.
    closer_sizes = (0, 0)
    #: Those looks average this many pixels of the photo along each side of their own.
    closer_oversample = 2
    #: The confidence below which a scan fails.
    threshold = 0.5

    @abstractmethod
    def loss(self, outputs: Any, labels: Labels) -> Tensor:
        """The labels are in the input's pixels."""

    @abstractmethod
    def hands(self, outputs: Any, count: int) -> Hands:
        """At most `count` hands of each image, the most confident first."""

    def confirmed(self, looks: list[Hands]) -> Hands:
        """The hand that all looks together show."""
        believed = (looks[-1].moved_from(looks[-2]) < 0.6) & (looks[0].confidence >= 0.25)
        return looks[-1]._replace(confidence=looks[-1].confidence * believed)


class BoxNetwork(DetectorNetwork):
    """Detects the paper's two classes: 0 is the double-finger-gap, and 1 the palm-center."""

    threshold = 0.25

    @abstractmethod
    def candidates(self, outputs: Any) -> tuple[Tensor, Tensor]:
        """N×P×4 boxes (x1, y1, x2, y2) and their N×P×2 class scores."""

    def boxes(self, outputs: Any) -> dict[str, Tensor]:
        """The `boxes`, `scores` and `labels` of each image's best candidates. Suppressed ones score 0.

        Every shape is fixed, so that a detector exports whole.
        """
        boxes, class_scores = self.candidates(outputs)
        scores, best = class_scores.flatten(1).topk(min(100, class_scores.shape[1]))
        boxes, labels = boxes.gather(1, (best // 2)[..., None].expand(-1, -1, 4)), best % 2
        hides = ((overlap(boxes, boxes) > 0.45) & (labels[:, :, None] == labels[:, None])).float().triu(1)
        kept = torch.ones_like(scores)
        for _ in range(5):  # converges on greedy suppression: a hidden box hides nothing
            kept = 1 - (hides * kept[:, :, None]).amax(1)
        return {"boxes": boxes, "scores": scores * kept, "labels": labels}

    def hands(self, outputs: Any, count: int) -> Hands:
        frames, confidences = frame_from_boxes(**self.boxes(outputs), threshold=self.threshold)
        return Hands(gaps_around(frames)[:, None], confidences[:, None])
