"""The four steps from pixels to a score, as modules that export whole."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.export import Dim

from palm_lightning.geometry import Roi, frame_of
from palm_lightning.locators.trained import HandFinder
from palm_lightning.matchers.network import NetworkMatcher


class Locate(nn.Module):
    def __init__(self, finder: HandFinder, roi: Roi) -> None:
        super().__init__()
        self.finder, self.roi = finder, roi

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The status is 0, or a key of `bundle.FAILURES`."""
        gaps, confidence = self.finder(pixels[None])
        frame = frame_of(gaps[0])
        size = torch.cat([frame.new_full((1,), pixels.shape[axis]) for axis in (1, 0)])
        cut_off = 2 - self.roi.accepts(frame, size).int() * 2
        return (
            frame,
            self.roi.corners(frame),
            confidence,
            torch.where(confidence >= self.finder.network.threshold, cut_off, torch.ones_like(cut_off)),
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
