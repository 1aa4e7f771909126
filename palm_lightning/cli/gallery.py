"""`gallery list` and `gallery delete`."""

import json
from argparse import ArgumentParser

from palm_lightning.cli.options import add_gallery_option


def main(parser: ArgumentParser, arguments: list[str]) -> None:
    parser.add_argument("action", choices=["list", "delete"])
    parser.add_argument("name", nargs="?", help="whom to delete")
    parser.add_argument("--hand", choices=["left", "right", "unspecified"], help="delete only this palm")
    add_gallery_option(parser)
    # No default, since people can be deleted even when their bundle is lost.
    parser.add_argument("--bundle", help="refuse a gallery that another bundle enrolled")
    options = parser.parse_intermixed_args(arguments)
    if (options.action == "delete") != (options.name is not None):
        parser.error("`delete` takes a name, and `list` takes none")

    from palm_lightning.deploy.decisions import PalmVerifier
    from palm_lightning.deploy.gallery import Gallery

    if options.bundle:
        gallery = PalmVerifier(options.bundle, options.gallery, create=False).gallery
    else:
        gallery = Gallery(options.gallery)
    deleting = options.action == "delete"
    for line in [{"deleted": gallery.delete(options.name, options.hand)}] if deleting else gallery.listing():
        print(json.dumps(line))
