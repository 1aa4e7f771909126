import json

import numpy as np
import pytest
import torch
from helpers import REAL_DATA, hands, needs_real_data, read_rows, save_image
from PIL import Image

from palm_lightning import FailedScan, InputError, load
from palm_lightning.data.shards import Shards
from palm_lightning.data.synthetic.palms import render_palm


@pytest.fixture(scope="module")
def model(trained):
    return load(trained)


def test_it_scores_as_evaluate_does(cli, model, trained, shards, tmp_path):
    cli("evaluate", trained, "--data", shards, "--split=val", "--export-scores", "--out=out")
    prepared, pairs = Shards(shards), read_rows(tmp_path / "out/scores.csv")[::25]
    images = {prepared.name(row): prepared.photo(row).pixels() for row in range(len(prepared))}
    found = [model.score(images[pair["probe"]], images[pair["gallery"]]) for pair in pairs]
    assert found == pytest.approx([float(pair["score"]) for pair in pairs], abs=1e-5) and len(found) > 5


def test_every_form_of_an_image_gives_the_same_embedding(model, tmp_path):
    pixels, exif = render_palm(0, 0, 0, 0), Image.Exif()
    exif[274] = 6
    path, turned = (
        save_image(tmp_path / "a.png", pixels),
        save_image(tmp_path / "b.png", np.rot90(pixels).copy(), exif=exif),
    )
    tensor = torch.from_numpy(pixels).permute(2, 0, 1)
    forms = [
        path,
        str(path),
        Image.open(path),
        Image.open(turned),
        Image.open(path).convert("RGBA"),
        pixels / 255,
        tensor,
    ]
    expected = model.embed(pixels)
    assert expected.shape == (32,) and np.linalg.norm(expected) == pytest.approx(1)
    for several in (forms, iter(forms), np.stack([pixels] * 7), torch.stack([tensor] * 7)):
        np.testing.assert_allclose(model.embed(several), [expected] * 7, atol=1e-5)
    mixed = [pixels, pixels[::2, ::2, 0], pixels]
    assert model.score(mixed, forms).shape == (3, 7) and model.score(pixels, forms).shape == (7,)
    assert model.score(mixed, path)[2] == pytest.approx(1)


def test_whole_hands_are_cut_whatever_their_shape(cli, model, trained, tmp_path):
    pixels = np.pad(hands(0, 0, 1)[0][0], [(0, 0), (0, 200), (0, 0)])
    square = np.pad(pixels, [(0, max(pixels.shape) - side) for side in pixels.shape[:2]] + [(0, 0)])
    found = json.loads(cli("locate", "starter", save_image(tmp_path / "hand.png", pixels), "--out=out"))
    np.testing.assert_allclose(load("starter").locate(pixels).frame, [found["a"], found["b"]], atol=0.01)
    assert (model.score([pixels, square], "out/rois/hand.png.png") > 0.97).all()
    with pytest.raises(FailedScan, match="no palm"):
        model.embed(np.full((300, 400, 3), 128, np.uint8))
    with pytest.raises(InputError, match="not square"):
        load(trained, locator=None).embed(pixels)


@needs_real_data
def test_a_large_roi_is_never_cut_again(model, trained):
    """The detector recognises some palms by their lines alone."""
    rois = sorted((REAL_DATA / "xinhua").rglob("*.jpg"))[::20]
    np.testing.assert_allclose(model.embed(rois), load(trained, locator=None).embed(rois), atol=1e-5)


@pytest.mark.parametrize("bad", [[], np.full((9, 9), 200.0), np.zeros((2, 3, 9, 9), np.uint8), np.zeros(5), "no.jpg"])
def test_what_is_no_image_gets_a_message(model, bad):
    with pytest.raises(InputError):
        model.embed(bad)
