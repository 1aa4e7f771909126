"""Whether an ROI can support a decision.

The checks are two packaged graphs, so that Python, a browser and a phone judge alike, and every bundle is guarded,
however old. `deploy.export.quality_graphs` is their source.
"""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from palm_lightning.errors import FailedScan
from palm_lightning.reasons import FLAWS
from palm_lightning.sessions import Session, open_session

GRAPHS = {name: Path(__file__).parent / "weights" / f"{name}.onnx" for name in ("assess", "diagnose")}
MOST_DOUBT = 5


@dataclass(frozen=True)
class Quality:
    """
    Args:
        flaw: The ROI's worst flaw, as a key of `REASONS`.
        doubt: By how many powers of ten that flaw may raise the false accept rate.
        enrolment_flaw: Why the ROI can't be enrolled. That takes a better photo than one attempt does.
    """

    flaw: str | None = None
    doubt: float = 0.0
    enrolment_flaw: str | None = None

    @property
    def refused(self) -> bool:
        return self.doubt >= MOST_DOUBT

    def failure(self) -> FailedScan:
        assert self.flaw
        return FailedScan.because(self.flaw)


def assess(roi: np.ndarray, strict: bool = True, span: float = np.inf) -> Quality:
    """Of a C×S×S ROI from 0 to 1, whose side spans this many pixels of its photo."""
    inputs = {"roi": np.asarray(roi, np.float32), "span": np.array([span], np.float32), "strict": np.array([strict])}
    flaw, doubt, enrolment_flaw = _session("assess").run(None, inputs)
    return Quality(FLAWS[flaw.item()], doubt.item(), FLAWS[enrolment_flaw.item()])


def failure_to_find(pixels: np.ndarray, reason: str) -> FailedScan:
    """Why no open palm was found in H×W×C uint8 pixels. A flaw of the whole photo comes before the detector's `reason`.

    In the dark or in a blur a detector misses a hand that is there, or takes a palm with no lines for the back of one.
    """
    (flaw,) = _session("diagnose").run(None, {"pixels": pixels})
    return FailedScan.because(FLAWS[flaw.item()] or reason)


@cache
def _session(name: str) -> Session:
    return open_session(GRAPHS[name].read_bytes())
