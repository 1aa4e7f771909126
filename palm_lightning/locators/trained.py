"""A trained detector as a locator."""

import hashlib
from pathlib import Path

import torch
from torch import Tensor, nn

from palm_lightning.data.shards.encoding import PHOTO_SIDE
from palm_lightning.errors import FailedScan
from palm_lightning.geometry import CLOSE_UP, apply, frame_of, rescale, sample, unit_length
from palm_lightning.images import Photo
from palm_lightning.interfaces import Located, Locator
from palm_lightning.networks import DetectorNetwork
from palm_lightning.runs import Checkpoint
from palm_lightning.specs import build

CANDIDATES, OVERSAMPLE = 3, 2
PROPOSAL = 0.5  # hands this sure at the first look compete by size


class HandFinder(nn.Module):
    """From N×H×W×C uint8 photos to the gaps and the confidence of each one's largest hand."""

    def __init__(self, network: DetectorNetwork) -> None:
        super().__init__()
        self.network = network

    def whole_view(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """The photos as the network's input, in its top left corner, and the transform back."""
        sides = torch.cat(
            [torch.full((1,), pixels.shape[axis], device=pixels.device, dtype=torch.float32) for axis in (1, 2)]
        )
        transform = sides.max() / 2 * sides.new_tensor([[1, 0, 1], [0, 1, 1]]) - sides.new_tensor([0, 0, 0.5])
        transform = transform.expand(pixels.shape[0], 2, 3)
        return self.network.fit_input(sample(pixels, transform, self.network.size, OVERSAMPLE)), transform

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        network = self.network
        views, transform = self.whole_view(pixels)
        gaps, confidence = self._hands(views, CANDIDATES)
        sure = confidence >= PROPOSAL
        largest = torch.where(sure, 1 + unit_length(frame_of(gaps)), confidence).argmax(1, keepdim=True)
        gaps = apply(transform, gaps.gather(1, largest[..., None, None].expand(-1, -1, 3, 2))[:, 0])
        confidence = confidence.gather(1, largest)[:, 0]
        for _ in range(network.second_looks):
            # The first look only proposes. Close up, a hand becomes surer and a look-alike falls apart.
            transform = CLOSE_UP.transform(frame_of(gaps))
            found, closer = self._hands(network.fit_input(sample(pixels, transform, network.size, OVERSAMPLE)), 1)
            found = apply(transform, found[:, 0])
            agrees = (found - gaps).norm(dim=-1).amax(-1) < 0.6 * unit_length(frame_of(gaps))
            gaps, confidence = found, closer[:, 0] * (agrees & (confidence >= PROPOSAL / 2))
        return gaps, confidence

    def _hands(self, views: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """With the gaps in the square from −1 to 1."""
        gaps, confidence = self.network.hands(self.network(views), count)
        return (gaps + 0.5) * (2 / self.network.size) - 1, confidence


class DetectorLocator(Locator):
    """The detector of a run folder, a checkpoint or `starter`."""

    def __init__(self, source: Checkpoint | Path | str) -> None:
        checkpoint = (source if isinstance(source, Checkpoint) else Checkpoint(source)).require("detector")
        with torch.random.fork_rng(devices=[]):  # its random starting weights are replaced at once
            self.finder = HandFinder(build(checkpoint.spec("network"), DetectorNetwork)).eval()
        checkpoint.load_into(self.finder, "finder.")
        self.trained_on = checkpoint.record["trained_on"]
        self.digest = hashlib.sha256(checkpoint.path.read_bytes()).hexdigest()[:16]

    def identity(self) -> str:
        return f"detector {self.digest}"

    def locate(self, photo: Photo) -> Located:
        pixels = torch.from_numpy(photo.within(PHOTO_SIDE))
        height, width = pixels.shape[:2]
        with torch.no_grad():
            gaps, confidence = self.finder(pixels[None])
        if not confidence >= self.finder.network.threshold:
            raise FailedScan("no palm with three finger gaps was found")
        return Located(rescale(gaps[0], torch.tensor(photo.size) / torch.tensor([width, height])), float(confidence))
