"""`serve`."""

import os
import re
from argparse import ArgumentParser
from pathlib import Path

from palm_lightning.cli.options import add_bundle_option, add_gallery_option


def main(parser: ArgumentParser, arguments: list[str]) -> None:
    add_bundle_option(parser)
    add_gallery_option(parser)
    parser.add_argument("--host", default="127.0.0.1", help="any but loopback turns on a token and TLS")
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--certificate", type=Path, metavar="PEM", help="by default a self-signed one is made")
    parser.add_argument("--key", type=Path, metavar="PEM", help="the certificate's private key")
    parser.epilog = "The token is random at each start, unless PALM_TOKEN sets it."
    options, token = parser.parse_args(arguments), os.environ.get("PALM_TOKEN")
    if token is not None and not re.fullmatch(r"[\w-]{16,}", token, re.ASCII):
        parser.error("PALM_TOKEN needs at least 16 letters, digits, - or _")
    if options.key and not options.certificate:
        parser.error("--key needs --certificate")

    from palm_lightning.deploy import PalmVerifier
    from palm_lightning.deploy.serving import serve

    serve(
        PalmVerifier(options.bundle, options.gallery),
        options.host,
        options.port,
        token,
        options.certificate,
        options.key,
    )
