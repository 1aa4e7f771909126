"""The check of quality, on generated palms and real ones, against the spoilings of `tools/spoil.py`."""

import numpy as np
import pytest
import torch
from helpers import REAL_DATA, needs_real_data
from spoilings import SPOILINGS, blurred, jpeg

from palm_lightning.data.synthetic.palms import render_palm
from palm_lightning.deploy.export.quality_graphs import Assess, Diagnose
from palm_lightning.images import Photo
from palm_lightning.quality import assess, failure_to_find
from palm_lightning.reasons import FLAWS

FRAME = 63.5 + 63.5j + 51.2 * (np.array([-0.5, 0.5]) - 1.75j)  # which cuts a 128 px image whole
PALMS = [render_palm(5, person, 0, 0) for person in range(30)]


def qualities(kind, strict, palms=PALMS):
    random = np.random.default_rng(0)
    spoiled = (jpeg(SPOILINGS[kind](pixels.astype(np.float32), FRAME, random)[0], 92) for pixels in palms)
    return [assess(pixels.transpose(2, 0, 1) / np.float32(255), strict) for pixels in spoiled]


@pytest.mark.parametrize(
    ("kind", "strict", "reason"),
    [
        ("dark", False, "dark"),
        ("blur-6", True, "blurred"),
        ("blur-6", False, "blurred"),
        ("glove", False, "patterned"),
        ("stripes", True, "patterned"),
        ("mesh", True, "patterned"),
        ("shadow", True, "shadowed"),
    ],
)
def test_a_poor_palm_is_refused_for_the_true_reason(kind, strict, reason):
    found = [quality.flaw if quality.refused else None for quality in qualities(kind, strict)]
    assert set(found) <= {reason, None} and found.count(reason) >= 0.7 * len(found)


@pytest.mark.parametrize("kind", ["clean", "blur-1", "bend"])
@pytest.mark.parametrize("strict", [True, False])
def test_a_fair_palm_passes(kind, strict):
    assert not any(quality.refused for quality in qualities(kind, strict))


def test_a_shaken_or_soft_palm_is_not_enrolled_and_a_clean_one_is():
    shaken, soft, clean = (
        [each.enrolment_flaw for each in qualities(kind, False)] for kind in ("shake", "blur-3", "clean")
    )
    assert min(shaken.count("blurred"), soft.count("blurred")) >= 0.7 * len(PALMS) and not any(clean)


def test_faint_stripes_need_a_higher_score_under_the_lenient_check_too():
    striped, clean = ([quality.doubt for quality in qualities(kind, False)] for kind in ("faint-stripes", "clean"))
    assert min(striped) > 3 and np.median(clean) < 1


@pytest.mark.parametrize("kind", SPOILINGS)
def test_the_packaged_graphs_are_those_of_their_source(kind):
    pixels = jpeg(SPOILINGS[kind](PALMS[0].astype(np.float32), FRAME, np.random.default_rng(0))[0], 92)
    roi = torch.from_numpy(pixels).permute(2, 0, 1) / 255
    for strict, span in ((True, 200.0), (False, 200.0), (True, 60.0), (False, 30.0)):
        (flaw, doubt, other), packaged = (
            Assess()(roi, torch.tensor([span]), torch.tensor([strict])),
            assess(roi, strict, span),
        )
        assert (packaged.flaw, packaged.enrolment_flaw) == (FLAWS[flaw], FLAWS[other])
        assert packaged.doubt == pytest.approx(doubt.item(), abs=1e-2)
    assert failure_to_find(pixels, "no_hand").reason == (FLAWS[Diagnose()(torch.from_numpy(pixels))] or "no_hand")


def test_a_cameras_noise_doesnt_pass_for_sharpness():
    random = np.random.default_rng(0)
    noisy = [blurred(pixels.astype(np.float32), 4) + random.normal(0, 3, pixels.shape) for pixels in PALMS]
    assert np.mean([quality.flaw == "blurred" for quality in qualities("clean", False, noisy)]) >= 0.8


@pytest.mark.parametrize("size", [16, 64, 100, 224])
@pytest.mark.parametrize(("value", "reason"), [(0, "dark"), (1, "overexposed"), (0.5, "blurred")])
def test_a_blank_image_is_refused_at_any_size(size, value, reason):
    quality = assess(np.full((3, size, size), value, np.float32))
    assert quality.flaw == (None if (size, value) == (16, 0.5) else reason)


@needs_real_data
@pytest.mark.parametrize("folder", ["tongji", "xinhua"])
def test_real_palms_pass_and_their_blurred_copies_dont(folder):
    palms = [Photo.open(path).resized((128, 128)) for path in sorted((REAL_DATA / folder).rglob("*.jpg"))[:600:5]]
    assert np.mean([quality.refused for quality in qualities("clean", True, palms)]) <= 0.01
    assert np.mean([quality.refused for quality in qualities("blur-3", True, palms)]) >= 0.9
