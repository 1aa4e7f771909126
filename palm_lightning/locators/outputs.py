"""The files around `locate`: which photos it is given, and the pictures that it writes."""

import os
from pathlib import Path

import torch
from PIL import Image, ImageDraw

from palm_lightning.data.readers.own import FolderReader
from palm_lightning.data.samples import Sample
from palm_lightning.errors import InputError
from palm_lightning.files import replacing
from palm_lightning.geometry import Roi, cut_roi, rescale
from palm_lightning.images import Photo, encode
from palm_lightning.interfaces import Located

_OVERLAY_SIDE = 1024


def list_photos(paths: list[Path]) -> dict[Path, Sample]:
    """Folders say who is shown, as in the `folder` layout. Names are relative to the photos' common folder."""
    samples: dict[Path, Sample] = {}
    for path in paths:
        if path.is_dir():
            samples |= {path / sample.name: sample for sample in FolderReader().read(str(path)).samples}
        else:
            samples[path] = Sample(path.name)
    if not samples:
        raise InputError("No photos were given.")
    places = {path: Path(os.path.abspath(path)) for path in samples}  # noqa: PTH100 (links keep their names)
    common = os.path.commonpath([place.parent for place in places.values()])
    for path, sample in samples.items():
        sample.name = places[path].relative_to(common).as_posix()
    return samples


def save_pictures(folder: Path, name: str, photo: Photo, found: Located, roi: Roi) -> None:
    """The photo's suffix stays in the names, so that a.jpg and a.png don't collide."""
    content = encode(cut_roi(photo, found.frame, roi), lossless=True)
    with replacing(folder / "rois" / f"{name}.png") as partial:
        partial.write_bytes(content)

    overlay = Image.fromarray(photo.within(_OVERLAY_SIDE).squeeze()).convert("RGB")
    marks, frame, corners = (
        [tuple(point) for point in rescale(points, torch.tensor(overlay.size) / torch.tensor(photo.size)).tolist()]
        for points in (
            found.gaps if found.landmarks is None else found.landmarks,
            found.frame,
            roi.corners(found.frame),
        )
    )
    draw = ImageDraw.Draw(overlay)
    draw.polygon(corners, outline="red", width=2)
    draw.line(frame, fill="yellow", width=2)
    for point in marks:
        draw.circle(point, 4, fill="lime")
    for point, letter in zip(frame, "AB"):
        draw.text(point, letter, fill="yellow", font_size=18, anchor="md", stroke_width=1, stroke_fill="black")
    with replacing(folder / "overlays" / f"{name}.jpg") as partial:
        overlay.save(partial, quality=90)
