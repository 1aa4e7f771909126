"""The discriminant direction binary code (Fei et al., 2019) and its block histograms."""

from collections.abc import Iterable

import torch
from torch import Tensor

from palm_lightning.errors import InputError
from palm_lightning.interfaces import Matcher
from palm_lightning.matchers import kernels
from palm_lightning.networks.filters import gabor_bank, responses
from palm_lightning.networks.layers import eager_on_cpu

SIZE, BLOCK, DIRECTIONS = 64, 16, 12


class Ddbc(Matcher):
    """
    Args:
        bits: K, the number of learned projections.
        literal: Use Eq. 10 as printed, where a sample's many impostors swamp its few genuine partners.
            By default each of the two sums is divided by its number of partners.
        balance: λ, the weight of those sums against the variance.
    """

    differences: Tensor
    projection: Tensor

    def __init__(self, bits: int = 7, literal: bool = False, balance: float = 0.1) -> None:
        super().__init__()
        if not (isinstance(bits, int) and 1 <= bits < DIRECTIONS):
            raise InputError("DDBC takes 1 to 11 bits: the twelve differences sum to zero, so a twelfth is constant.")
        self.bits, self.literal, self.balance = bits, literal, balance
        gabors = gabor_bank(DIRECTIONS)
        # Convolution is linear, so these give the convolution difference vector of Eq. 4 directly.
        self.register_buffer("differences", (gabors - gabors.roll(1, dims=0)).float(), persistent=False)
        self.register_buffer("projection", torch.zeros(DIRECTIONS, bits))

    def learn(self, batches: Iterable[tuple[Tensor, Tensor]]) -> None:
        sums = _RunningSums()
        for rois, palms in batches:
            for vectors, palm in zip(responses(rois, self.differences, SIZE).flatten(2), palms.tolist()):
                sums.add(vectors.double(), palm)
        objective = sums.objective(self.balance, self.literal)
        # Solved among vectors that sum to zero, as every CDV does. The all-ones direction gives only noise.
        basis = torch.linalg.eigh(torch.ones_like(objective)).eigenvectors[:, :-1]
        directions = basis @ torch.linalg.eigh(basis.T @ objective @ basis).eigenvectors.flip(1)
        self.projection.copy_(directions[:, : self.bits])

    def encode(self, rois: Tensor) -> Tensor:
        if not torch.compiler.is_compiling() and not self.projection.any():
            raise InputError("DDBC must `learn` its projections before it encodes.")
        signs = responses(rois, torch.einsum("dk,dyx->kyx", self.projection, self.differences), SIZE) > 0
        codes = (signs * 2 ** torch.arange(self.bits, device=rois.device)[:, None, None]).sum(1)
        blocks = codes.unflatten(2, (-1, BLOCK)).unflatten(1, (-1, BLOCK)).transpose(2, 3).flatten(3).flatten(1, 2)
        shares = torch.full_like(blocks, 1 / SIZE**2, dtype=torch.float32)
        return shares.new_zeros(*blocks.shape[:2], 2**self.bits).scatter_add(2, blocks, shares).flatten(1)

    def score(self, probes: Tensor, gallery: Tensor) -> Tensor:
        """1 − χ²/2, which runs from 0 to 1."""
        return 1 - (kernels.chi_squared if eager_on_cpu(probes) else chi_squared)(probes, gallery) / 2


def chi_squared(probes: Tensor, gallery: Tensor) -> Tensor:
    parts = (part[:, None] for part in probes.split(16))  # bounds the memory
    return torch.cat([((part - gallery).square() / (part + gallery + 1e-12)).sum(-1) for part in parts])


class _RunningSums:
    """Q of Eq. 11, without the N×N matrix S.

    Partners share a pixel, so the sum of x·yᵀ over two groups of images is the product of the groups' sums.
    Palms are pooled by their number of images, which is all that the divisors depend on.
    """

    def __init__(self) -> None:
        self.pools: dict[int, list[Tensor]] = {}  # Σ C, Σ C·Cᵀ and Σ x·xᵀ, where C is a palm's sum
        self.images, self.palm = 0, -1
        self.current: list[Tensor] = []

    def add(self, vectors: Tensor, palm: int) -> None:
        if palm != self.palm:
            self._close_palm()
        self.palm = palm
        self.current.append(vectors)
        self.images += 1

    def _close_palm(self) -> None:
        if self.current:
            total = torch.stack(self.current).sum(0)
            parts = [total, total @ total.T, torch.stack([x @ x.T for x in self.current]).sum(0)]
            pool = self.pools.get(len(self.current), [torch.zeros_like(part) for part in parts])
            self.pools[len(self.current)], self.current = [old + new for old, new in zip(pool, parts)], []

    def objective(self, balance: float, literal: bool) -> Tensor:
        self._close_palm()
        if not self.pools or self.images in self.pools:
            raise InputError("DDBC needs images of at least two palms to learn from.")
        everyone = torch.stack([pool[0] for pool in self.pools.values()]).sum(0)
        overall = everyone.sum(1)
        objective = -torch.outer(overall, overall) / (self.images * everyone.shape[1])
        for size, (total, palm_products, own_products) in self.pools.items():
            genuine, impostor = palm_products - own_products, total @ everyone.T - palm_products
            if not literal:
                genuine, impostor = genuine / max(1, size - 1), impostor / (self.images - size)
            objective += own_products + balance * (genuine - impostor)
        return (objective + objective.T) / 2
