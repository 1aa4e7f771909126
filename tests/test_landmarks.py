import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from palm_lightning.geometry import frame_error, frame_of, unit_length
from palm_lightning.interfaces import Located
from palm_lightning.landmarks import GAPS, USUAL

angles = st.floats(0, 2 * np.pi)


def seen(turn, axis=0.0, squeeze=1.0, mirrored=False, longer=1.0):
    """The usual palm at 50 px to an L, squeezed along one axis as a tilt does."""
    points = (np.array(USUAL) @ [-1 if mirrored else 1, 1j * longer]) * np.exp(-1j * axis)
    points = (points.real * squeeze + 1j * points.imag) * np.exp(1j * (axis + turn)) * 50 + 300 + 200j
    landmarks = torch.view_as_real(torch.tensor(points)).float()
    return Located(landmarks[GAPS].flip(0) if mirrored else landmarks[GAPS], 1.0, landmarks)


@given(angles, st.booleans(), st.floats(0.94, 1.06))
def test_a_palm_of_any_build_that_faces_the_camera_keeps_the_frame_of_its_gaps(turn, mirrored, longer):
    palm = seen(turn, mirrored=mirrored, longer=longer)
    assert frame_error(palm.frame, frame_of(palm.gaps)).max() < 0.005


@given(angles, angles, st.booleans())
def test_a_tilt_of_45_degrees_gives_one_scale_and_direction_whatever_its_axis(turn, axis, mirrored):
    """The gaps' own frame is 35 to 50 px long, and turns by up to 10°."""
    frame = seen(turn, axis, 0.707, mirrored).frame
    assert unit_length(frame) == pytest.approx(50 * (1 + 0.707) / 2, rel=0.025)
    assert abs(np.angle(complex(*(frame[1] - frame[0])) / np.exp(1j * turn), deg=True)) < 1.5
