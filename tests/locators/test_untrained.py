import json

import cv2
import numpy as np
import pytest
import torch
from helpers import REAL_DATA, hands, needs_real_data, save_image
from scipy.spatial import procrustes
from sklearn.decomposition import PCA

from palm_lightning.data.readers import CsvReader
from palm_lightning.data.shards import Shards
from palm_lightning.data.synthetic.hand_shape import hand_shape
from palm_lightning.errors import FailedScan
from palm_lightning.geometry import frame_error, frame_of, unit_length
from palm_lightning.images import Photo, encode
from palm_lightning.locators.named import locator_named
from palm_lightning.locators.valley_shape import generated_marks, interpolate, key_point, similarity, valley_model

SKIN = (215, 160, 135)


def flat_hand(degrees=0, mirrored=False, background=(10, 10, 10)):
    """A flat hand with its fingers apart, and its gaps."""
    shape, turn = (hand_shape(np.random.default_rng(1), np.random.default_rng(0)), np.exp(1j * np.radians(degrees)))

    def placed(points):
        moved = (points * [-1 if mirrored else 1, 1] - [0, 1]) @ [1, 1j] * turn * 50 + (320 + 240j)
        return np.stack([moved.real, moved.imag], axis=1)

    pixels = np.full((480, 640, 3), background, np.uint8)
    for outline in (shape.palm, shape.arm, shape.thumb.outline, *(finger.outline for finger in shape.fingers)):
        cv2.fillPoly(pixels, [np.rint(placed(outline)).astype(np.int32)], SKIN)
    return pixels, torch.from_numpy(placed(shape.gaps)[:: -1 if mirrored else 1].copy()).float()


def error(locator, photo, gaps):
    try:
        return float(frame_error(locator.locate(photo).frame, frame_of(gaps)).max())
    except FailedScan:
        return np.inf


@pytest.mark.parametrize("degrees", [0, 75, 160, 250])
@pytest.mark.parametrize(
    ("mirrored", "background", "channels"), [(False, 10, 1), (True, 250, 1), (True, (20, 200, 230), 3)]
)
def test_the_silhouette_at_any_rotation_on_any_plain_background(degrees, mirrored, background, channels):
    pixels, gaps = flat_hand(degrees, mirrored, background)
    assert error(locator_named("silhouette"), Photo(encode(pixels[..., :channels])), gaps) < 0.1


def test_no_three_gaps_is_a_failed_scan():
    mitten = cv2.morphologyEx(flat_hand()[0], cv2.MORPH_CLOSE, np.ones((45, 45)))
    noise = np.random.default_rng(0).integers(0, 255, (480, 640, 3), np.uint8)
    for pixels in (mitten, noise, noise * 0, noise[:1, :1]):
        with pytest.raises(FailedScan):
            locator_named("silhouette").locate(Photo(encode(pixels)))


@pytest.mark.parametrize("options", [[], ["--data.locator=silhouette"]])
def test_a_paper_config_cuts_whole_hands(cli, tmp_path, options):
    for person in range(1, 6):
        for shot, side in enumerate("llrr"):
            wide = np.pad(hands(person, shot // 2, 2)[shot % 2][0], [(0, 0), (0, 256), (0, 0)])
            pixels = flat_hand(80 + person + shot)[0] if options else wide
            save_image(tmp_path / f"casia/{person:04d}/{person:04d}_m_{side}_{shot:02d}.jpg", pixels[..., 0])
    cli("fit", "--config=mbfn_casia", "--data.source=casia", "--data.shards=rois", "--prepare_only", *options)
    assert len(Shards("rois").require("rois")) == 20


def test_the_shape_model_is_procrustes_and_pca():
    shapes, model = np.array([interpolate(marks) for marks in generated_marks(10)]), valley_model()
    assert generated_marks(10).shape == (10, 11) and shapes.shape == (10, 31)
    aligned = np.array([np.polyval(similarity(shape, model.mean), shape) for shape in shapes])
    disparity = procrustes(*(shape.view(float).reshape(31, 2) for shape in (model.mean, shapes[0])))[2]
    assert np.sum(abs(aligned[0] - model.mean) ** 2) / np.sum(
        abs(model.mean - model.mean.mean()) ** 2
    ) == pytest.approx(disparity, rel=1e-3)
    np.testing.assert_allclose(model.variances, PCA(0.98).fit(aligned.view(float)).explained_variance_, rtol=1e-2)
    wild = model.mean + 30 * np.sqrt(model.variances[0]) * model.modes[0].view(complex)
    fitted = model.nearest(wild, 1)
    b = model.modes[0] @ (np.polyval(similarity(fitted, model.mean), fitted) - model.mean).view(float)
    assert abs(b) <= 3.1 * np.sqrt(model.variances[0])


@pytest.mark.parametrize("flare", [0, 0.3])
def test_the_key_point_is_the_bottom_of_a_u(flare):
    heights = np.linspace(1, 0.2, 4)
    marks = np.concatenate(
        [
            -0.2 - flare * heights - 1j * heights,
            [-0.1 - 0.03j, 0, 0.1 - 0.03j],
            (0.2 + flare * heights - 1j * heights)[::-1],
        ]
    )
    assert key_point(interpolate(marks) * (3 + 4j) + 7j) == pytest.approx(7j, abs=1e-6)


def test_skin_likelihood_sees_an_edge_that_grey_levels_do_not(cli, tmp_path):
    pixels, gaps = flat_hand(40, background=(130, 190, 190))  # as bright as the skin
    save_image(tmp_path / "hand.png", pixels)
    boxes = "--boxes=" + ",".join(map(str, (gaps[[0, 2]] + torch.tensor([[10, -8], [-5, 13]])).ravel().tolist()))
    found = json.loads(cli("locate", "asm", "hand.png", boxes))
    assert frame_error(torch.tensor([found["a"], found["b"]]), frame_of(gaps)).max() < 0.06
    assert "no valley" in json.loads(cli("locate", "asm-grey", "hand.png", boxes))["error"]


@pytest.mark.parametrize("name", ["asm:silhouette", "asm-grey:silhouette"])
def test_it_refines_another_locator(name):
    pixels, gaps = flat_hand(200)
    assert error(locator_named(name), Photo(encode(pixels)), gaps) < 0.08


@needs_real_data
def test_real_photos():
    random, errors = np.random.default_rng(0), {"coep": [], "ntust": []}
    for name, found in errors.items():
        for sample in CsvReader().read(str(REAL_DATA / "hands" / name)).samples[::4]:
            gaps = torch.from_numpy(sample.gaps)
            boxes = gaps[[0, 2]] + torch.from_numpy(random.uniform(-0.21, 0.21, (2, 2))) * unit_length(frame_of(gaps))
            locator = locator_named("asm", boxes.ravel().tolist()) if name == "ntust" else locator_named("silhouette")
            found.append(error(locator, Photo.open(REAL_DATA / "hands" / name / sample.name), gaps))
    assert np.mean(np.array(errors["coep"]) <= 0.15) >= 0.95 and np.median(errors["ntust"]) <= 0.1
