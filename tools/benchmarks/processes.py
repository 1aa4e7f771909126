"""Running a whole command, for its time and peak memory."""

import subprocess
import sys
from pathlib import Path

from benchmarks.case import MAXRSS_PER_MB, Timing

# A child's peak memory starts at its parent's, so a bare Python stands between the benchmark and the command.
_MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run([sys.executable, *sys.argv[1:]], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
PALM = ("-m", "palm_lightning")


def python(folder: Path, *arguments: object) -> Timing:
    output = subprocess.check_output([sys.executable, "-c", _MEASURE, *map(str, arguments)], cwd=folder)
    seconds, peak = map(float, output.split())
    return Timing(seconds, peak_mb=peak / MAXRSS_PER_MB)


def command(folder: Path, *arguments: object) -> Timing:
    return python(folder, *PALM, *arguments)


def median_run(arguments: tuple[str, ...], folder: Path) -> Timing:
    return sorted((python(folder, *arguments) for _ in range(3)), key=lambda timing: timing.value)[1]
