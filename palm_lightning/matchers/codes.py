"""Direction codes, which need no training: a few bits for each of 32×32 places on the palm."""

from abc import abstractmethod

import torch
import torch.nn.functional as F
from torch import Tensor

from palm_lightning.errors import InputError
from palm_lightning.interfaces import Matcher
from palm_lightning.matchers import kernels
from palm_lightning.networks.filters import gabor_bank, ordinal_bank, responses
from palm_lightning.networks.layers import eager_on_cpu

SIZE, STRIDE = 128, 4
CELLS = SIZE // STRIDE


class DirectionCode(Matcher):
    """Scores by the bits' agreement, from −1 to 1, at the best shift of all planes together.

    `reach` is the largest shift, in cells.
    """

    filters: Tensor

    def __init__(self, reach: int = 2) -> None:
        super().__init__()
        if not (isinstance(reach, int) and 0 <= reach <= 8):
            raise InputError("A direction code's reach is a whole number from 0 to 8.")
        self.reach = reach
        self.register_buffer("filters", self.bank().float(), persistent=False)

    def bank(self) -> Tensor:
        return gabor_bank(6)

    @abstractmethod
    def bits(self, filtered: Tensor) -> Tensor: ...

    def encode(self, rois: Tensor) -> Tensor:
        return self.bits(responses(rois, self.filters, SIZE, STRIDE)).to(torch.int8) * 2 - 1

    def score(self, probes: Tensor, gallery: Tensor) -> Tensor:
        if eager_on_cpu(probes):
            return kernels.best_agreement(probes, gallery, self.reach)
        return best_agreement(probes, gallery, self.reach)


def best_agreement(probes: Tensor, gallery: Tensor, reach: int) -> Tensor:
    padded, columns = F.pad(probes.float(), (reach,) * 4), gallery.flatten(1).float().T
    scores = [
        padded[..., top : top + CELLS, left : left + CELLS].flatten(1)
        @ columns
        / (probes.shape[1] * (CELLS - abs(top - reach)) * (CELLS - abs(left - reach)))
        for top in range(2 * reach + 1)
        for left in range(2 * reach + 1)
    ]
    return torch.stack(scores).amax(0)


class Bocv(DirectionCode):
    """The binary orientation co-occurrence vector (Guo et al., 2009): the sign in each of six directions."""

    def bits(self, filtered: Tensor) -> Tensor:
        return filtered < 0


class CompCode(DirectionCode):
    """The competitive code (Kong and Zhang, 2004): the direction of the darkest line."""

    def bits(self, filtered: Tensor) -> Tensor:
        # Three bits whose Hamming distance is the angle between two directions, in steps of 30°.
        planes = torch.arange(1, 4, device=filtered.device)[:, None, None]
        winner = filtered.argmin(1, keepdim=True)
        return (winner >= planes) & (winner < planes + 3)


class OrdinalCode(Bocv):
    """Orthogonal line ordinal features (Sun et al., 2005)."""

    def bank(self) -> Tensor:
        return ordinal_bank()
