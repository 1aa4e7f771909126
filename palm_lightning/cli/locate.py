"""`locate`."""

import json
from argparse import ArgumentParser
from pathlib import Path

from palm_lightning.cli.options import add_boxes_option, add_roi_options, roi_options
from palm_lightning.errors import FailedScan, InputError
from palm_lightning.files import require_writable


def main(parser: ArgumentParser, arguments: list[str]) -> None:
    parser.add_argument(
        "locator", help="starter, silhouette, asm, asm-grey, asm:LOCATOR, a detector's run or a class path"
    )
    parser.add_argument("photos", nargs="+", type=Path, metavar="PHOTO", help="photos, or folders of them")
    parser.add_argument("--out", type=Path, metavar="DIR", help="save ROIs and overlays here")
    parser.add_argument(
        "--labels", type=Path, metavar="CSV", help="write the points as a labels.csv to correct and train on"
    )
    add_boxes_option(parser)
    add_roi_options(parser)
    options = parser.parse_intermixed_args(arguments)
    if options.labels and options.labels.exists():
        parser.error(f"{options.labels} exists and may hold corrections; move it, or choose another name")
    if options.locator == "labels":
        parser.error("`labels` is for `prepare`, which reads a data set's labels")
    if options.labels:
        require_writable(options.labels.parent)

    from palm_lightning.geometry import Roi, require_accepted
    from palm_lightning.images import Photo
    from palm_lightning.locators.named import locator_named
    from palm_lightning.locators.outputs import list_photos, save_pictures, write_labels

    roi, locator, samples = (
        Roi(**roi_options(options)),
        locator_named(options.locator, options.boxes),
        list_photos(options.photos),
    )
    unreadable = []
    for path, sample in samples.items():
        try:
            photo = Photo.open(path)
            found = locator.locate(photo)
            require_accepted(found.frame, photo, roi)
            if options.out:
                save_pictures(options.out, sample.name, photo, found, roi)
            a, b = ([round(value, 2) for value in point] for point in found.frame.tolist())
            answer, sample.gaps = ({"a": a, "b": b, "confidence": round(found.confidence, 4)}, found.gaps.numpy())
        except (FailedScan, InputError) as error:
            answer = {"error": str(error)} | ({"reason": error.reason} if isinstance(error, FailedScan) else {})
            unreadable += [error] * isinstance(error, InputError)
        print(json.dumps({"path": str(path), **answer}), flush=True)
    if options.labels:
        write_labels(options.labels, samples)
    if len(unreadable) == len(samples):
        raise unreadable[0]
