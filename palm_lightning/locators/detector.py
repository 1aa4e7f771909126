"""A trained detector as a locator."""

import hashlib
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from palm_lightning.data.storing import PHOTO_SIDE
from palm_lightning.errors import FailedScan
from palm_lightning.geometry import (
    CLOSE_UP,
    Roi,
    apply,
    frame_of,
    require_visible,
    rescale,
    unit_length,
    warp,
)
from palm_lightning.images import Photo
from palm_lightning.interfaces import Located, Locator
from palm_lightning.networks import DetectorNetwork
from palm_lightning.runs import Checkpoint

CANDIDATES = 3


class HandFinder(nn.Module):
    """From square images of any size to the gaps and the confidence of each one's largest hand."""

    def __init__(self, network: DetectorNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        network = self.network
        gaps, confidence = network.hands(network(network.fit_input(images)), CANDIDATES)
        gaps = rescale(gaps, images.shape[-1] / network.size)
        if network.second_looks:
            # The first look only proposes. Close up, a hand becomes surer and a look-alike falls apart.
            looked = [self._look_again(images, candidate) for candidate in gaps.unbind(1)]
            gaps, closer = (torch.stack(part, dim=1) for part in zip(*looked))
            confidence = closer * (confidence >= network.threshold / 2)
        sure = confidence >= network.threshold
        largest = torch.where(sure, 1 + unit_length(frame_of(gaps)), confidence).argmax(1)
        each = torch.arange(len(images), device=images.device)
        gaps, confidence = gaps[each, largest], confidence[each, largest]
        for _ in range(network.second_looks - 1):
            gaps, closer = self._look_again(images, gaps, mirrored_too=True)
            confidence = torch.minimum(confidence, closer)
        return gaps, confidence

    def _look_again(self, images: Tensor, gaps: Tensor, mirrored_too: bool = False) -> tuple[Tensor, Tensor]:
        size, transform = self.network.size, CLOSE_UP.transform(frame_of(gaps))
        views = warp(images, transform, size, oversample=2, padding="zeros")
        views = torch.cat([views, views.flip(-1)]) if mirrored_too else views
        found, confidence = (
            part[:, 0] for part in self.network.hands(self.network(self.network.fit_input(views)), 1)
        )
        found = (found + 0.5) * (2 / size) - 1
        if mirrored_too:  # averaging halves the noise, and treats left and right hands alike
            plain, mirrored = found.chunk(2)
            found = (plain + mirrored.flip(1) * found.new_tensor([-1, 1])) / 2
            confidence = confidence.view(2, -1).mean(0)
        found = apply(transform, found)
        moved = (found - gaps).norm(dim=-1).amax(-1) / unit_length(frame_of(gaps)).clamp(min=1e-3)
        return found, confidence * (moved < (0.3 if mirrored_too else 1.0))


class DetectorLocator(Locator):
    """The detector of a run folder, a checkpoint or `starter`."""

    def __init__(self, source: Path | str) -> None:
        checkpoint = Checkpoint(source).require("detector")
        self.finder = HandFinder(checkpoint.build("network", DetectorNetwork)).eval()  # type: ignore[type-abstract]
        checkpoint.load_into(self.finder, "finder.")
        self.trained_on = checkpoint.record["trained_on"]
        self.digest = hashlib.sha256(checkpoint.path.read_bytes()).hexdigest()[:16]

    def identity(self) -> str:
        return f"detector {self.digest}"

    def locate(self, photo: Photo) -> Located:
        pixels = torch.from_numpy(photo.within(PHOTO_SIDE))
        height, width = pixels.shape[:2]
        square = F.pad(pixels, (0, 0, 0, max(0, height - width), 0, max(0, width - height)))
        with torch.no_grad():
            gaps, confidence = self.finder(square[None].permute(0, 3, 1, 2) / 255)
        if not confidence >= self.finder.network.threshold:
            raise FailedScan("no palm with three finger gaps was found")
        located = Located(
            rescale(gaps[0], torch.tensor(photo.size) / torch.tensor([width, height])), float(confidence)
        )
        require_visible(located.frame, photo, Roi())
        return located
