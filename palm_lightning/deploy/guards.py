"""What stands between the network and the app's handlers."""

import math
import secrets
import threading
import time
from collections import deque
from collections.abc import Callable
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from palm_lightning.deploy.decisions import Decision
from palm_lightning.errors import FailedScan, InputError

HEALTH = "/api/health"
FAILURES_A_MINUTE = 5  # for one name. A client may fail four times as often, over all names
MAX_UPLOAD = 60_000_000  # three photos of 15 MB, as base64
LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; form-action 'none'; base-uri 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    """Refuses a request before any of its body is read."""

    def __init__(self, app: ASGIApp, token: str | None, host: str) -> None:
        self.app, self.token, self.hosts = app, token, (*LOOPBACK_NAMES, host)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        refusal = self._refusal(scope["path"], Headers(scope=scope)) if scope["type"] == "http" else None
        app = JSONResponse({"error": refusal[1]}, refusal[0]) if refusal else self.app
        await app(scope, receive, send_with_headers)

    def _refusal(self, path: str, headers: Headers) -> tuple[int, str] | None:
        host = headers.get("host", "")
        # Another site can point its own name at 127.0.0.1, and would then count as the same origin.
        if not self.token and host.rpartition(":")[0].strip("[]") not in self.hosts and host not in self.hosts:
            return 403, "This server answers only as localhost."
        if not path.startswith("/api/") or path == HEALTH:
            return None
        foreign = "origin" in headers and urlsplit(headers["origin"]).netloc != host
        if foreign or headers.get("sec-fetch-site", "none") not in ("same-origin", "none"):
            return 403, "Requests from other sites are refused."
        if self.token and not secrets.compare_digest(
            headers.get("authorization", "").encode(), f"Bearer {self.token}".encode()
        ):
            return 401, "Open the whole address that `serve` printed, token included."
        if "transfer-encoding" in headers:
            return 411, "Uploads must state their length."
        if int(headers.get("content-length", 0)) > MAX_UPLOAD:
            return 413, f"Uploads are limited to {MAX_UPLOAD // 10**6} MB."
        return None


class TooManyFailures(InputError):
    def __init__(self, seconds: float) -> None:
        self.retry_after = math.ceil(seconds)
        super().__init__(f"Too many failed attempts. Try again in {self.retry_after} s.")


class Attempts:
    """Each failed attempt is another chance of a false accept, so only a few a minute are allowed."""

    def __init__(self) -> None:
        self.by_name, self.by_client = FailureLimit(FAILURES_A_MINUTE), FailureLimit(4 * FAILURES_A_MINUTE)
        self.lock = threading.Lock()  # so that attempts made at the same moment all count

    def counted(self, name: str | None, client: str, decide: Callable[[], Decision]) -> Decision:
        """A client's searches among everyone, which have no name, count as one name."""
        name = name or f"\0{client}"
        with self.lock:
            if wait := max(self.by_name.wait(name), self.by_client.wait(client)):
                raise TooManyFailures(wait)
            try:
                decision = decide()
            except FailedScan:  # a score in doubt counts too, or it could be tried without end
                self._fail(name, client)
                raise
            if not decision.match:
                self._fail(name, client)
            return decision

    def _fail(self, name: str, client: str) -> None:
        self.by_name.fail(name)
        self.by_client.fail(client)


class FailureLimit:
    def __init__(self, most: int, seconds: float = 60) -> None:
        self.most, self.seconds = most, seconds
        self.failures: deque[tuple[float, str]] = deque()

    def wait(self, key: str) -> float:
        """The seconds until this key may try again."""
        now = time.monotonic()
        while self.failures and self.failures[0][0] <= now - self.seconds:
            self.failures.popleft()
        times = [moment for moment, failed in self.failures if failed == key]
        return times[-self.most] + self.seconds - now if len(times) >= self.most else 0

    def fail(self, key: str) -> None:
        self.failures.append((time.monotonic(), key))
