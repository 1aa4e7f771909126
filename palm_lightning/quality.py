"""Whether an ROI can support a decision. It needs only NumPy, so that it guards every bundle, however old.

Two poor photos look alike to most matchers: blur leaves only the principal lines, which many people share, and a
pattern of light covers both palms alike. Those matchers get the strict check. One that gives poor skin a low score
by itself gets the lenient check, which refuses only what its owner would be rejected for, and doubts faint stripes.
"""

from dataclasses import dataclass
from functools import cache
from itertools import pairwise

import numpy as np

from palm_lightning.errors import FailedScan

_SIDE, _MARGIN = 64, 16  # ROIs are judged at this size, which holds the wrinkles and little of the camera's noise
_CYCLES, _BANDWIDTH = 11.7, 3.6  # of the line filters, in cycles across the ROI
_DARKEST, _BLURRIEST, _MOST_REDUNDANT = 0.08, 0.2, 100
_MOST_DOUBT = 5


@dataclass(frozen=True)
class Quality:
    """
    Args:
        flaw: The ROI's worst flaw, as a key of `REASONS`.
        doubt: By how many powers of ten that flaw may raise the false accept rate.
    """

    flaw: str | None = None
    doubt: float = 0.0

    @property
    def refused(self) -> bool:
        return self.doubt >= _MOST_DOUBT

    def failure(self) -> FailedScan:
        assert self.flaw
        return FailedScan.because(self.flaw)


def assess(roi: np.ndarray, strict: bool = True) -> Quality:
    """Of a C×S×S ROI from 0 to 1."""
    grey = roi.mean(0, dtype=np.float32)
    if np.median(grey) < _DARKEST:
        return Quality("dark", np.inf)
    clipped = float((grey > 0.98).mean())
    if clipped > 0.6:
        return Quality("overexposed", np.inf)
    if len(grey) < _SIDE:  # too small to show what blur removes
        return Quality()
    shrink = _shrinking(len(grey))
    light = np.log(shrink @ grey @ shrink.T + np.float32(0.02))
    sharpness, (redundancy, strongest_wave) = _sharpness(light), _redundancy(light)
    blurred = sharpness < _BLURRIEST or _is_smooth(light)
    texture = "patterned" if strongest_wave > (0.08 if blurred else 0.03) else "blurred"
    if blurred or redundancy > _MOST_REDUNDANT:
        return Quality("overexposed" if clipped > 0.1 and texture == "blurred" else texture, np.inf)
    if not strict:  # stripes that are too faint to refuse still cross two strangers' lines alike
        stripes = min(0.9, (strongest_wave - 0.018) / 0.024)
        return Quality("patterned", _MOST_DOUBT * stripes) if stripes > 0 else Quality()
    # Each runs from where clean photos end to where the line codes of strangers often agree.
    shares = {
        texture: max(0, (0.9 - sharpness) / 0.9) + max(0, (redundancy - 3.1) / 3),
        "shadowed": (_edge(light) - 0.05) / (0.1 - 0.05),
        "overexposed": min(0.9, (clipped - 0.02) / 0.1),  # the rest of the palm may still prove enough
    }
    flaw = max(shares, key=shares.__getitem__)
    return Quality(flaw, _MOST_DOUBT * float(shares[flaw])) if shares[flaw] > 0 else Quality()


def failure_to_find(pixels: np.ndarray, reason: str) -> FailedScan:
    """Why no open palm was found in H×W×C uint8 pixels. A flaw of the whole photo comes before the detector's `reason`.

    In the dark or in a blur a detector misses a hand that is there, or takes a palm with no lines for the back of one.
    """
    side = 2 * _SIDE
    rows, columns = (np.linspace(0, length - 1, 2 * side).round().astype(int) for length in pixels.shape[:2])
    small = pixels[rows[:, None], columns].reshape(side, 2, side, 2, -1).mean((1, 3), dtype=np.float32) / 255
    grey = small.mean(2)
    if (brightest := np.percentile(grey, 98)) < 1.5 * _DARKEST:
        return FailedScan.because("dark")
    if np.percentile(small.max(2), 2) > 0.94 and np.median(grey) > 0.9:
        return FailedScan.because("overexposed")
    scales = [_blurred(grey, sigma)[4:-4, 4:-4] for sigma in (0.5, 1, 2, 4)]
    fine, _, broad = (np.percentile(np.abs(finer - broader), 99.5) for finer, broader in pairwise(scales))
    # A blank wall has no edges at all. A blurred photo has broad ones alone.
    return FailedScan.because("blurred" if broad > 0.03 * brightest and fine < 0.25 * broad else reason)


def _sharpness(light: np.ndarray) -> float:
    """The power of the wrinkles over that of the broad lines. Sharp skin gives about 1.3.

    Detail counts relative to its surroundings, so that deep lines don't hide faint wrinkles. A camera's noise would
    pass for wrinkles, so its level, which the highest frequencies show, is taken off.
    """
    detail = light - _blurred(light, 1.6)
    detail = np.tanh(detail / (_blurred(np.abs(detail), 3) + 1e-3))
    window = np.hanning(_SIDE + 2)[1:-1] ** 0.5  # or the image's border would count as a line
    power = np.abs(np.fft.fft2((detail - detail.mean()) * window * window[:, None])) ** 2
    cycles = np.hypot(*np.meshgrid(*2 * [np.fft.fftfreq(_SIDE, 1 / _SIDE)]))
    wrinkles = power[(cycles > 11) & (cycles < 20)] - power[cycles > 30].mean()
    return float(wrinkles.sum() / (power[cycles < 9].sum() + 1))


def _is_smooth(light: np.ndarray) -> bool:
    """Where blur has left nothing, a JPEG's bands pass for wrinkles in `_sharpness`. Here they are too faint to."""
    scales = [_blurred(light, sigma)[6:-6, 6:-6] for sigma in (0.8, 1.6, 3.2)]
    fine, broad = (np.median(np.abs(finer - broader)) for finer, broader in pairwise(scales))
    return bool(fine < 0.42 * broad)  # sharp skin gives about 0.7


def _redundancy(light: np.ndarray) -> tuple[float, float]:
    """How few waves make up the palm's lines, and the strongest wave's share.

    The first is in proportion to the variance of two such palms' chance agreement. Sharp skin gives about 2.6.
    """
    padded = np.pad(light - light.mean(), _MARGIN, "edge")
    inside = slice(_MARGIN, -_MARGIN, 2)
    lines = np.fft.irfft2(np.fft.rfft2(padded) * _line_filters())[:, inside, inside]
    signs = np.tanh(2 * lines / (_blurred(np.abs(lines).mean(0), 1.4) + 1e-4))
    power = (np.abs(np.fft.fft2(signs)) ** 2).sum(0)
    power /= power.sum() + 1  # a blank image has no waves
    return 1000 * float((power**2).sum()), float(power.max())


def _edge(light: np.ndarray) -> float:
    """The steepness of a step in brightness that runs through the palm's middle. A crease is no step."""
    slopes = np.hypot(*np.gradient(_blurred(light, 2)))
    return float(np.percentile(slopes[_MARGIN:-_MARGIN, _MARGIN:-_MARGIN], 95))


@cache
def _line_filters() -> np.ndarray:
    """The spectra of Gabor filters in six directions, with no response to even light."""
    side = _SIDE + 2 * _MARGIN
    waves = _SIDE * (np.fft.rfftfreq(side) + 1j * np.fft.fftfreq(side)[:, None])
    centres = _CYCLES * np.exp(1j * np.pi * np.arange(6) / 6)[:, None, None]
    lobes = sum(np.exp(-0.5 * (np.abs(waves - sign * centres) / _BANDWIDTH) ** 2) for sign in (1, -1))
    return (lobes * (1 - np.exp(-(np.abs(waves) ** 2) / 4))).astype(np.float32)


def _blurred(image: np.ndarray, sigma: float) -> np.ndarray:
    matrix = _blurring(len(image), sigma)
    return matrix @ image @ matrix.T


@cache
def _blurring(side: int, sigma: float) -> np.ndarray:
    apart = np.abs(np.arange(side) - np.arange(side)[:, None]) / sigma
    weights = np.exp(-0.5 * apart**2) * (apart < 5)
    return (weights / weights.sum(1, keepdims=True)).astype(np.float32)


@cache
def _shrinking(side: int) -> np.ndarray:
    """The matrix that averages one axis down to `_SIDE` pixels."""
    edges, pixels = np.linspace(0, side, _SIDE + 1)[:, None], np.arange(side)
    shared = (np.minimum(edges[1:], pixels + 1) - np.maximum(edges[:-1], pixels)).clip(0)
    return (shared * _SIDE / side).astype(np.float32)
