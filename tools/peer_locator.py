"""MediaPipe Hands as a locator. Its pinned NumPy and protobuf can't share our environment, so it runs in its own."""

import json
import os
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import torch

from palm_lightning.errors import FailedScan
from palm_lightning.geometry import order_gaps
from palm_lightning.images import Photo
from palm_lightning.interfaces import Located, Locator

_KNUCKLES, _MIDDLE_JOINTS = slice(5, 18, 4), slice(6, 19, 4)
_WEB = 0.35  # how far a gap lies from the knuckles towards the fingers' middle joints


class MediaPipe(Locator):
    def __init__(self, python: str) -> None:
        self.python = python

    def locate(self, photo: Photo) -> Located:
        server = _server(self.python, os.getpid())
        assert server.stdin and server.stdout
        with tempfile.NamedTemporaryFile() as file:
            Path(file.name).write_bytes(photo.content)
            print(file.name, file=server.stdin, flush=True)
            answer = server.stdout.readline()
        if not answer:
            raise SystemExit(f"MediaPipe stopped. Does {self.python} have mediapipe 0.10.21?")
        if not (points := json.loads(answer)):
            raise FailedScan.because("no_hand")
        landmarks = torch.tensor(points)
        bases = landmarks[_KNUCKLES].lerp(landmarks[_MIDDLE_JOINTS], _WEB)
        return Located(order_gaps((bases[1:] + bases[:-1]) / 2, landmarks[0], ""))


@cache
def _server(python: str, _process: int) -> subprocess.Popen[str]:
    """One for each process, since shards are cut by several. It ends when its input does."""
    script, pipe = Path(__file__).with_name("mediapipe_hands.py"), subprocess.PIPE
    return subprocess.Popen([python, "-I", script], stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, text=True)
