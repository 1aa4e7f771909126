"""`compare`, `enroll`, `move`, `verify` and `identify`. Each prints one line of JSON."""

import json
import os
from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from palm_lightning.cli.options import add_bundle_option, add_gallery_option
from palm_lightning.errors import FailedScan

if TYPE_CHECKING:
    from palm_lightning.deploy import PalmVerifier

NO_MATCH, FAILED_SCAN = 1, 3


def main(parser: ArgumentParser, arguments: list[str]) -> None:
    command = parser.prog.split()[-1]
    _add_options(parser, command)
    options = parser.parse_intermixed_args(arguments)
    # NumPy has little to do here. Its threads would cost time, and end the process with 1 where memory is short.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

    from palm_lightning.deploy import PalmVerifier

    palms = PalmVerifier(options.bundle, vars(options).get("gallery"), create=command in ("enroll", "move"))
    try:
        answer = _answer(palms, command, options)
        status = 0 if answer.get("match", True) else NO_MATCH
    except FailedScan as error:
        answer, status = error.answer() | {"error": f"Scan failed, try again: {error}."}, FAILED_SCAN
    print(json.dumps(answer | {"warning": palms.bundle.warning}))
    raise SystemExit(status)


def _add_options(parser: ArgumentParser, command: str) -> None:
    add_bundle_option(parser)
    if command == "compare":
        parser.add_argument("photos", nargs=2, type=Path, metavar="PHOTO")
        return
    add_gallery_option(parser)
    if command != "identify":
        parser.add_argument("name")
    if command in ("enroll", "move"):
        parser.add_argument("photos", nargs="+", type=Path, metavar="PHOTO", help="up to three, of one palm")
    else:
        parser.add_argument("photo", type=Path)
    if command == "enroll":
        parser.add_argument("--hand", choices=["left", "right"], default="unspecified", help="needed to enrol both")
        parser.add_argument("--replace", action="store_true", help="replace the enrolled palm, if this one succeeds")
    if command == "move":
        parser.add_argument("--from-gallery", type=Path, required=True, metavar="FILE", help="the old gallery")
        parser.add_argument("--from-bundle", metavar="BUNDLE", help="its bundle (default: the packaged starter)")


def _answer(palms: "PalmVerifier", command: str, options: Namespace) -> dict[str, Any]:
    match command:
        case "compare":
            return asdict(palms.compare(*options.photos))
        case "verify":
            return asdict(palms.verify(options.name, options.photo))
        case "identify":
            return asdict(palms.identify(options.photo))
        case "move":
            old = type(palms)(options.from_bundle, options.from_gallery, create=False)
            hand = palms.move(options.name, options.photos, old)
        case _:
            palms.enroll(options.name, options.photos, hand := options.hand, options.replace)
    return {"enrolled": options.name, "hand": hand, "templates": len(options.photos)}
