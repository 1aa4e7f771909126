import json
import shutil

import numpy as np
import pytest
import skimage.data
import torch
from compare_locators import cases, located
from helpers import REAL_DATA, TINY, hands, needs_real_data, read_rows, save_image
from PIL import Image
from sklearn.datasets import load_sample_images

from palm_lightning import Detector, load
from palm_lightning.data.readers import CsvReader, FolderReader
from palm_lightning.data.shards import Shards
from palm_lightning.data.synthetic.hands import render_hand
from palm_lightning.errors import FailedScan
from palm_lightning.geometry import frame_error, frame_of, rescale, unit_length
from palm_lightning.images import Photo, encode
from palm_lightning.locators.named import locator_named
from palm_lightning.locators.trained import DetectorLocator
from palm_lightning.networks import KeypointNet
from palm_lightning.runs import STARTER, Checkpoint


@pytest.fixture(scope="module")
def starter():
    return locator_named("starter")


def error(locator, photo, gaps):
    try:
        return float(frame_error(locator.locate(photo).frame, frame_of(torch.as_tensor(gaps))).max())
    except FailedScan:
        return np.inf


def test_the_starter_is_small_and_saw_only_generated_hands():
    trained_on = Checkpoint("starter").record["trained_on"]
    assert STARTER.stat().st_size <= 4e6
    assert not trained_on["images"]
    assert {subject.split(":")[0] for subject in trained_on["subjects"]} == {"synthetic-hands"}


@needs_real_data
def test_the_starter_finds_real_hands(starter):
    folder = REAL_DATA / "hands/ntust"
    errors = [error(starter, Photo.open(folder / s.name), s.gaps) for s in CsvReader().read(str(folder)).samples]
    assert np.mean(np.array(errors) <= 0.15) >= 0.98 and np.median(errors) <= 0.04


@needs_real_data
@pytest.mark.parametrize("kind", ["tilt-45", "fingers-cut", "quarter-light"])
def test_it_finds_them_in_harder_photos(starter, kind):
    samples = [
        sample
        for sample in CsvReader().read(str(REAL_DATA / "hands")).samples
        if sample.name.startswith(("ntust", "hands11k"))
    ]
    found = located(
        starter, list(cases(REAL_DATA / "hands", [each for each in samples if each.gaps is not None][::8], kind))
    )[0]
    assert found in ("50 of 51", "51 of 51")


@needs_real_data
@pytest.mark.parametrize(("folder", "allowed"), [("everyday", ["33 of 33"]), ("backs", ["0 of 32", "1 of 32"])])
def test_it_finds_everyday_palms_and_no_backs_of_hands(starter, folder, allowed):
    samples = FolderReader().read(str(REAL_DATA / folder)).samples
    assert located(starter, list(cases(REAL_DATA / folder, samples, "as they are")))[0] in allowed


def test_its_landmarks_name_the_thumbs_side_in_a_mirror_too(starter):
    for person in range(6):
        photo = render_hand(9, person, person % 2, 0, difficulty=0)
        found = starter.locate(Photo(encode(photo.pixels)))
        assert (found.landmarks - torch.from_numpy(photo.landmarks)).norm(dim=1).median() < 0.15 * unit_length(
            found.frame
        )


def test_a_keypoint_net_still_starts_from_the_starter():
    model = Detector(KeypointNet(), init_from="starter")
    model.load_starting_weights()
    theirs = Detector.load_from_checkpoint(STARTER).network.state_dict()
    assert all(torch.equal(weights, theirs[name]) for name, weights in model.network.state_dict().items())


def test_a_run_keeps_its_rois_when_an_upgrade_brings_another_starter(cli, photos, tmp_path, monkeypatch):
    options = [
        "-c",
        TINY,
        "--data.layout=csv",
        "--data.source",
        photos,
        "--data.locator=starter",
        "--data.batch_size=4",
    ]
    cli("fit", *options, "--trainer.max_epochs=1")
    shards = Checkpoint("runs/tiny").shards().folder
    monkeypatch.setattr(DetectorLocator, "identity", lambda _: "detector of a later version")
    assert "Epoch 2" in cli("fit", *options, "--trainer.max_epochs=2")
    assert Checkpoint("runs/tiny").shards().folder == shards


def test_photos_with_no_hand_are_failed_scans(starter):
    pictures = [skimage.data.astronaut(), skimage.data.chelsea(), skimage.data.coffee(), *load_sample_images().images]
    frames = [np.full((300, 400, 3), colour, np.uint8) for colour in (0, 255, (224, 172, 140))]
    for pixels in [
        *pictures,
        *(np.rot90(picture[50:250, 100:350]) for picture in pictures),
        *frames,
        frames[2][:1, :1],
    ]:
        with pytest.raises(FailedScan):
            starter.locate(Photo(encode(pixels.copy())))


def test_a_palm_that_is_cut_off_is_a_failed_scan(starter):
    pixels, gaps = hands(4, 0, 1)[0]
    (ax, ay), (bx, by) = frame_of(torch.from_numpy(gaps)).tolist()
    upright = Image.fromarray(pixels).rotate(
        np.degrees(np.arctan2(by - ay, bx - ax)), center=(ax, ay), translate=(0, 150 - ay)
    )
    cut = np.array(upright)[: 150 + round(1.3 * np.hypot(bx - ax, by - ay))]
    with pytest.raises(FailedScan):
        load("starter").locate(cut)


@pytest.mark.parametrize("larger", [0, 1])
def test_of_two_hands_the_larger_counts(starter, larger):
    canvas, expected = Image.new("RGB", (800, 400)), None
    for side, (pixels, gaps) in enumerate([hands(2, 0, 1)[0], hands(3, 1, 1)[0]]):
        gaps = torch.from_numpy(gaps)
        zoom = (55 if side == larger else 40) / float(unit_length(frame_of(gaps)))
        shift = 200 - rescale(gaps[1], zoom)
        half = Image.fromarray(pixels).transform(
            (400, 400), Image.AFFINE, (1 / zoom, 0, -shift[0] / zoom, 0, 1 / zoom, -shift[1] / zoom), Image.BILINEAR
        )
        canvas.paste(half, (400 * side, 0))
        if side == larger:
            expected = rescale(gaps, zoom) + shift + torch.tensor([400 * side, 0])
    assert error(starter, Photo(encode(np.array(canvas))), expected) < 0.15


def test_locate_prints_upright_points_and_saves_pictures(cli, tmp_path):
    pixels, gaps = hands(0, 0, 1)[0]
    exif = Image.Exif()
    exif[274] = 6
    save_image(tmp_path / "a/hand.jpg", np.rot90(pixels).copy(), exif=exif)
    save_image(tmp_path / "b/hand.jpg", np.zeros((50, 60, 3), np.uint8))
    (tmp_path / "broken.jpg").touch()
    found, blank, broken = map(
        json.loads, cli("locate", "starter", "a/hand.jpg", "b/hand.jpg", "broken.jpg", "--out", "out").splitlines()
    )
    assert list(found) == ["path", "a", "b", "confidence"]
    assert frame_error(torch.tensor([found["a"], found["b"]]), frame_of(torch.from_numpy(gaps))).max() < 0.1
    assert blank["reason"] == "dark" and "empty" in broken["error"]
    assert Image.open("out/rois/a/hand.jpg.png").size == (256, 256)
    assert Image.open("out/overlays/a/hand.jpg.jpg").size == pixels.shape[1::-1]


def test_located_points_become_labels_to_train_on(cli, photos, tmp_path):
    shutil.copytree(photos, "set", ignore=shutil.ignore_patterns("*.csv"))
    cli("locate", "starter", "set", "--labels", "set/labels.csv")
    for ours, true in zip(read_rows(tmp_path / "set/labels.csv"), read_rows(photos / "labels.csv"), strict=True):
        assert [ours[key] for key in ("image", "subject", "side")] == [
            true[key] for key in ("image", "subject", "side")
        ]
        assert float(ours["p2_x"]) == pytest.approx(float(true["p2_x"]), abs=6)
    cli("prepare", "csv", "set", "photos")
    cli("prepare", "folder", "set", "rois", "--locator", "starter")
    assert len(Shards("photos").require("photos")) == len(Shards("rois").require("rois")) == 20
    assert "may hold corrections" in cli("locate", "starter", "set", "--labels", "set/labels.csv", status=2)
