"""Reading and decoding uploads in bounded memory, however many arrive at once."""

import asyncio
import io
import math
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

import numpy as np
from starlette.requests import ClientDisconnect, Request

from palm_lightning.deploy.bundle import working_pixels
from palm_lightning.errors import InputError
from palm_lightning.images import Photo

T = TypeVar("T")

MAX_PIXELS = 52_000_000  # of a photo that has to be decoded whole. Phones save up to 50 million as HEIC
READING_SECONDS = 120  # or a stalled upload would keep its place for ever
_SMALL_BYTES, _SMALL_PIXELS = 1_000_000, 3_000_000  # the app's own frames, which never wait behind a large photo


class TooSlow(InputError):
    pass


class Uploads:
    """An upload that has to wait is left unread, so it stays with its sender."""

    def __init__(self) -> None:
        self.small, self.large = asyncio.Semaphore(32), asyncio.Semaphore(2)
        # Few threads, and always the same, since each keeps the memory that it once needed.
        self.workers, self.large_decoder = ThreadPoolExecutor(4), ThreadPoolExecutor(1)

    async def handle(self, request: Request, work: Callable[[bytes], T]) -> T:
        async with self.small if int(request.headers.get("content-length", 0)) <= _SMALL_BYTES else self.large:
            try:
                return await asyncio.wrap_future(self.workers.submit(work, await _body(request)))
            except Exception as error:
                _release_photos(error)
                raise

    def decoded(self, content: bytes, name: str = "The upload") -> tuple[np.ndarray, np.ndarray]:
        """As `working_pixels`."""
        opened = partial(Photo, content, name, MAX_PIXELS)
        # Only a JPEG is sure to tell its upright size without being decoded.
        if content.startswith(b"\xff\xd8") and math.prod((photo := opened()).size) <= _SMALL_PIXELS:
            return working_pixels(photo)
        return self.large_decoder.submit(lambda: working_pixels(opened())).result()


async def _body(request: Request) -> bytes:
    content = io.BytesIO()  # which grows in place, where joining the chunks would hold them twice
    try:
        async with asyncio.timeout(READING_SECONDS):
            async for chunk in request.stream():
                content.write(chunk)
    except (TimeoutError, ClientDisconnect) as error:
        raise TooSlow(f"The upload didn't arrive within {READING_SECONDS} s.") from error
    return content.getvalue()


def _release_photos(error: BaseException | None) -> None:
    """A traceback holds every frame's variables in a cycle, which only a rare full collection would free."""
    while error:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__
