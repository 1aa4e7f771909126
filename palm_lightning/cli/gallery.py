"""`gallery list` and `gallery delete`."""

import json
from argparse import ArgumentParser

from palm_lightning.cli.options import add_gallery_options


def main(parser: ArgumentParser, arguments: list[str]) -> None:
    parser.add_argument("action", choices=["list", "delete"])
    parser.add_argument("name", nargs="?", help="whom to delete")
    parser.add_argument("--hand", choices=["left", "right", "unspecified"], help="delete only this palm")
    add_gallery_options(parser, needs_bundle=False)  # people can be deleted even when the bundle is lost
    options = parser.parse_intermixed_args(arguments)
    if (options.action == "delete") != (options.name is not None):
        parser.error("`delete` takes a name, and `list` takes none")

    from palm_lightning.deploy.bundle import Bundle
    from palm_lightning.deploy.gallery import Gallery

    gallery = Gallery(options.gallery, Bundle(options.bundle).weights if options.bundle else None)
    deleting = options.action == "delete"
    for line in [{"deleted": gallery.delete(options.name, options.hand)}] if deleting else gallery.listing():
        print(json.dumps(line))
