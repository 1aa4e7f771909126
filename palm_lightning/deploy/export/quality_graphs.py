"""The source of the two graphs that `quality` runs. After a change, write them again with `tools/pack_quality.py`.

Two poor photos look alike to most matchers: blur leaves only the principal lines, which many people share, and a
pattern of light covers both palms alike. Those matchers get the strict check. One that gives poor skin a low score
by itself gets the lenient check, which refuses only what its owner would be rejected for, and doubts faint stripes.
"""

import math
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from palm_lightning.deploy.export.graphs import Graph
from palm_lightning.quality import MOST_DOUBT
from palm_lightning.reasons import FLAWS

_SIDE, _MARGIN = 64, 16  # ROIs are judged at this size, which holds the wrinkles and little of the camera's noise
_CYCLES, _BANDWIDTH = 11.7, 3.6  # of the line filters, in cycles across the ROI
_DARKEST, _BLURRIEST, _MOST_REDUNDANT = 0.08, 0.2, 100
_BLURRIEST_TO_ENROL, _MOST_DOUBT_TO_ENROL = 0.4, 3
_FAINTEST_TO_ENROL = 0.22  # the wrinkles' median contrast, in grey levels out of 255
# Of an ROI's side in the photo. With fewer than the first, it can prove nothing. With fewer than the second, the
# cure for a blur is to come closer.
_LEAST_PIXELS, _FEW_PIXELS = 40, 80


class Assess(nn.Module):
    def forward(self, roi: Tensor, span: Tensor, strict: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The fields of `Quality`, for a C×S×S ROI whose side spans this many pixels of its photo."""
        grey = roi.mean(0)
        clipped, shrink = (grey > 0.98).float().mean(), _shrinking(grey.shape[0])
        light = (shrink @ grey @ shrink.T + 0.02).log()
        detail = _detail(light)
        sharpness, (redundancy, strongest_wave) = _sharpness(detail), _redundancy(light)
        fine, broad = _contrasts(light)
        # Where blur has left nothing, a JPEG's bands pass for wrinkles in `_sharpness`. Sharp skin has a ratio of 0.7.
        blurred = (sharpness < _BLURRIEST) | (fine < 0.42 * broad)
        texture = torch.where(strongest_wave > 0.03 + 0.05 * blurred, _code("patterned"), _code("blurred"))

        # Each runs from where clean photos end to where the line codes of strangers often agree.
        shares = [
            ((0.9 - sharpness) / 0.9).relu() + ((redundancy - 3.1) / 3).relu(),
            (_edge(light) - 0.05) / (0.1 - 0.05),
            ((clipped - 0.02) / 0.1).clamp(max=0.9),  # the rest of the palm may still prove enough
        ]
        share, worst = torch.stack(shares).max(0)
        flaw = torch.where(worst == 0, texture, torch.where(worst == 1, _code("shadowed"), _code("overexposed")))
        # Stripes that are too faint to refuse still cross two strangers' lines alike.
        share = torch.where(strict, share, ((strongest_wave - 0.018) / 0.024).clamp(max=0.9))
        flaw, doubt = torch.where(strict, flaw, _code("patterned")), MOST_DOUBT * share.relu()

        washed_out = torch.where((clipped > 0.1) & (texture == _code("blurred")), _code("overexposed"), texture)
        shows_blur = torch.full((), grey.shape[0]) >= _SIDE  # a smaller ROI doesn't hold what blur removes
        doubt = doubt * shows_blur
        for refused, cause in (
            ((blurred | (redundancy > _MOST_REDUNDANT)) & shows_blur, washed_out),
            (clipped > 0.6, _code("overexposed")),
            ((grey < _DARKEST).float().mean() > 0.5, _code("dark")),
            (span < _LEAST_PIXELS, _code("too_far")),
        ):
            flaw, doubt = torch.where(refused, cause, flaw), torch.where(refused, math.inf, doubt)

        brightness = grey.mean()
        faint = 255 * brightness * fine < _FAINTEST_TO_ENROL  # as against a window, where a JPEG keeps no wrinkles
        poor = torch.where(faint & (brightness < 0.35), _code("dark"), _code("blurred"))
        poor = poor * ((faint | (sharpness < _BLURRIEST_TO_ENROL) | _is_shaken(detail)) & shows_blur)
        flaws = torch.cat([flaw * (doubt > 0), torch.where(doubt >= _MOST_DOUBT_TO_ENROL, flaw, poor)])
        # The few pixels of a small palm make a blur, or a pattern of their own.
        coarse = (span < _FEW_PIXELS) & ((flaws == _code("blurred")) | (flaws == _code("patterned")))
        flaw, enrolment_flaw = torch.where(coarse, _code("too_far"), flaws).int().split(1)
        return flaw, doubt, enrolment_flaw


class Diagnose(nn.Module):
    def forward(self, pixels: Tensor) -> Tensor:
        """The flaw of a whole H×W×C uint8 photo, as a position in `FLAWS`."""
        side = 2 * _SIDE
        steps = torch.arange(2 * side) / (2 * side - 1)
        rows, columns = ((steps * (length - 1)).round().long() for length in pixels.shape[:2])
        small = F.avg_pool2d(pixels.index_select(0, rows).index_select(1, columns).float().permute(2, 0, 1), 2) / 255
        grey = small.mean(0)
        brightest = _quantile(grey, 0.98)
        white = (_quantile(small.amax(0), 0.02) > 0.94) & (_quantile(grey, 0.5) > 0.9)
        scales = [_blurred(grey, sigma)[4:-4, 4:-4] for sigma in (0.5, 1, 2, 4)]
        fine, _, broad = (_quantile((finer - broader).abs(), 0.995) for finer, broader in pairwise(scales))
        # A blank wall has no edges at all. A blurred photo has broad ones alone.
        flaw = _code("blurred") * ((broad > 0.03 * brightest) & (fine < 0.25 * broad))
        return torch.where(
            brightest < 1.5 * _DARKEST, _code("dark"), torch.where(white, _code("overexposed"), flaw)
        ).int()


def quality_graphs() -> dict[str, Graph]:
    inputs = {"roi": torch.zeros(3, 128, 128), "span": torch.zeros(1), "strict": torch.ones(1, dtype=torch.bool)}
    photo = {"pixels": torch.zeros(48, 64, 3, dtype=torch.uint8)}
    return {
        "assess": Graph(Assess().eval(), inputs, {"roi": (0, 1, 2)}, ("flaw", "doubt", "enrolment_flaw")),
        "diagnose": Graph(Diagnose().eval(), photo, {"pixels": (0, 1, 2)}, ("flaw",)),
    }


def _code(flaw: str) -> int:
    return FLAWS.index(flaw)


def _detail(light: Tensor) -> Tensor:
    """It counts relative to its surroundings, so that deep lines don't hide faint wrinkles."""
    detail = light - _blurred(light, 1.6)
    return (detail / (_blurred(detail.abs(), 3) + 1e-3)).tanh()


def _is_shaken(detail: Tensor) -> Tensor:
    """A moving hand keeps only the wrinkles that run its way. Still skin gives about 0.25."""
    down, across = _slopes(detail[1:-1, 1:-1])
    xx, yy, xy = (across**2).sum(), (down**2).sum(), (across * down).sum()
    return ((xx - yy) ** 2 + 4 * xy**2).sqrt() > 0.57 * (xx + yy)


def _sharpness(detail: Tensor) -> Tensor:
    """The power of the wrinkles over that of the broad lines. Sharp skin gives about 1.3.

    A camera's noise would pass for wrinkles, so its level, which the highest frequencies show, is taken off.
    """
    window = (math.pi * (torch.arange(_SIDE) + 1) / (_SIDE + 1)).sin()  # or the image's border would count as a line
    power, steps = _power((detail - detail.mean()) * window * window[:, None]), _frequencies(_SIDE)
    cycles = (steps**2 + steps[:, None] ** 2).sqrt()
    noise = (power * (cycles > 30)).sum() / (cycles > 30).float().sum()
    return ((power - noise) * ((cycles > 11) & (cycles < 20))).sum() / ((power * (cycles < 9)).sum() + 1)


def _contrasts(light: Tensor) -> tuple[Tensor, Tensor]:
    """Of the fine and of the broad detail."""
    scales = [_blurred(light, sigma)[6:-6, 6:-6] for sigma in (0.8, 1.6, 3.2)]
    fine, broad = (_quantile((finer - broader).abs(), 0.5) for finer, broader in pairwise(scales))
    return fine, broad


def _redundancy(light: Tensor) -> tuple[Tensor, Tensor]:
    """How few waves make up the palm's lines, and the strongest wave's share.

    The first is in proportion to the variance of two such palms' chance agreement. Sharp skin gives about 2.6.
    """
    padded, inside = F.pad((light - light.mean())[None], (_MARGIN,) * 4, "replicate"), slice(_MARGIN, -_MARGIN, 2)
    # The real part plus the imaginary one is Hartley's transform, which is its own inverse.
    filtered = torch.add(*_spectrum(padded)) * _line_filters()
    lines = torch.add(*_spectrum(filtered))[:, inside, inside] / padded.numel()
    power = _power((2 * lines / (_blurred(lines.abs().mean(0), 1.4) + 1e-4)).tanh()).sum(0)
    power = power / (power.sum() + 1)  # a blank image has no waves
    return 1000 * power.square().sum(), power.max()


def _edge(light: Tensor) -> Tensor:
    """The steepness of a step in brightness that runs through the palm's middle. A crease is no step."""
    down, across = _slopes(_blurred(light, 2)[_MARGIN - 1 : 1 - _MARGIN, _MARGIN - 1 : 1 - _MARGIN])
    return _quantile((down**2 + across**2).sqrt(), 0.95)


def _slopes(image: Tensor) -> tuple[Tensor, Tensor]:
    """Downwards and across, of all but the outermost pixels."""
    return (image[2:, 1:-1] - image[:-2, 1:-1]) / 2, (image[1:-1, 2:] - image[1:-1, :-2]) / 2


def _line_filters() -> Tensor:
    """The spectra of Gabor filters in six directions, with no response to even light."""
    side = _SIDE + 2 * _MARGIN
    x, angles = _frequencies(side) * (_SIDE / side), torch.arange(6)[:, None, None] * (math.pi / 6)
    y = x[:, None]
    apart = [(x - cycles * angles.cos()) ** 2 + (y - cycles * angles.sin()) ** 2 for cycles in (_CYCLES, -_CYCLES)]
    lobes = (-torch.stack(apart) / (2 * _BANDWIDTH**2)).clamp(min=-30).exp().sum(0)
    return lobes * (1 - (-(x**2 + y**2) / 4).exp())


def _frequencies(side: int) -> Tensor:
    return ((torch.arange(side) + side // 2) % side - side // 2).float()


def _spectrum(planes: Tensor) -> tuple[Tensor, Tensor]:
    """Real and imaginary parts, by matrix products, which every runtime has."""
    side = planes.shape[-1]
    phases = (torch.arange(side) * torch.arange(side)[:, None] % side) * (2 * math.pi / side)
    cos, sin = phases.cos(), phases.sin()
    even, odd = planes @ cos, planes @ sin
    return cos @ even - sin @ odd, cos @ odd + sin @ even


def _power(planes: Tensor) -> Tensor:
    real, imaginary = _spectrum(planes)
    return real**2 + imaginary**2


def _quantile(values: Tensor, share: float) -> Tensor:
    rank, between = divmod((1 - share) * (values.numel() - 1), 1)
    largest = values.flatten().topk(int(rank) + 2).values
    return largest[-2] + between * (largest[-1] - largest[-2])


def _blurred(image: Tensor, sigma: float) -> Tensor:
    steps = torch.arange(image.shape[-1])
    apart = (steps - steps[:, None]).abs() / sigma
    weights = (-0.5 * apart.clamp(max=5) ** 2).exp() * (apart < 5)
    matrix = weights / weights.sum(1, keepdim=True)
    return matrix @ image @ matrix.T


def _shrinking(side: int) -> Tensor:
    """The matrix that averages one axis down to `_SIDE` pixels."""
    edges, pixels = torch.arange(_SIDE + 1.0)[:, None] * side / _SIDE, torch.arange(side).float()
    return (torch.minimum(edges[1:], pixels + 1) - torch.maximum(edges[:-1], pixels)).relu() * _SIDE / side
