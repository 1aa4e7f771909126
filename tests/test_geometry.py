import cv2
import numpy as np
import pytest
import torch
from helpers import REAL_DATA, needs_real_data
from hypothesis import given
from hypothesis import strategies as st

from palm_lightning.data.readers import CsvReader
from palm_lightning.errors import FailedScan
from palm_lightning.geometry import Roi, boxes_of, cut_roi, frame_from_boxes, frame_of, order_gaps
from palm_lightning.images import Photo, encode

GAPS = torch.tensor([[60.0, 55], [100, 45], [140, 55]])  # a left hand, fingers up: A (80, 50), B (120, 50)


def turned(points, degrees):
    return torch.from_numpy(cv2.transform(points.numpy()[None], cv2.getRotationMatrix2D((100, 100), degrees, 1))[0])


def test_the_roi_is_the_papers_square():
    assert Roi().corners(frame_of(GAPS)).tolist() == [[50, 70], [150, 70], [150, 170], [50, 170]]


@given(st.floats(0, 360), st.booleans(), st.booleans(), st.sampled_from(["left", "right", ""]))
def test_labels_find_the_palm_whatever_the_rotation_or_mirror(degrees, mirrored, with_thumb, side):
    points = torch.cat([GAPS, torch.tensor([[20.0, 120], [100, 120]])])
    points = turned(points * torch.tensor([-1 if mirrored else 1, 1]), degrees)
    gaps = order_gaps(points[:3], points[3] if with_thumb else None, side)
    torch.testing.assert_close(Roi().corners(frame_of(gaps)).mean(0), points[4], atol=1e-2, rtol=0)


@pytest.mark.parametrize("degrees", [0, 37, 180])
def test_cutting_matches_opencv(degrees):
    pixels = cv2.resize(np.random.default_rng(0).integers(0, 255, (20, 20, 3), np.uint8), (220, 220))
    frame = frame_of(turned(GAPS, degrees))
    corners = turned(torch.tensor([[50.0, 70], [150, 70], [150, 170]]), degrees).numpy()
    matrix = cv2.getAffineTransform(corners, np.float32([[-0.5, -0.5], [127.5, -0.5], [127.5, 127.5]]))
    ours = cut_roi(Photo(encode(pixels, lossless=True)), frame, Roi(size=128))
    errors = np.abs(ours.astype(int) - cv2.warpAffine(pixels, matrix, (128, 128)))
    assert errors.mean() < 1.5 and errors.max() <= 9  # the steepest slope is 23 a pixel, so that is 0.4 px


def test_a_reduced_decode_gives_the_same_roi():
    pixels = cv2.resize(np.random.default_rng(0).integers(0, 255, (30, 30, 3), np.uint8), (2203, 2101))
    rois = [
        cut_roi(Photo(encode(pixels, lossless)), frame_of(turned(GAPS, 20)) * 10, Roi(size=100))
        for lossless in (True, False)
    ]
    assert np.abs(rois[0].astype(int) - rois[1]).mean() < 5


def test_fine_stripes_do_not_alias():
    stripes = np.tile(np.uint8([0, 255]), (2000, 1000))[..., None]
    assert cut_roi(Photo(encode(stripes, lossless=True)), frame_of(turned(GAPS, 3)) * 10, Roi(size=64)).std() < 4


def test_a_palm_outside_the_photo_is_a_failed_scan():
    with pytest.raises(FailedScan, match="outside"):
        cut_roi(Photo(encode(np.zeros((110, 200, 3), np.uint8))), frame_of(GAPS), Roi())


def test_boxes_are_2d_by_half_d():
    boxes = boxes_of(torch.tensor([[0.0, 0], [40, 0], [80, 0]]))
    assert boxes.tolist() == [[-20, -10, 60, 10], [20, -10, 100, 10], [-10, 20, 90, 120]]


@given(st.floats(0, 360), st.permutations(range(7)))
def test_algorithm_1_takes_the_farthest_gaps_of_the_larger_hand(degrees, order):
    gaps = turned(GAPS, degrees)
    large = boxes_of(gaps)
    boxes = torch.cat([large, large[:2].mean(0, keepdim=True), boxes_of(gaps / 2 + 400)])[order]
    labels = torch.tensor([0, 0, 1, 0, 0, 0, 1])[order]
    frame, confidence = frame_from_boxes(boxes[None], torch.full((1, 7), 0.9), labels[None], 0.5)
    torch.testing.assert_close(frame[0], frame_of(gaps), atol=1e-3, rtol=0)
    assert confidence.item() == pytest.approx(0.9)


def test_one_gap_is_an_incomplete_detection():
    assert frame_from_boxes(boxes_of(GAPS)[None, 1:], torch.ones(1, 2), torch.tensor([[0, 1]]), 0.5)[1] == 0


@needs_real_data
def test_our_roi_is_mpds_own():
    sample = next(s for s in CsvReader().read(str(REAL_DATA / "hands/mpd")).samples if "186_2_m_l_03" in s.name)
    corners = Roi().corners(frame_of(torch.from_numpy(sample.gaps)))
    assert (corners.mean(0) - torch.tensor([483.0, 752.1])).norm() < 0.08 * 509.1 / 2.5
    assert (corners[1] - corners[0]).norm() == pytest.approx(509.1, rel=0.05)
