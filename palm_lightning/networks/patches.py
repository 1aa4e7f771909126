"""Our verifier: an embedding that survives misalignment, beside line codes that keep the detail."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from palm_lightning.networks.filters import RADIUS, gabor_bank, responses
from palm_lightning.networks.layers import eager_on_cpu, full_width
from palm_lightning.networks.timm_backbone import TimmBackbone

PLANES, CELLS, STRIDE = 6, 32, 4
CODE_SIZE = PLANES * CELLS**2
PATCH = 8  # cells along a patch's side, which makes 4×4 patches
PATCHES = CELLS // PATCH


class LineCodes(nn.Module):
    """A soft BOCV whose six filters are learned, starting from Gabor's.

    One linear layer, on purpose. Deep local features of different people look alike, while the signs of
    narrow-band filters are nearly independent.
    """

    gabors: Tensor
    window: Tensor

    def __init__(self) -> None:
        super().__init__()
        gabors, steps = gabor_bank(PLANES).float(), torch.arange(-RADIUS, RADIUS + 1.0)
        self.register_buffer("gabors", gabors / gabors.norm(dim=(1, 2), keepdim=True), persistent=False)
        self.register_buffer("window", torch.exp(-(steps**2 + steps[:, None] ** 2) / (2 * 9**2)), persistent=False)
        self.change = nn.Parameter(torch.zeros(PLANES, RADIUS + 1, RADIUS + 1))  # coarse, so that it stays smooth

    def filters(self) -> Tensor:
        change = F.interpolate(self.change[None], 2 * RADIUS + 1, mode="bilinear", align_corners=True)[0]
        filters = self.gabors + 0.25 * change * self.window
        return filters - self.window * filters.sum((1, 2), keepdim=True) / self.window.sum()

    def forward(self, images: Tensor) -> Tensor:
        """N×32×32×6 values from −1 to 1."""
        with torch.autocast(images.device.type, enabled=False):
            lines = responses(images, self.filters(), CELLS * STRIDE, STRIDE)
            # Relative to their neighbourhood, faint wrinkles count as much as deep lines.
            contrast = F.avg_pool2d(lines.abs().mean(1, keepdim=True), 5, 1, 2, count_include_pad=False)
            return torch.tanh(2 * lines / (contrast + 1e-3)).permute(0, 2, 3, 1)


class PatchNet(TimmBackbone):
    """Outputs the embedding, then the flattened codes. Train it with `PatchLoss`; match with `PatchMatcher`."""

    def __init__(
        self,
        name: str = "mobilenetv4_conv_small",
        pretrained: bool = True,
        embedding_size: int = 512,
        dropout: float = 0.4,
    ) -> None:
        super().__init__(name, pretrained, CELLS * STRIDE, 1, 16, embedding_size, dropout)
        self.codes = LineCodes()

    def forward(self, images: Tensor) -> Tensor:
        return torch.cat([full_width(super().forward(images)), self.codes(images).flatten(1)], dim=1)


def split_output(outputs: Tensor) -> tuple[Tensor, Tensor]:
    return outputs[:, :-CODE_SIZE], outputs[:, -CODE_SIZE:].unflatten(1, (CELLS, CELLS, PLANES))


def patch_agreement(codes: Tensor, patches: Tensor, reach: int) -> Tensor:
    """N×S×S×16×M: each patch of N codes, at each of S×S shifts, against the `patches_of` M others.

    A perfect match gives about 1.
    """
    device, shifts = codes.device, 2 * reach + 1
    starts = torch.arange(PATCHES, device=device)[:, None] * PATCH + torch.arange(shifts, device=device)
    cells = starts[..., None] + torch.arange(PATCH, device=device)  # in the padded map
    # Cells past the edge are zeros. The square root keeps an impostor's spread the same at every shift.
    scale = (((cells >= reach) & (cells < CELLS + reach)).sum(-1, keepdim=True) * PATCH * PLANES).rsqrt()
    padded = F.pad(codes, (0, 0, reach, reach, reach, reach))
    across = padded.index_select(2, cells.flatten()).flatten(2).unflatten(2, (PATCHES, shifts, PATCH * PLANES)) * scale
    volume = (
        _slide_by_convolution(across, patches) if eager_on_cpu(codes) else _slide_by_product(across, patches, cells)
    )
    return volume * scale.repeat_interleave(PATCHES, 0).transpose(0, 1)[:, None]


def _slide_by_product(across: Tensor, patches: Tensor, cells: Tensor) -> Tensor:
    """From the N×rows×4×S×48 shifts across, adds the shifts down. `cells` are the rows that each one reads."""
    across, shifts = across.permute(2, 0, 3, 1, 4).contiguous(), across.shape[3]
    volumes = [
        across.index_select(3, rows.flatten()).reshape(PATCHES, -1, patches.shape[2]) @ others.mT
        for rows, others in zip(cells, patches.split(PATCHES))  # a row of patches at a time
    ]
    return torch.cat(volumes).unflatten(1, (-1, shifts, shifts)).permute(1, 3, 2, 0, 4)


def _slide_by_convolution(across: Tensor, patches: Tensor) -> Tensor:
    """The same, with the patches as filters. That copies less, but phones' runtimes need filters to be constant."""
    windows = across.unfold(1, PATCH + across.shape[3] - 1, PATCH).permute(0, 5, 3, 1, 2, 4).flatten(3)
    filters = patches.reshape(-1, PATCH, 1, PATCH * PLANES)
    volume = F.conv2d(windows.permute(0, 3, 1, 2), filters.permute(0, 3, 1, 2), groups=len(patches))
    return volume.permute(0, 2, 3, 1).unflatten(3, (len(patches), -1))


def patches_of(codes: Tensor) -> Tensor:
    """16×N×384."""
    patches = codes.unflatten(2, (PATCHES, PATCH)).unflatten(1, (PATCHES, PATCH))
    return patches.permute(1, 3, 0, 2, 4, 5).flatten(3).flatten(0, 1)
