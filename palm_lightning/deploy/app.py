"""The web app (DeepMPV+, section 5.5). Photos stay in memory, and are never written to disk."""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles

from palm_lightning.deploy import schemas
from palm_lightning.deploy.bundle import TEMPLATES_PER_PALM, Scan
from palm_lightning.deploy.decisions import Decision, PalmVerifier
from palm_lightning.deploy.gallery import AlreadyEnrolled, NotEnrolled, UnusableGallery, checked_name
from palm_lightning.deploy.guards import HEALTH, Attempts, Guard, TooManyFailures
from palm_lightning.deploy.uploads import TooSlow, Uploads
from palm_lightning.errors import FailedScan, InputError
from palm_lightning.images import TooLarge

PAGE = Path(__file__).parent / "page"
_STATUS = {
    InputError: 400,
    NotEnrolled: 404,
    TooSlow: 408,
    AlreadyEnrolled: 409,
    TooLarge: 413,
    TooManyFailures: 429,
    UnusableGallery: 503,
}
_FAILURES: dict[int | str, dict[str, Any]] = {
    422: {"model": schemas.ScanFailure, "description": "The photo can't support a decision"},
    "default": {"model": schemas.Problem, "description": "Any other failure"},
}
_PHOTO = schemas.body_of("application/octet-stream", {"type": "string", "format": "binary"})
_ENROLMENT = schemas.body_of("application/json", schemas.Enrolment.model_json_schema())
_LISTED, _HEALTHY_SECONDS = 100, 2


def create_app(palms: PalmVerifier, token: str | None = None, host: str = "127.0.0.1") -> FastAPI:
    """Raises where the bundle is damaged, so that no user is the first to find out."""
    palms.bundle.check_health()
    # The documentation pages would load scripts from elsewhere.
    app = FastAPI(title="palm_lightning", version="1", docs_url=None, redoc_url=None)
    app.add_middleware(Guard, token=token, host=host)
    _explain_failures(app, palms)
    _add_health(app, palms)
    described_token = Depends(HTTPBearer(auto_error=False))  # `Guard` checks it
    app.include_router(_routes(palms), prefix="/api", dependencies=[described_token], responses=_FAILURES)
    app.mount("/", StaticFiles(directory=PAGE, html=True))
    return app


def _routes(palms: PalmVerifier) -> APIRouter:
    router, bundle, uploads, attempts = APIRouter(), palms.bundle, Uploads(), Attempts()

    async def attempt(request: Request, name: str | None, decide: Callable[[Scan], Decision]) -> schemas.Outcome:
        def work(content: bytes) -> Decision:
            scan = bundle.scan(uploads.decoded(content)[0])
            return attempts.counted(name, request.client.host if request.client else "", partial(decide, scan))

        return schemas.Outcome(**asdict(await uploads.handle(request, work)))

    @router.post("/locate", openapi_extra=_PHOTO)
    async def locate(request: Request) -> schemas.Located:
        """Finds the palm, and says what to change."""

        def work(content: bytes) -> schemas.Located:
            pixels, scale = uploads.decoded(content)
            found, flaw = bundle.locate(pixels, assessing=True).scaled(scale), None
            if (quality := found.quality) and quality.enrolment_flaw:
                failure = FailedScan.because(quality.enrolment_flaw)
                flaw = schemas.Flaw(reason=failure.reason, advice=failure.advice, refused=quality.refused)
            frame, corners = found.frame.tolist(), found.corners.tolist()
            return schemas.Located(
                frame=frame, corners=corners, confidence=found.confidence, flaw=flaw, warning=bundle.warning
            )

        return await uploads.handle(request, work)

    @router.post("/verify", openapi_extra=_PHOTO)
    async def verify(request: Request, name: str) -> schemas.Outcome:
        """Whether the photo shows one of this person's palms."""
        return await attempt(request, checked_name(name), partial(palms.verify, name))

    @router.post("/identify", openapi_extra=_PHOTO)
    async def identify(request: Request) -> schemas.Outcome:
        """Whose palm the photo shows."""
        return await attempt(request, None, palms.identify)

    @router.post("/palms", status_code=201, openapi_extra=_ENROLMENT)
    async def enroll(request: Request) -> schemas.Enrolled:
        """Enrols a palm from all of its photos, or changes nothing."""

        def work(content: bytes) -> None:
            asked = schemas.Enrolment.parsed(content)
            numbered = enumerate(asked.photos[: TEMPLATES_PER_PALM + 1], 1)  # one more is enough to be refused
            photos = [uploads.decoded(photo, f"Photo {number}")[0] for number, photo in numbered]
            palms.enroll(asked.name, photos, asked.hand, asked.replace)

        await uploads.handle(request, work)
        return schemas.Enrolled(warning=bundle.warning)

    @router.get("/palms")
    def listing(name: str = "", search: str = "") -> schemas.Listing:
        """The palms of the person called `name`, or else those whose names hold the text `search`."""
        named, part = name.strip() and checked_name(name), search.strip().casefold()
        entries = palms.gallery.entries()
        found = [each for each in entries if (each.name == named if named else part in each.name.casefold())]
        found.sort(key=lambda entry: (entry.name, entry.hand))
        listed = [schemas.EnrolledPalm.model_validate(entry._asdict()) for entry in found[:_LISTED]]
        hands = [palm.hand for palm in listed if named]
        return schemas.Listing(hands=hands, palms=listed, total=len(found), warning=bundle.warning)

    @router.delete("/palms")
    def delete(name: str, hand: schemas.Hand | None = None) -> schemas.Deleted:
        """Deletes one hand of a person, or all."""
        return schemas.Deleted(deleted=palms.gallery.delete(name, hand), warning=bundle.warning)

    return router


def _explain_failures(app: FastAPI, palms: PalmVerifier) -> None:
    def answer(status: int, content: dict[str, Any]) -> JSONResponse:
        headers = {"Retry-After": str(content["retry_after"])} if "retry_after" in content else {}
        return JSONResponse(content | {"warning": palms.bundle.warning}, status, headers)

    def refused(status: int, _: Request, error: Exception) -> JSONResponse:
        details = {key: value for key, value in vars(error).items() if key in schemas.Problem.model_fields}
        return answer(status, {"error": str(error), **details})

    for kind, status in _STATUS.items():
        app.add_exception_handler(kind, partial(refused, status))

    @app.exception_handler(FailedScan)
    def failed(_: Request, error: FailedScan) -> JSONResponse:
        return answer(422, error.answer())

    @app.exception_handler(RequestValidationError)
    def malformed(_: Request, error: RequestValidationError) -> JSONResponse:
        return answer(400, {"error": schemas.first_fault(error.errors())})


def _add_health(app: FastAPI, palms: PalmVerifier) -> None:
    lock, graphs_ran_at = threading.Lock(), time.monotonic()

    @app.get(HEALTH, responses={503: {"model": schemas.Health}})
    def health(response: Response) -> schemas.Health:
        """Runs every graph, and reads the gallery. It needs no token, so the cause of a failure goes to the log."""
        nonlocal graphs_ran_at
        try:
            palms.gallery.palms([])
            with lock:
                if time.monotonic() > graphs_ran_at + _HEALTHY_SECONDS:  # so that anyone's requests can't keep it busy
                    palms.bundle.check_health()
                    graphs_ran_at = time.monotonic()
        except Exception as error:
            logging.getLogger("uvicorn.error").error("The health check failed: %s", error)
            response.status_code = 503
        return schemas.Health(healthy=response.status_code != 503)
