"""A trained detector as a locator."""

import hashlib
from pathlib import Path

import torch
from torch import Tensor, nn

from palm_lightning.data.shards.encoding import PHOTO_SIDE
from palm_lightning.errors import InputError
from palm_lightning.geometry import apply, frame_of, rescale, sample, unit_length
from palm_lightning.images import Photo
from palm_lightning.interfaces import Located, Locator
from palm_lightning.landmarks import Hands, in_order
from palm_lightning.networks import DetectorNetwork
from palm_lightning.networks.batch_norm import folded
from palm_lightning.quality import failure_to_find
from palm_lightning.reasons import STATUSES
from palm_lightning.runs import Checkpoint
from palm_lightning.specs import build

CANDIDATES, OVERSAMPLE = 3, 2
PROPOSAL = 0.5  # hands this sure at the first look compete by size


class HandFinder(nn.Module):
    """From N×H×W×C uint8 photos to each one's largest hand."""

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

    def forward(self, pixels: Tensor) -> Hands:
        network = self.network
        views, transform = self.whole_view(pixels)
        hands = self._hands(views, transform, CANDIDATES)
        rank = torch.where(hands.confidence >= PROPOSAL, 1 + unit_length(frame_of(hands.gaps)), hands.confidence)
        hand = _one(hands, rank.argmax(1))
        if not network.second_looks:
            return hand
        # The first look only proposes. Close up, a hand becomes surer and a look-alike falls apart.
        looks, (glance, closest) = [hand], (max(32, network.size + more) for more in network.closer_sizes)
        for size in [*[glance] * (network.second_looks - 1), closest]:
            looks.append(self._look_closer(pixels, looks[-1], size))
        return network.confirmed(looks)

    def _look_closer(self, pixels: Tensor, hand: Hands, size: int) -> Hands:
        transform = self.network.close_up.transform(frame_of(hand.gaps))
        views = self.network.fit_input(sample(pixels, transform, size, self.network.closer_oversample), size)
        return _one(self._hands(views, transform, 1), torch.zeros_like(hand.confidence).long())

    def status(self, hands: Hands) -> Tensor:
        """0 for an open palm that the network is sure of, or a position in `STATUSES`."""
        by_pose = (hands.pose == 1) * STATUSES.index("back_of_hand") + (hands.pose == 2) * STATUSES.index("not_open")
        return torch.where(hands.confidence >= self.network.threshold, by_pose, STATUSES.index("no_hand")).int()

    def _hands(self, views: Tensor, transform: Tensor, count: int) -> Hands:
        """In the photos' pixels."""
        hands = self.network.hands(self.network(views), count)
        return hands._replace(points=apply(transform[:, None], (hands.points + 0.5) * (2 / views.shape[-1]) - 1))


def _one(hands: Hands, chosen: Tensor) -> Hands:
    each = torch.arange(len(chosen), device=chosen.device)
    return Hands._make(None if values is None else values[each, chosen] for values in hands)


class DetectorLocator(Locator):
    """The detector of a run folder, a checkpoint or `starter`."""

    def __init__(self, source: Checkpoint | Path | str) -> None:
        checkpoint = (source if isinstance(source, Checkpoint) else Checkpoint(source)).require("detector")
        with torch.random.fork_rng(devices=[]):  # its random starting weights are replaced at once
            self.finder = HandFinder(build(checkpoint.spec("network"), DetectorNetwork)).eval()
        checkpoint.load_into(self.finder, "finder.")
        if not all(weights.isfinite().all() for weights in checkpoint.state.values()):
            raise InputError(f"{checkpoint.path} is damaged: some of its weights are not numbers. Train it again.")
        if (network := self.finder.network).tunable:
            ramp = torch.linspace(0, 1, 3 * network.size**2).view(1, 3, network.size, network.size)
            self.finder.network = folded(network, network.fit_input(ramp)).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.trained_on = checkpoint.record["trained_on"]
        self.digest = hashlib.sha256(checkpoint.path.read_bytes()).hexdigest()[:16]

    def identity(self) -> str:
        return f"detector {self.digest}"

    def locate(self, photo: Photo) -> Located:
        pixels = photo.within(PHOTO_SIDE)
        with torch.inference_mode():
            hand = self.finder(torch.from_numpy(pixels)[None])
        if status := int(self.finder.status(hand)):
            raise failure_to_find(pixels, STATUSES[status])
        hand = hand._replace(points=rescale(hand.points, torch.tensor(photo.size) / torch.tensor(pixels.shape[1::-1])))
        landmarks = None if hand.traits is None else in_order(hand.points, hand.traits[:, 2] > 0)[0]
        return Located(hand.gaps[0], float(hand.confidence), landmarks)
