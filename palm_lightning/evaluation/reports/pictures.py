"""Palms for the report."""

import colorsys

import numpy as np
from PIL import Image, ImageDraw

from palm_lightning.images import Photo

_SIDE, _GAP = 384, 12  # drawn large, so that the browser smooths the lines


def correspondence_picture(probe: Photo, gallery: Photo, links: np.ndarray) -> np.ndarray:
    """Two ROIs side by side. Each of the K×2×2 `links` joins a place of the first to one of the second, from 0 to 1."""
    canvas = Image.new("RGB", (2 * _SIDE + _GAP, _SIDE), "white")
    for left, photo in ((0, probe), (_SIDE + _GAP, gallery)):
        canvas.paste(Image.fromarray(photo.resized((_SIDE, _SIDE)).squeeze()), (left, 0))
    draw = ImageDraw.Draw(canvas, "RGBA")
    for link in links:
        # The colour follows the place in the probe, so that the eye can pair the dots without the lines.
        red, green, blue = (round(255 * part) for part in colorsys.hsv_to_rgb(0.8 * link[0].mean(), 1, 1))
        ends = [tuple(end) for end in (link * _SIDE + [[0, 0], [_SIDE + _GAP, 0]]).tolist()]
        draw.line(ends, (red, green, blue, 60))
        for end in ends:
            draw.circle(end, 4, (red, green, blue, 255))
    return np.array(canvas)
