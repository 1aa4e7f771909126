import json

import numpy as np
import pytest
from helpers import TINY

from palm_lightning.runs import Checkpoint


@pytest.mark.parametrize("option", ["train_subjects=1-9", "val_subjects=1-3", "test_subjects=1-3", "test_share=0.3"])
def test_folds_that_would_test_the_same_people_are_refused(cli, shards, option):
    error = cli("folds", "--config", TINY, "--data.shards", shards, f"--data.{option}", "--out=out", status=2)
    assert "would test the same people" in error


def test_folds_continue_what_an_array_began(cli, shards, tmp_path):
    options = ["--config", TINY, "--data.shards", shards, "--trainer.max_epochs=1"]
    for fold in (1, 2, 4, 5):
        cli("fit", *options, "--data.fold", fold, "--trainer.default_root_dir", f"out/fold{fold}")
    assert "lacks results for fold3" in cli("folds", *options, "--out=out", "--gather", status=2)
    output = cli("folds", *options, "--out=out")
    assert [line for line in output.splitlines() if line.startswith("Fold ")] == ["Fold 3 of 5"]

    summary = json.loads((tmp_path / "out/metrics.json").read_text())
    rates = [json.loads((tmp_path / f"out/fold{fold}/metrics.json").read_text())["eer"] for fold in range(1, 6)]
    assert (summary["mean"]["eer"], summary["spread"]["eer"]) == pytest.approx((np.mean(rates), np.std(rates, ddof=1)))
    assert len({tuple(Checkpoint(f"out/fold{fold}").record["trained_on"]["subjects"]) for fold in range(1, 6)}) == 5
    assert "max_epochs: 1 → 2" in cli("folds", *options, "--trainer.max_epochs=2", "--out=out", status=2)
