"""The four steps from pixels to a score, as modules that export whole."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.export import Dim

from palm_lightning.geometry import Roi
from palm_lightning.locators.trained import HandFinder
from palm_lightning.matchers.network import NetworkMatcher


class Locate(nn.Module):
    def __init__(self, finder: HandFinder, roi: Roi) -> None:
        super().__init__()
        self.finder, self.roi = finder, roi

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The status is a position in `STATUSES`."""
        hand = self.finder(pixels[None])
        frame, status = hand.frame[0], self.finder.status(hand)
        size = torch.cat([frame.new_full((1,), pixels.shape[axis]) for axis in (1, 0)])
        return (
            frame,
            self.roi.corners(frame),
            hand.confidence,
            torch.where(status == 0, self.roi.status(frame, size), status),
        )


class Crop(nn.Module):
    def __init__(self, roi: Roi) -> None:
        super().__init__()
        self.roi = roi

    def forward(self, pixels: Tensor, frame: Tensor) -> Tensor:
        """The ROI and its mirror image."""
        roi = self.roi.cut(pixels[None], frame[None])
        return torch.cat([roi, roi.flip(-1)]).contiguous()


class Encode(nn.Module):
    def __init__(self, matcher: NetworkMatcher) -> None:
        super().__init__()
        self.matcher = matcher

    def forward(self, rois: Tensor) -> tuple[Tensor, Tensor]:
        templates = self.matcher.encode(rois)
        return templates, self.matcher.embedding(templates).clone()


class Score(Encode):
    def forward(self, probes: Tensor, gallery: Tensor) -> Tensor:  # type: ignore[override]
        return self.matcher.score(probes, gallery)


@dataclass(frozen=True)
class Graph:
    module: nn.Module
    inputs: dict[str, Tensor]  # examples
    free_axes: dict[str, tuple[int, ...]]
    outputs: tuple[str, ...]

    def dynamic_shapes(self) -> dict[str, dict[int, object]]:
        return {name: dict.fromkeys(self.free_axes.get(name, ()), Dim.DYNAMIC) for name in self.inputs}


@torch.no_grad()
def graphs_of(finder: HandFinder, matcher: NetworkMatcher, roi: Roi, pixels: Tensor) -> dict[str, Graph]:
    """`pixels` is an example photo. The later steps' examples follow from it."""
    for module in (finder, matcher):  # exported graphs leave the layout to their runtime
        module.to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]
    locate, crop, encode = Locate(finder, roi).eval(), Crop(roi), Encode(matcher).eval()
    frame = locate(pixels)[0]
    rois = crop(pixels, frame)
    templates = encode(rois)[0]
    pair = {"probes": templates, "gallery": templates[[0, 1, 0]]}
    return {
        "locate": Graph(locate, {"pixels": pixels}, {"pixels": (0, 1)}, ("frame", "corners", "confidence", "status")),
        "crop": Graph(crop.eval(), {"pixels": pixels, "frame": frame}, {"pixels": (0, 1)}, ("rois",)),
        "encode": Graph(encode, {"rois": rois}, {"rois": (0,)}, ("templates", "embeddings")),
        "score": Graph(Score(matcher).eval(), pair, dict.fromkeys(pair, (0,)), ("scores",)),
    }
