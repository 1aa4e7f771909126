import json
import shutil

import numpy as np
import pytest
import torch
from helpers import TINY, last_checkpoint, palm_folders, read_rows

from palm_lightning import Verifier
from palm_lightning.runs import Checkpoint


def metrics_of(run):
    return json.loads((run / "metrics.json").read_text())


def test_a_run_folder_keeps_the_contract(trained):
    metrics, history = metrics_of(trained), read_rows(trained / "metrics.csv")
    assert all((trained / name).is_file() for name in ("config.yaml", "checkpoints/best.ckpt", "checkpoints/last.ckpt"))
    assert (metrics["genuine_pairs"], metrics["impostor_pairs"], metrics["failed_to_acquire"]) == (72, 1056, 0)
    assert list(metrics["tar_at_far"]) == list(metrics["threshold_at_far"]) == [f"1e-{power}" for power in range(1, 7)]
    assert metrics["threshold_at_far"]["1e-3"] is not None and metrics["threshold_at_far"]["1e-4"] is None
    assert metrics["d_prime"] > 0 and not metrics["closed_set"]
    losses = [float(row["train/loss"]) for row in history if row["train/loss"]]
    assert losses[-1] < 0.8 * losses[0]
    epochs = [
        (float(row["val/eer"]), -float(row["val/d_prime"]), int(row["step"])) for row in history if row["val/eer"]
    ]
    assert len(epochs) == 3 and Checkpoint(trained).step == min(epochs)[2]


def test_class_weights_train_in_float32_under_bfloat16(cli, shards, tmp_path):
    options = [
        "--trainer.precision=bf16-mixed",
        "--model.loss=ArcFaceLoss",
        "--model.loss_args.margin=28.6",
        "--trainer.max_epochs=1",
    ]
    for run, rate in (("still", 0), ("moved", 1e-4)):
        cli(
            "fit",
            "-c",
            TINY,
            "--data.shards",
            shards,
            *options,
            "--model.optimizer.lr",
            rate,
            "--trainer.default_root_dir",
            run,
        )
    still, moved = (last_checkpoint(tmp_path / run)["state_dict"]["loss.W"] for run in ("still", "moved"))
    assert moved.dtype == torch.float32 and (still != moved).float().mean() > 0.99


def test_validation_in_training_may_take_a_part_but_the_figures_take_all(cli, shards, tmp_path, monkeypatch):
    counts = []
    monkeypatch.setattr(Verifier, "on_validation_end", lambda model: counts.append(model.metrics["genuine_pairs"]))
    cli("fit", "-c", TINY, "--data.shards", shards, "--data.val_per_palm=2", "--trainer.max_epochs=2")
    assert counts == [6, 6, 36]


def test_whole_numbers_stay_whole(cli, shards):
    loss = ["--model.loss=SubCenterArcFaceLoss", "--model.loss_args={sub_centers: 3}"]
    cli("fit", "-c", TINY, "--data.shards", shards, *loss, "--trainer.max_steps=1")
    assert Checkpoint("runs/tiny").state["loss.W"].shape[1] == 3 * 42


def test_when_the_eer_ties_the_higher_d_prime_is_chosen(cli, shards, tmp_path):
    """Each palm's images are the same file, so the EER is 0 from the start."""
    for palm in palm_folders(tmp_path / "set", people=10, shots=1).glob("*/*"):
        shutil.copy(palm / "0.png", palm / "1.png")
    cli("fit", "-c", TINY, "--data.source=set", "--data.val_share=0.3", "--trainer.max_epochs=4", "--data.batch_size=4")
    rows = [row for row in read_rows(tmp_path / "runs/tiny/metrics.csv") if row["val/eer"]]
    assert {float(row["val/eer"]) for row in rows} == {0}
    best = max(rows, key=lambda row: float(row["val/d_prime"]))
    assert Checkpoint("runs/tiny").step == int(best["step"]) and best is not rows[0]


def test_fine_tuning_takes_the_weights_and_remembers_the_people(cli, trained, shards, tmp_path):
    palm_folders(tmp_path / "new")
    cli(
        "fit",
        "-c",
        TINY,
        "--data.source=new",
        "--model.init_from",
        trained,
        "--model.optimizer.lr=0",
        "--trainer.max_epochs=1",
    )
    before, after = Checkpoint(trained), Checkpoint("runs/tiny")
    key = "matcher.backbone.layers.1.weight"
    assert torch.equal(before.state[key], after.state[key])
    assert after.state["loss.W"].shape[1] == 6
    assert len(after.record["trained_on"]["subjects"]) == 21 + 3
    error = cli(
        "fit",
        "-c",
        TINY,
        "--data.source=new",
        "--model.init_from",
        trained,
        "--model.backbone.width=4",
        "--trainer.default_root_dir=b",
        status=2,
    )
    assert "another network" in error


def test_generated_palms_join_as_new_identities(cli, tmp_path):
    palm_folders(tmp_path / "set")
    cli(
        "fit",
        "-c",
        TINY,
        "--data.source=set",
        "--data.generated=5x3",
        "--data.generated_per_epoch=18",
        "--model.mirror_identities=true",
    )
    checkpoint = last_checkpoint(tmp_path / "runs/tiny")
    assert checkpoint["state_dict"]["loss.W"].shape[1] == 2 * (6 + 10)
    assert checkpoint["global_step"] == 3 * (18 + 18) // 12


def test_test_validate_and_predict(cli, trained, tmp_path):
    run = shutil.copytree(trained, tmp_path / "run")
    options = ["-c", run / "config.yaml", "--trainer.default_root_dir", run]
    (run / "metrics.json").unlink()
    cli("test", *options)
    assert metrics_of(run) == metrics_of(trained)
    assert "val set: 3 people" in cli("validate", *options)
    cli("predict", *options)
    predictions = np.load(run / "predictions.npz")
    assert predictions["templates"].shape == (48, 32) and predictions["names"][0] == "0-00025/left/01"
    assert "Closed-set: 6 of these 6" in cli("test", *options, "--data.fold=1")
    assert metrics_of(run) == metrics_of(trained)


def test_shards_follow_their_source_but_never_another(cli, tmp_path):
    options = ["-c", TINY, "--data.shards=shards", "--prepare_only"]
    palm_folders(tmp_path / "set")
    assert "36 images" in cli("fit", *options, "--data.source=set")
    palm_folders(tmp_path / "set", people=7)
    assert "42 images" in cli("fit", *options, "--data.source=set")
    palm_folders(tmp_path / "other", people=5)
    assert "came from other files" in cli("fit", *options, "--data.source=other", status=2)
    assert not (tmp_path / "runs").exists()


def test_a_new_generated_source_is_not_mistaken_for_the_old_shards(cli, shards):
    options = ["fit", "-c", "quickstart", "--prepare_only", "--data.shards", shards]
    assert "30 people" in cli(*options)
    assert "--data.source null" in cli(*options, "--data.source=12x2", status=2)


def test_without_mpd_it_says_where_to_get_it(cli, tmp_path):
    error = cli("fit", "--config", "mbfn_mpd", status=2)
    assert "cslinzhang.github.io" in error and "data/mpd" in error
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--data.source=2x2", "--data.layout=synthetic"], "Too few people"),
        (["--data.source=20x1", "--data.layout=synthetic"], "one image"),
        (["--data.fold=9"], "choose 1 to 5"),
        (["--data.batchsize=4"], "batchsize"),
        (["--model.backbone=TimmBackbone", "--model.backbone.name=nonsense"], "timm has no model"),
        (["--trainer.precision=7"], "precision"),
    ],
)
def test_mistakes_get_a_message(cli, options, message):
    assert message in cli("fit", "-c", TINY, *options, status=2)


def test_a_nan_loss_stops_the_run_and_keeps_the_last_checkpoint(cli, shards, tmp_path, monkeypatch):
    monkeypatch.setenv("POISON_AT", "16")
    assert "NaN" in cli("fit", "-c", TINY, "--data.shards", shards, "--trainer.callbacks+=plugins.Faults", status=2)
    assert all(weights.isfinite().all() for weights in last_checkpoint(tmp_path / "runs/tiny")["state_dict"].values())


def test_a_users_own_files_are_not_overwritten(cli, shards, tmp_path):
    shutil.copy(TINY, "config.yaml")
    assert "overwritten" in cli(
        "fit", "-c", "config.yaml", "--data.shards", shards, "--trainer.default_root_dir=.", status=2
    )
    assert (tmp_path / "config.yaml").read_text() == TINY.read_text()


def test_a_detectors_run_locates_and_marks_its_people(cli, photos, tmp_path):
    options = [
        "--data.test_subjects=null",
        "--data.generated=null",
        "--data.batch_size=4",
        "--trainer.max_epochs=1",
        "--model.optimizer.lr=1e-5",
    ]
    cli("fit", "-c", "keypoint_hands", "--data.source", photos, *options, "--trainer.default_root_dir=run")
    assert metrics_of(tmp_path / "run")["within_0.15"] == 1
    cli("prepare", "csv", photos, "rois", "--locator", "run")
    assert "Closed-set: 3 of these 5" in cli("evaluate", "bocv", "--data=rois", "--split=all", "--out=out")


def test_compiling_changes_neither_the_step_nor_the_checkpoints_keys(cli, shards, tmp_path):
    options = ["-c", TINY, "--data.shards", shards, "--trainer.max_steps=3", "--model.backbone.dropout=0"]
    for run in ("true", "false"):
        cli("fit", *options, "--model.compile", run, "--trainer.default_root_dir", f"compiled-{run}")
    compiled, eager = (tmp_path / f"compiled-{run}" for run in ("true", "false"))
    assert last_checkpoint(compiled)["state_dict"].keys() == last_checkpoint(eager)["state_dict"].keys()
    losses = [float(read_rows(run / "metrics.csv")[0]["train/loss"]) for run in (compiled, eager)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-3)
