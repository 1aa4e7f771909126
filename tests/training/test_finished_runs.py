"""Nothing replaces a finished run's shards, checkpoints or figures, and it can be moved or copied."""

import json
import shutil

import pytest
import torch
from helpers import TINY, last_checkpoint, palm_folders, read_rows

from palm_lightning.data.shards import Shards
from palm_lightning.runs import Checkpoint


def contents(*folders):
    return {path: path.read_bytes() for folder in folders for path in folder.rglob("*") if path.is_file()}


def assert_unchanged(before):
    assert [path for path, content in before.items() if path.read_bytes() != content] == []


@pytest.mark.parametrize("named", [[], ["--data.shards=data/named"]], ids=["default", "named"])
def test_a_run_keeps_its_shards_when_the_source_changes(cli, tmp_path, named):
    fit = ["fit", "-c", TINY, "--data.source=set", "--trainer.max_epochs=1", *named]
    palm_folders(tmp_path / "set")
    cli(*fit)
    own = Checkpoint("runs/tiny").shards().folder
    before = contents(tmp_path / "runs", own)
    palm_folders(tmp_path / "set", people=7)

    assert "images or labels differ" in cli(*fit, status=2)
    assert len(list(own.parent.glob("[!.]*"))) == 1
    assert "36 images" in cli("test", "-c", "runs/tiny/config.yaml")
    assert "42 images" in cli(*fit, "--trainer.default_root_dir=second")
    assert_unchanged(before)

    cli("prepare", "folder", "set", own)
    assert (len(Shards(own)), len(Checkpoint("runs/tiny").shards())) == (42, 36)
    shutil.rmtree("set")
    assert "36 images" in cli(*fit)


def test_shards_that_no_run_used_leave_no_palm_behind(cli, tmp_path):
    for people in (6, 5):
        shutil.rmtree(tmp_path / "set", ignore_errors=True)
        cli("prepare", "folder", palm_folders(tmp_path / "set", people), "data/shards")
    assert len(list(tmp_path.glob("data/**/*.tar"))) == 1


def test_other_tests_never_replace_its_figures(cli, trained, tmp_path):
    run = shutil.copytree(trained, tmp_path / "run")
    before = contents(run)
    for options in (
        ["test", "--trainer.limit_test_batches=0.5"],
        ["validate", "--data.val_share=0.3"],
        ["test", "--ckpt_path=run/checkpoints/last.ckpt"],
        ["test", "--model.backbone.dropout=0.5"],
    ):
        assert "run/other-tests/" in cli(*options, "-c", "run/config.yaml")
    cli("test", "-c", "run/config.yaml", "--trainer.fast_dev_run=true")
    cli("fit", "-c", "run/config.yaml", "--trainer.fast_dev_run=true")
    cli("fit", "-c", "run/config.yaml")
    assert_unchanged(before)
    partial = [json.loads(path.read_text()) for path in run.glob("other-tests/*/metrics.json")]
    assert sorted(metrics.get("images_past_batch_limit", 0) for metrics in partial) == [0, 0, 16]


def test_testing_an_unfinished_run_doesnt_make_it_look_finished(cli, shards, tmp_path, monkeypatch):
    monkeypatch.setenv("TERMINATE_AT", "20")
    cli("fit", "-c", TINY, "--data.shards", shards, "--trainer.callbacks+=plugins.Faults", status=143)
    cli("test", "-c", "runs/tiny/config.yaml")
    assert not (tmp_path / "runs/tiny/metrics.json").exists()


def test_a_copy_trains_on_by_itself_and_remembers_its_best(cli, trained, tmp_path):
    original, run = contents(trained), shutil.copytree(trained, tmp_path / "copy")
    last = last_checkpoint(run)
    (state,) = last["callbacks"].values()
    state["best_model_score"] -= 1  # which no later epoch can beat
    torch.save(last, run / "checkpoints/last.ckpt")
    best = (run / "checkpoints/best.ckpt").read_bytes()

    assert "The schedule now spans the longer run" in cli("fit", "-c", run / "config.yaml", "--trainer.max_epochs=5")
    rates = [
        float(row["train/learning_rate"])
        for row in read_rows(run / "metrics.csv")
        if row["train/loss"] and int(row["step"]) > 42
    ]
    assert last_checkpoint(run)["global_step"] == 70 and rates[0] > 0.003 and rates[-1] == 0
    assert (run / "checkpoints/best.ckpt").read_bytes() == best
    assert "max_epochs: 5 → 4" in cli("fit", "-c", run / "config.yaml", "--trainer.max_epochs=4", status=2)
    assert_unchanged(original)


def test_a_run_finds_the_shards_that_moved_with_it(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(palm_folders(tmp_path / "project/set").parent)
    cli("fit", "-c", TINY, "--data.source=set", "--trainer.max_epochs=1")
    monkeypatch.chdir(tmp_path)
    expected = (tmp_path / "project/runs/tiny/metrics.json").read_text()
    (tmp_path / "project/runs/tiny/metrics.json").unlink()
    (tmp_path / "project").rename("moved")
    cli("test", "-c", "moved/runs/tiny/config.yaml")
    assert (tmp_path / "moved/runs/tiny/metrics.json").read_text() == expected
    assert [path.name for path in tmp_path.iterdir()] == ["moved"]
