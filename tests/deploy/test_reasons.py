"""A failed scan names what is truly wrong, alike in Python, in a bundle, in the JSON and over HTTP."""

import json

import cv2
import numpy as np
import pytest
import skimage.data
import torch
from fastapi.testclient import TestClient
from helpers import ROOT, hands, save_image

from palm_lightning import load
from palm_lightning.data.synthetic import hands as generator
from palm_lightning.deploy import Bundle, PalmVerifier
from palm_lightning.deploy.app import create_app
from palm_lightning.errors import FailedScan
from palm_lightning.geometry import Roi, frame_of
from palm_lightning.images import encode
from palm_lightning.reasons import REASONS, STATUSES


def posed(pose, person):
    """Near the camera and in good light."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(generator, "_shown", lambda *_: pose)
        return generator.render_hand(7, person, 0, 0, difficulty=0).pixels


def framed(person, width, height, centre, unit=60):
    """An upright palm. The photo's size and centre are in L, from the middle of AB."""
    pixels, gaps = hands(person, 0, 1)[0]
    a, b = frame_of(torch.from_numpy(gaps)).numpy() @ [1, 1j]
    y, x = np.mgrid[: round(height * unit), : round(width * unit)] / unit
    places = (a + b) / 2 + (b - a) * (x - width / 2 + 1j * (y - height / 2) + centre)
    return cv2.remap(pixels, *np.float32([places.real, places.imag]), cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


PHOTOS = {
    "no_hand": lambda person: np.rot90(skimage.data.coffee(), person).copy(),
    "back_of_hand": lambda person: posed("back", person),
    "not_open": lambda person: posed("closed", person),
    "too_far": lambda person: cv2.resize(framed(person, 9, 9, 1j), (120, 120), interpolation=cv2.INTER_AREA),
    "too_close": lambda person: framed(person, 4.5, 2.7, 0.6j),
    "cut_off": lambda person: framed(person, 7, 6, -1.1j),
    "dark": lambda person: hands(person, 0, 1)[0][0] // (16, 64, 128, 255)[person],
    "overexposed": lambda person: cv2.convertScaleAbs(hands(person, 0, 1)[0][0], alpha=6, beta=60 * person),
    "blurred": lambda person: cv2.GaussianBlur(hands(person, 0, 1)[0][0], (0, 0), 4 + 3 * person),
}


def reason_of(scan, pixels):
    try:
        scan(pixels)
    except FailedScan as error:
        assert error.advice == REASONS[error.reason][1] and error.advice[:-1] in str(error)
        return error.reason


@pytest.mark.parametrize("reason", PHOTOS)
def test_the_reason_is_true(reason):
    opened, detector, photos = Bundle(), load("starter"), [PHOTOS[reason](person) for person in range(4)]
    assert [reason_of(opened.scan, pixels) for pixels in photos] == [reason] * 4
    assert [reason_of(detector.locate, pixels) for pixels in photos] == [
        reason_of(opened.locate, each) for each in photos
    ]


def test_the_json_and_the_http_api_carry_the_reason_and_its_advice(cli, people, tmp_path):
    back, expected = posed("back", 0), {"reason": "back_of_hand", "advice": "Turn your palm towards the camera."}
    palms, photo = PalmVerifier(gallery="gallery.db"), save_image(tmp_path / "back.png", back)
    palms.enroll("ana", people["ana"][:1])
    response = TestClient(create_app(palms), base_url="http://127.0.0.1").post(
        "/api/verify?name=ana", content=encode(back)
    )
    answers = [
        json.loads(cli("locate", "starter", photo)),
        json.loads(cli("verify", "ana", photo, status=3)),
        response.json(),
    ]
    assert response.status_code == 422 and all(answer.items() >= expected.items() for answer in answers)


def test_every_code_is_documented_and_the_released_statuses_keep_their_numbers():
    manual = (ROOT / "docs/deployment.md").read_text()
    assert all(f"| `{reason}` |" in manual and advice in manual for reason, (_, advice) in REASONS.items())
    assert STATUSES[:3] == ("found", "no_hand", "cut_off") and set(STATUSES[1:]) <= set(REASONS)
    frames = torch.tensor([[[0.0, 0], [2, 0]], [[90, 50], [110, 50]]])
    assert [STATUSES[status] for status in Roi().status(frames, torch.tensor([200, 200]))] == ["too_far", "found"]
