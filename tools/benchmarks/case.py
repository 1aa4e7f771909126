"""What a benchmark case is."""

import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

MAXRSS_PER_MB = 2**20 if sys.platform == "darwin" else 2**10


@dataclass
class Timing:
    value: float
    result: list[float] = field(default_factory=list)  # what was computed, which both sides must agree on
    note: str = ""
    peak_mb: float = 0


@dataclass
class Case:
    """Each side gets a scratch folder. A unit that ends in /s is better high, and any other low."""

    name: str
    unit: str
    ours: Callable[[Path], Timing]
    baseline: Callable[[Path], Timing]
    tolerance: float = 1e-5


def median_seconds(work: Callable[[], Any], repeats: int = 3) -> tuple[float, Any]:
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds), result
