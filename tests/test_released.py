"""What released versions stored must keep opening. The samples come from generated palms; never regenerate them.

The bundle leaves out its locate and crop graphs, which are large and which only ONNX Runtime reads.
"""

import json
import shutil

import numpy as np
import pytest
from helpers import ROOT

from palm_lightning.deploy import PalmVerifier, Scan


@pytest.fixture(autouse=True, params=sorted((ROOT / "tests/released").iterdir()), ids=lambda path: path.name)
def sample(request, tmp_path):
    shutil.copytree(request.param, tmp_path, dirs_exist_ok=True)


def test_a_run_continues_on_its_shards_and_gives_its_threshold(cli, tmp_path):
    stored = {name: json.loads((tmp_path / f"run/{name}.json").read_text()) for name in ("metrics", "metrics-val")}
    answer = json.loads(cli("threshold", "run", "--far=0.1", "--json"))
    assert answer["threshold"] == stored["metrics-val"]["threshold_at_far"]["1e-1"]
    assert "Continuing" in cli("fit", "--config=run/config.yaml")
    again = json.loads((tmp_path / "run/metrics.json").read_text())
    assert again["d_prime"] == pytest.approx(stored["metrics"]["d_prime"], abs=1e-3)


def test_a_bundle_matches_its_gallery():
    palms, rois = PalmVerifier("bundle", "gallery.db"), np.fromfile("bundle/vectors/rois.bin", "<f4")
    decision = palms.verify("ana", Scan(*palms.bundle.run("encode", rois=rois.reshape(2, 3, 32, 32))))
    assert decision.match and decision.score == pytest.approx(1, abs=1e-4)
