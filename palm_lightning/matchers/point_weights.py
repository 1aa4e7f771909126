"""How much a match of each point says about whose palm it is, judged from its own image alone."""

import torch
from torch import Tensor, nn

from palm_lightning.matchers.correspondence_kernel import HANDICAP_STEP
from palm_lightning.matchers.correspondence_layout import BITS, CELLS, POINTS, SIDE
from palm_lightning.networks.descriptors import SIZE, STRIDE
from palm_lightning.transforms.camera import blur_matrix, blurred

_DIRECTIONS = ((2, 0), (2, 1), (2, 2), (1, 2), (0, 2), (-1, 2), (-2, 2), (-2, 1))  # in cells
_USUAL_HANDICAP = 4  # bits, so that a lower one can be stored too
_LEEWAY = 2  # bits by which a lookalike may be nearer than usual at no cost
_SPARSE = 4  # lookalikes are sought for every fourth cell


class PointWeights(nn.Module):
    """Points are judged against the usual ones of the training palms. Each part can be turned off with a 0.

    Args:
        lines: The bits of handicap for a point whose descriptor doesn't change along some direction. Strangers'
            lines can be laid onto each other, so they agree there by chance.
        repeats: How fast a point's worth falls with each bit by which skin elsewhere in its image is more like it
            than is usual. That silences ribs, stripes and featureless skin.
        depth: The power by which worth falls with contrast far above the image's mean, as beside a principal line.
    """

    nearby: Tensor
    spread: Tensor
    around: Tensor
    bands: Tensor
    neighbours: Tensor
    inside: Tensor
    usual_lookalike: Tensor
    usual_straightness: Tensor

    def __init__(self, lines: float = 36, repeats: float = 0.14, depth: float = 1.75) -> None:
        super().__init__()
        self.lines, self.repeats, self.depth = lines, repeats, depth
        self.register_buffer("usual_lookalike", torch.tensor(40.0))
        self.register_buffer("usual_straightness", torch.tensor(0.1))
        cells = torch.stack(torch.meshgrid(*2 * [torch.arange(CELLS * 1.0)], indexing="xy"), dim=2)[None]
        spread = blur_matrix(torch.tensor(2.6), CELLS)[::2, 1::_SPARSE]
        constants = {
            "nearby": (torch.cdist(_sparse(cells), cells.flatten(1, 2))[0] < 2.9) * 2.0 * BITS,
            "spread": spread / spread.sum(1, keepdim=True),
            "around": blur_matrix(torch.tensor(6.0), SIZE)[STRIDE // 2 :: 2 * STRIDE],
            **_neighbours(),
        }
        for name, value in constants.items():
            self.register_buffer(name, value.contiguous(), persistent=False)

    def forward(self, images: Tensor, signs: Tensor) -> Tensor:
        """From N×1×128×128 images and their N×32×32×128 signs, the N×2×256 weights of a template."""
        repetition = (self.usual_lookalike - _LEEWAY - self.lookalike(signs)).relu()
        loss = self.repeats * repetition + self.depth * self.excess(images)
        handicap = _USUAL_HANDICAP + self.lines * (self.straightness(signs) - self.usual_straightness)
        return torch.stack([255 * (-loss).exp(), handicap / HANDICAP_STEP], dim=1).round().clamp(0, 255)

    def take_as_usual(self, signs: Tensor) -> None:
        """Both measures depend on the network's weights, so they are taken again whenever those change."""
        self.usual_lookalike.copy_(self.lookalike(signs).mean())
        self.usual_straightness.copy_(self.straightness(signs).mean())

    def lookalike(self, signs: Tensor) -> Tensor:
        """The bits from the descriptors around each point to the nearest ones elsewhere."""
        distances = (BITS - (_sparse(signs) @ signs.flatten(1, 2).mT - self.nearby).amax(2)) / 2
        return (self.spread @ distances.unflatten(1, (-1, CELLS // _SPARSE)) @ self.spread.T).flatten(1)

    def excess(self, images: Tensor) -> Tensor:
        """By how much the logarithm of the contrast's power is more than a little above its mean."""
        light = (images + 0.02).log()
        power = (self.around @ (light - blurred(light, 3)).square() @ self.around.T).clamp(min=1e-8).log().flatten(1)
        return (power - power.mean(1, keepdim=True) - 0.6).relu()

    def straightness(self, signs: Tensor) -> Tensor:
        """The correlation of each point's descriptor with those on both sides, in the direction where it is highest."""
        # Each two rows of cells meet the three rows of points around them in one product.
        points = points_of(signs).reshape(-1, SIDE, SIDE * BITS).index_select(1, self.bands)
        products = points.reshape(-1, SIDE, 3 * SIDE, BITS) @ signs.reshape(-1, SIDE, 2 * CELLS, BITS).mT
        alike = products.flatten(1).index_select(1, self.neighbours).unflatten(1, self.inside.shape) * self.inside
        return alike.sum(1).amax(1) / (2 * BITS)


def points_of(cells: Tensor) -> Tensor:
    """Every other one of N×32×32×128 cells, as N×256×128."""
    steps = torch.arange(0, CELLS, 2, device=cells.device)
    return cells.flatten(1, 2).index_select(1, (steps[:, None] * CELLS + steps).flatten())


def _neighbours() -> dict[str, Tensor]:
    """Where `straightness` finds the product of each point with the cell on each side of each direction."""
    directions, points = torch.tensor(_DIRECTIONS), torch.arange(POINTS)
    column, row = points % SIDE, points // SIDE
    across, down = torch.stack([directions, -directions])[..., None].unbind(2)
    x, y = 2 * column + across, 2 * row + down
    inside = (torch.minimum(x, y) >= 0) & (torch.maximum(x, y) < CELLS)
    in_band = 3 * (y // 2) + row - y // 2 + 1
    return {
        "bands": (torch.arange(SIDE)[:, None] + torch.arange(-1, 2)).clamp(0, SIDE - 1).flatten(),
        "neighbours": ((((in_band * SIDE + column) * 2 + y % 2) * CELLS + x) * inside).flatten(),
        "inside": inside.float(),
    }


def _sparse(cells: Tensor) -> Tensor:
    return cells[:, 1::_SPARSE, 1::_SPARSE].flatten(1, 2)
