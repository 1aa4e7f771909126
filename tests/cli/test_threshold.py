import json
import sys

import numpy as np
import pytest
from helpers import ROOT, finish, start


def scores_file(tmp_path, lines):
    (tmp_path / "scores.csv").write_text("\n".join(["score,genuine", *lines]))
    return "scores.csv"


def test_the_tool_reads_a_csv(cli, tmp_path):
    path = scores_file(
        tmp_path, [f"{score},0" for score in range(-500, 500)] + ["489,1", "490,1", "600,TRUE", "700,yes"]
    )
    answer = json.loads(
        finish(start(path, "--far=1e-2", "--json", launcher=[sys.executable, ROOT / "tools/pick_threshold.py"]))
    )
    assert (answer["threshold"], answer["far"], answer["tar"]) == (
        np.nextafter(np.float32(489), np.float32(999)),
        0.01,
        0.75,
    )
    unsupported = json.loads(cli("threshold", path, "--json"))
    assert unsupported["threshold"] is None and "needs 10,000 impostor pairs" in unsupported["reason"]


def test_a_runs_threshold_comes_from_validation_and_is_checked_on_test(cli, trained, tmp_path):
    answer = json.loads(cli("threshold", trained, "--far=1e-2", "--json", "--plot=det.png"))
    assert answer["threshold"] == json.loads((trained / "metrics-val.json").read_text())["threshold_at_far"]["1e-2"]
    assert answer["interval"][0] <= answer["threshold"] <= answer["interval"][1]
    assert (
        answer["test"]["far"]
        == (np.load(trained / "scores-test.npz")["impostors_scores"] >= np.float32(answer["threshold"])).mean()
    )
    assert (tmp_path / "det.png").stat().st_size > 5000
    text = cli("threshold", trained, "--far=1e-2", "--plot=det.pdf")
    assert np.float32(text.split("score >= ")[1].split()[0]) == answer["threshold"]


@pytest.mark.parametrize(
    ("lines", "message"), [(["nan,1"], "line 2"), (["0.5,2"], "write 1"), (["0.5,1"], "0 impostor")]
)
def test_bad_scores_are_refused(cli, tmp_path, lines, message):
    assert message in cli("threshold", scores_file(tmp_path, lines), status=2)
