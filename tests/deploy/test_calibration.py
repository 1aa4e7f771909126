"""Calibration on sets of any shape, with a matcher that needs no export."""

import shutil

import numpy as np
from helpers import palm_folders
from hypothesis import given
from hypothesis import strategies as st
from plugins import Thumbnails

from palm_lightning.data.shards.preparing import Source, prepare
from palm_lightning.data.shards.summary import supported_far
from palm_lightning.data.splits import Split
from palm_lightning.deploy.export.calibration import calibrate
from palm_lightning.evaluation.bench import Bench


def test_the_far_that_is_promised_before_training_can_be_calibrated(tmp_path):
    root, random = palm_folders(tmp_path / "set", people=12, shots=7), np.random.default_rng(0)
    for palm in sorted(root.glob("*/*")):  # as people bring them: some palms missing, others with few photos
        if palm.name == "right" and random.uniform() < 0.4:
            shutil.rmtree(palm)
        for shot in range(random.integers(2 if palm.name == "left" else 1, 8), 7):
            (palm / f"{shot}.png").unlink(missing_ok=True)
    shards = prepare(Source("folder", str(root)), tmp_path / "shards")[0]

    @given(st.lists(st.sampled_from(shards.subjects), min_size=2, unique=True), st.sampled_from([1, 1.7]))
    def check(people, looser):
        split = Split(val_subjects=people)
        far = supported_far(shards, split) * looser
        found = calibrate(Thumbnails(), Bench(shards, split, "val"), far)
        fars, thresholds = np.array(found["levels"]).T
        assert found["measured_far"] <= far == fars[0] and (np.diff(thresholds) >= 0).all()

    check()
