"""Taking faint stripes of light off a palm. They cross two strangers' lines alike, and pass for shared detail."""

import math

import torch
from torch import Tensor, nn

from palm_lightning.transforms.camera import blurred

_DEEPEST = 0.05  # the mean change of brightness under stripes that are about 8% deep


class PatternFilter(nn.Module):
    """Levels the peaks of each image's spectrum. Skin has none, so a clean palm stays nearly as it is.

    Args:
        size: The images' side.
        peak: How many times stronger than its neighbours a wave must be to count as a pattern.
    """

    cosines: Tensor
    sines: Tensor
    window: Tensor

    def __init__(self, size: int, peak: float) -> None:
        super().__init__()
        self.peak = peak
        # Hartley's transform, which is real and so exports. Its frequencies lie around 0, so a flip negates them.
        steps = torch.arange(size, dtype=torch.float64) - (size - 1) / 2
        phases, window = 2 * math.pi / size * torch.outer(steps, steps), (math.pi * steps / (1.13 * size)).cos()
        constants = {"cosines": phases.cos(), "sines": phases.sin(), "window": torch.outer(window, window)}
        for name, value in constants.items():
            self.register_buffer(name, value.float(), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        light = original = (images + 0.02).log()
        for _ in range(3):  # a pass leaves up to a third of broad stripes, which is worse than all of them
            light = light - self._pattern(light)
        # Deep stripes stay, since `PointWeights` silences them but would miss the trace that they leave.
        deep = (original - light).abs().mean((1, 2, 3), keepdim=True) > _DEEPEST
        return torch.where(deep, images, (light.exp() - 0.02).clamp(0, 1))

    def _pattern(self, light: Tensor) -> Tensor:
        waves = self._transformed((light - blurred(light, 4)) * self.window)
        power = waves.square() + waves.flip(2, 3).square()
        usual = 1.78 * blurred(power.clamp(min=1e-12).log(), 5).exp()  # the factor makes a geometric mean a plain one
        excess = (blurred(power, 0.7) / usual).clamp(min=1)
        near_peak = (6 * blurred((excess / self.peak - 1).clamp(0, 1), 1.2)).clamp(max=1)
        return self._transformed(waves * near_peak * (1 - 1 / excess)) / self.window

    def _transformed(self, planes: Tensor) -> Tensor:
        """Its own inverse."""
        cos, sin = self.cosines, self.sines
        return (cos @ planes @ (cos + sin) + sin @ planes @ (cos - sin)) / len(cos)
