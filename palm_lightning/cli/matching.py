"""`enroll`, `verify` and `identify`. Each prints one line of JSON."""

import json
from argparse import ArgumentParser
from dataclasses import asdict
from pathlib import Path
from typing import Any

from palm_lightning.cli.options import add_gallery_options
from palm_lightning.errors import FailedScan

NO_MATCH, FAILED_SCAN = 1, 3


def main(parser: ArgumentParser, arguments: list[str]) -> None:
    command = parser.prog.split()[-1]
    if command != "identify":
        parser.add_argument("name")
    if command == "enroll":
        parser.add_argument("photos", nargs="+", type=Path, metavar="PHOTO", help="up to three, of one palm")
        parser.add_argument("--hand", choices=["left", "right"], default="unspecified", help="needed to enrol both")
        parser.add_argument("--replace", action="store_true", help="reset a palm that is already enrolled")
    else:
        parser.add_argument("photo", type=Path)
    add_gallery_options(parser)
    options = parser.parse_intermixed_args(arguments)

    from palm_lightning.deploy import PalmVerifier

    palms = PalmVerifier(options.bundle, options.gallery, create=command == "enroll")
    answer: dict[str, Any]
    try:
        if command == "enroll":
            palms.enroll(options.name, options.photos, options.hand, options.replace)
            answer, status = ({"enrolled": options.name, "hand": options.hand, "templates": len(options.photos)}, 0)
        else:
            decision = (
                palms.verify(options.name, options.photo) if command == "verify" else palms.identify(options.photo)
            )
            answer, status = asdict(decision), 0 if decision.match else NO_MATCH
    except FailedScan as error:
        answer, status = error.answer() | {"error": f"Scan failed, try again: {error}."}, FAILED_SCAN
    print(json.dumps(answer | {"warning": palms.bundle.warning}))
    raise SystemExit(status)
