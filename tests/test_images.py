import io

import numpy as np
import pytest
from PIL import Image

from palm_lightning import images
from palm_lightning.errors import InputError
from palm_lightning.images import Photo

UPRIGHT = np.zeros((48, 80, 3), np.uint8)
UPRIGHT[:16, :32], UPRIGHT[32:, :16], UPRIGHT[:, 64:] = (200, 60, 60), (60, 200, 60), (60, 60, 200)
# How a camera stores the picture for each EXIF orientation.
STORED = {
    1: UPRIGHT,
    2: UPRIGHT[:, ::-1],
    3: UPRIGHT[::-1, ::-1],
    4: UPRIGHT[::-1],
    5: UPRIGHT.swapaxes(0, 1),
    6: np.rot90(UPRIGHT),
    7: UPRIGHT[::-1, ::-1].swapaxes(0, 1),
    8: np.rot90(UPRIGHT, -1),
}


def saved(image, form, **options):
    buffer = io.BytesIO()
    image.save(buffer, form, **options)
    return buffer.getvalue()


@pytest.mark.parametrize("form", ["JPEG", "PNG", "TIFF", "WEBP", "HEIF"])
@pytest.mark.parametrize("orientation", STORED)
def test_every_orientation_gives_the_upright_photo(form, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    photo = Photo(saved(Image.fromarray(STORED[orientation].copy()), form, exif=exif.tobytes()))
    assert photo.size == (80, 48)
    assert np.abs(photo.pixels().astype(int) - UPRIGHT).mean() < 5
    assert np.abs(photo.within(20).astype(int) - UPRIGHT[2::4, 2::4]).mean() < 12


@pytest.mark.parametrize(("mode", "form"), [("CMYK", "JPEG"), ("RGBA", "PNG"), ("P", "PNG"), ("RGB", "BMP")])
def test_other_colour_modes_become_rgb(mode, form):
    image = Image.fromarray(UPRIGHT).convert(mode, palette=Image.Palette.ADAPTIVE)
    assert np.abs(Photo(saved(image, form)).pixels().astype(int) - UPRIGHT).mean() < 5


def test_sixteen_bits_are_scaled_and_not_clipped():
    grey = UPRIGHT[..., 0]
    pixels = Photo(saved(Image.fromarray(grey.astype(np.uint16) * 257), "PNG")).pixels()
    assert np.array_equal(pixels, grey[..., None])


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"", "is empty"), (b"hello", "not an image"), (saved(Image.fromarray(UPRIGHT), "JPEG")[:-80], "damaged")],
    ids=["empty", "text", "truncated"],
)
def test_bad_files_are_named(content, cause):
    with pytest.raises(InputError, match=f"x.jpg .*{cause}"):
        Photo(content, "x.jpg").pixels()


def test_too_many_pixels_are_refused_from_the_header(monkeypatch):
    monkeypatch.setattr(images, "MAX_PIXELS", 1000)
    with pytest.raises(InputError, match="limit"):
        Photo(saved(Image.fromarray(UPRIGHT), "PNG")[:100])
