from contextlib import suppress
from itertools import islice

import cv2
import numpy as np
import pytest
import torch

from palm_lightning import load
from palm_lightning.data.synthetic import hands
from palm_lightning.data.synthetic.hands import render_hand
from palm_lightning.data.synthetic.palms import render_palm
from palm_lightning.data.synthetic.raster import rasterise
from palm_lightning.errors import FailedScan
from palm_lightning.geometry import Roi, cut_roi, depth, frame_error, frame_of
from palm_lightning.images import Photo, encode
from palm_lightning.interfaces import Located
from palm_lightning.landmarks import GAPS
from palm_lightning.locators.silhouette import SilhouetteLocator
from palm_lightning.matchers.codes import Bocv


def test_identities_are_stable_and_shots_differ():
    rois = np.stack([render_palm(0, person, 0, shot) for person in range(12) for shot in range(2)])
    assert np.array_equal(rois[3], render_palm(0, 1, 0, 1))
    codes = Bocv().encode(torch.from_numpy(rois).permute(0, 3, 1, 2) / 255)
    scores = Bocv().score(codes[::2], codes[1::2])
    others = scores[~torch.eye(12, dtype=torch.bool)]
    assert scores.diagonal().mean() > others.mean() + 3 * others.std()
    assert scores.max() < 0.9


@pytest.fixture(scope="module")
def photos():
    return [render_hand(0, person, person % 2, 0) for person in range(80)]


def test_hands_are_in_view_with_the_palm_on_the_right_side_of_ab(photos):
    shown = [photo for photo in photos if np.isfinite(photo.gaps).all()]
    assert 35 < len(shown) < 60
    for photo in shown:
        frame, landmarks = frame_of(torch.from_numpy(photo.gaps)), torch.from_numpy(photo.landmarks)
        assert depth(frame, landmarks[[0, -1]].mean(0)) > 2
        assert Roi().visible_share(frame, torch.tensor(photo.pixels.shape[1::-1])) > 0.6
        assert sorted(photo.gaps.tolist()) == sorted(photo.landmarks[GAPS].tolist())


def test_backs_fists_and_empty_photos_have_no_gaps_to_cut_by(photos):
    kinds = {(each.pose, np.isfinite(each.gaps).all(), np.isfinite(each.landmarks).all()) for each in photos}
    assert kinds == {("open", True, True), ("back", False, True), ("closed", False, True), ("open", False, False)}


def test_a_photo_depends_on_its_numbers_alone(photos):
    assert np.array_equal(render_hand(0, 5, 1, 0).pixels, photos[5].pixels)


def test_the_labelled_gaps_are_where_an_untrained_locator_sees_them(monkeypatch):
    monkeypatch.setattr(hands, "clutter", lambda _, shape: np.zeros((*shape, 3), np.float32))
    errors = []
    for photo in (render_hand(0, person, person % 2, 0, difficulty=0) for person in range(12)):
        with suppress(FailedScan):
            found = SilhouetteLocator().locate(Photo(encode(photo.pixels))).frame
            errors.append(float(frame_error(found, frame_of(torch.from_numpy(photo.gaps))).max()))
    assert len(errors) >= 9 and np.median(errors) < 0.08


def test_the_lines_follow_a_bent_and_tilted_palm(correspondence_run):
    def steady(photo):
        return Located(torch.from_numpy(photo.gaps), landmarks=torch.from_numpy(photo.landmarks)).frame

    def rois(person):
        photos = (render_hand(1, person, 0, shot, difficulty=0.6) for shot in range(99))
        near = (each for each in photos if np.linalg.norm(each.gaps[2] - each.gaps[0]) > 100)
        return [cut_roi(Photo(encode(each.pixels)), steady(each), Roi(), False) for each in islice(near, 2)]

    first, second = zip(*map(rois, range(24)))
    assert (load(correspondence_run, None).score(first, second).argmax(1) == np.arange(24)).mean() >= 7 / 8


def test_the_rasteriser_fills_what_opencv_does_and_keeps_the_nearer_triangle():
    points = np.array([[5, 3, 2], [9, 50, 2], [60, 20, 2], [0, 0, 1], [0, 30, 1], [30, 0, 1]], np.float32)
    depths, (x, y) = rasterise(points, np.int32([[3, 4, 5], [0, 1, 2]]), points[:, :2].copy(), 56, 64)
    expected = np.full((56, 64), 1e9)
    for corners in (points[:3], points[3:]):
        for row, column in np.ndindex(56, 64):
            if cv2.pointPolygonTest(corners[:, :2].copy(), (column, row), False) >= 0:
                expected[row, column] = corners[0, 2]
    np.testing.assert_allclose(depths, expected, rtol=1e-5)
    np.testing.assert_allclose(np.c_[y[depths < 9], x[depths < 9]], np.argwhere(depths < 9), atol=1e-3)
