"""The web app (DeepMPV+, section 5.5). Photos stay in memory, and are never written to disk."""

import math
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal

from fastapi import Depends, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from pydantic import Base64Bytes, BaseModel

from palm_lightning.deploy.decisions import Decision, PalmVerifier
from palm_lightning.deploy.gallery import AlreadyEnrolled, NotEnrolled, checked_name
from palm_lightning.deploy.guards import FailureLimit, Guard
from palm_lightning.errors import FailedScan, InputError
from palm_lightning.images import Photo

Hand = Literal["left", "right", "unspecified"]


class TooManyFailures(InputError):
    pass


_STATUS = {AlreadyEnrolled: 409, NotEnrolled: 404, TooManyFailures: 429, InputError: 400}


class Enrolment(BaseModel):
    name: str
    hand: Hand = "unspecified"
    photos: list[Base64Bytes]
    replace: bool = False


async def _body(request: Request) -> bytes:
    return await request.body()


Upload = Annotated[bytes, Depends(_body)]


def create_app(palms: PalmVerifier, token: str | None = None, host: str = "127.0.0.1") -> FastAPI:
    app = FastAPI(openapi_url=None)  # the documentation pages would load scripts from elsewhere
    app.add_middleware(Guard, token=token, host=host)
    decoding, deciding = (threading.Semaphore(2), threading.Lock())  # two large photos at a time bound the memory
    by_name, by_client = FailureLimit(5), FailureLimit(20)

    def answer(status: int = 200, **content: Any) -> JSONResponse:
        return JSONResponse(content | {"warning": palms.bundle.warning}, status)

    for kind, status in _STATUS.items():
        app.add_exception_handler(kind, lambda _, error, status=status: answer(status, error=str(error)))  # type: ignore[misc]

    @app.exception_handler(FailedScan)
    def failed(_: Request, error: FailedScan) -> JSONResponse:
        return answer(422, **error.answer())

    @app.exception_handler(RequestValidationError)
    def malformed(_: Request, error: RequestValidationError) -> JSONResponse:
        first = error.errors()[0]  # and not the default answer, which would echo the photos
        return answer(400, error=f"{'.'.join(map(str, first['loc']))}: {first['msg']}")

    def attempt(request: Request, name: str, content: bytes, decide: Callable[..., Decision]) -> JSONResponse:
        client = request.client.host if request.client else ""
        with decoding:
            scan = palms.bundle.scan(Photo(content, "The upload"))
        with deciding:  # so that attempts made at the same moment all count
            if wait := max(by_name.wait(name), by_client.wait(client)):
                raise TooManyFailures(f"Too many failed attempts. Try again in {math.ceil(wait)} s.")
            decision = None
            with suppress(FailedScan):  # a score in doubt counts as a failure, or it could be tried without end
                decision = decide(scan)
            if not (decision and decision.match):
                by_name.fail(name)
                by_client.fail(client)
        if not decision:
            raise scan.quality.failure()
        # Without the score, which would let a forger improve a fake step by step.
        return answer(**{key: value for key, value in asdict(decision).items() if key not in ("score", "threshold")})

    @app.post("/api/locate")
    def locate(content: Upload) -> JSONResponse:
        with decoding:
            found = palms.bundle.locate(Photo(content, "The upload"))
        return answer(frame=found.frame.tolist(), corners=found.corners.tolist(), confidence=found.confidence)

    @app.post("/api/verify")
    def verify(request: Request, name: str, content: Upload) -> JSONResponse:
        return attempt(request, checked_name(name), content, lambda scan: palms.verify(name, scan))

    @app.post("/api/identify")
    def identify(request: Request, content: Upload) -> JSONResponse:
        return attempt(request, f"\0{request.client and request.client.host}", content, palms.identify)

    @app.post("/api/palms")
    def enroll(enrolment: Enrolment) -> JSONResponse:
        with decoding:
            photos = [Photo(content, f"Photo {number}") for number, content in enumerate(enrolment.photos[:9], 1)]
            palms.enroll(enrolment.name, photos, enrolment.hand, enrolment.replace)
        return answer(201, enrolled=True)

    @app.get("/api/palms")
    def listing(name: str = "") -> JSONResponse:
        hands = [palm.hand for palm in palms.gallery.palms(palms.gallery.ids(name))] if name.strip() else []
        return answer(hands=hands)

    @app.delete("/api/palms")
    def delete(name: str, hand: Hand | None = None) -> JSONResponse:
        return answer(deleted=palms.gallery.delete(name, hand))

    app.mount("/", StaticFiles(directory=Path(__file__).parent / "page", html=True))
    return app
