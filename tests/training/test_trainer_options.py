"""Each of the Trainer's options works from the command line as Lightning documents it, or is refused with a reason."""

import inspect
import json
import logging

import pytest
import torch
from helpers import TINY, assert_same_weights, last_checkpoint, read_rows
from lightning.pytorch import Trainer

from palm_lightning.runs import Checkpoint


@pytest.fixture
def fit(cli, shards):
    return lambda *options, **expected: cli("fit", "-c", TINY, "--data.shards", shards, *options, **expected)


def validated_steps(tmp_path):
    return [int(row["step"]) for row in read_rows(tmp_path / "runs/tiny/metrics.csv") if row.get("val/eer")]


# An epoch has 14 steps, and the config has three of them.
WORKING = {
    "max_steps=17": (17, [14, 17]),
    "max_steps=17 check_val_every_n_epoch=3": (17, [17]),
    "max_epochs=-1 max_steps=5": (5, [5]),
    "check_val_every_n_epoch=2": (42, [28, 42]),
    "val_check_interval=0.4 max_epochs=1": (14, [5, 10, 14]),
    "val_check_interval=20 check_val_every_n_epoch=null": (42, [20, 40, 42]),
    "val_check_interval=00:01:00:00 max_epochs=1": (14, [14]),
    "limit_train_batches=0.3 limit_val_batches=1 limit_test_batches=1": (12, [4, 8, 12]),
    "limit_val_batches=0 max_epochs=1": (14, []),
    "accumulate_grad_batches=4": (12, [4, 8, 12]),
    "overfit_batches=2": (6, [2, 4, 6]),
    "max_time=00:00:00:00 min_steps=3 min_epochs=0": (3, [3]),
    "max_time=00:00:00:00 min_epochs=1": (14, [14]),
    "max_steps=2 num_sanity_val_steps=2 inference_mode=false detect_anomaly=true benchmark=false": (2, [2]),
    "max_steps=2 precision=64": (2, [2]),
    "max_steps=2 precision=16-mixed gradient_clip_val=1": (2, [2]),
    "max_steps=2 enable_progress_bar=true enable_model_summary=true enable_autolog_hparams=false": (2, [2]),
    "max_steps=2 log_every_n_steps=1 use_distributed_sampler=false accelerator=cpu": (2, [2]),
}


@pytest.mark.parametrize("options", WORKING)
def test_the_steps_and_the_validations(fit, tmp_path, options):
    assert "Results on the test set" in fit(*(f"--trainer.{option}" for option in options.split()))
    assert (last_checkpoint(tmp_path / "runs/tiny")["global_step"], validated_steps(tmp_path)) == WORKING[options]


REFUSED = {
    "barebones=true": "a run is its checkpoints",
    "enable_checkpointing=false": "a run is its checkpoints",
    "model_registry=palms": "would upload",
    "precision=bf16-true": "--trainer.precision bf16-mixed",
    "strategy=ddp_spawn": "--trainer.strategy ddp",
    "max_epochs=0": "nothing would be trained",
    "max_epochs=-1": "the run's length",
    "val_check_interval=15": "less than or equal",
    "limit_train_batches=0.01": "0.01 * 14 < 1",
    "default_root_dir=s3://bucket/run": "can't be a URL",
}


@pytest.mark.parametrize("option", REFUSED)
def test_a_refusal_gives_its_reason_and_leaves_no_run(fit, tmp_path, option):
    assert REFUSED[option] in fit(f"--trainer.{option}", status=2)
    assert [path.name for path in tmp_path.rglob("*") if path.is_file()] in ([], [".lock"])


def test_no_option_is_forgotten():
    named = {option.split("=")[0] for options in (*WORKING, *REFUSED) for option in options.split()}
    below = "fast_dev_run callbacks profiler logger gradient_clip_algorithm deterministic limit_predict_batches"
    elsewhere = "devices num_nodes plugins sync_batchnorm reload_dataloaders_every_n_epochs"
    assert set(inspect.signature(Trainer).parameters) == named | {*below.split(), *elsewhere.split()}


@pytest.mark.parametrize("config", ["fast_tongji", "starter"])
def test_our_own_networks_train_in_float64(cli, config):
    data = ["--data.source=5x2", "--data.batch_size=4", "--data.test_share=0.2", "--data.val_share=0.2"]
    own = {
        "fast_tongji": ["--data.layout=synthetic", "--model.backbone.pretrained=false"],
        "starter": ["--model.network.pretrained=false"],
    }
    cli("fit", "-c", config, *data, *own[config], "--trainer.max_steps=2", "--trainer.precision=64")
    assert torch.float64 in {weights.dtype for weights in Checkpoint(f"runs/{config}").state.values()}


def test_clipping_bounds_the_step(fit):
    step = [
        "--trainer.max_steps=1",
        "--model.optimizer=SGD",
        "--model.optimizer.weight_decay=0",
        "--model.schedule=StepDecay",
        "--trainer.precision=bf16-mixed",
    ]
    clipping = ["--trainer.gradient_clip_val=0.001", "--trainer.gradient_clip_algorithm=value"]
    for rate in (0, 1):
        fit(*step, *clipping, f"--model.optimizer.lr={rate}", f"--trainer.default_root_dir=rate{rate}")
    still, moved = (Checkpoint(f"rate{rate}").state["loss.W"] for rate in (0, 1))
    assert (still - moved).abs().max() == pytest.approx(0.001, rel=0.01)


def test_a_fast_dev_run_leaves_nothing_behind(fit, tmp_path):
    output = fit("--trainer.fast_dev_run=true", "--wandb.mode=offline")
    assert "Nothing was saved" in output and "To ship it" not in output and not list(tmp_path.iterdir())


@pytest.mark.parametrize("monitor", ["val/eer", "train/loss"])
def test_a_run_that_stopped_early_stays_finished(fit, tmp_path, monitor):
    stopping = ["--trainer.callbacks+=EarlyStopping", f"--trainer.callbacks.monitor={monitor}"]
    stopping += ["--trainer.callbacks.patience=1", "--trainer.callbacks.min_delta=99"]
    fit(*stopping)
    files = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    assert validated_steps(tmp_path) == [14, 28] and "It has finished" in fit(*stopping)
    assert all(path.read_bytes() == content for path, content in files.items())


def test_the_averaged_weights_are_the_ones_that_are_chosen(fit, tmp_path, monkeypatch):
    options = [
        "--trainer.callbacks+=plugins.Faults",
        "--trainer.callbacks+=EMAWeightAveraging",
        "--trainer.callbacks.decay=0.8",
    ]
    fit(*options)
    logged = [float(row["val/d_prime"]) for row in read_rows(tmp_path / "runs/tiny/metrics.csv") if row["val/eer"]]
    chosen = json.loads((tmp_path / "runs/tiny/metrics-val.json").read_text())["d_prime"]
    assert chosen == pytest.approx(logged[Checkpoint("runs/tiny").step // 14 - 1], rel=1e-6)
    with monkeypatch.context() as patch:
        patch.setenv("TERMINATE_AT", "16")
        fit(*options, "--trainer.default_root_dir=resumed", status=143)
    fit(*options, "--trainer.default_root_dir=resumed")
    assert_same_weights(tmp_path / "resumed", tmp_path / "runs/tiny")


def test_the_profiler_prints_its_table(fit, caplog):
    logging.getLogger("lightning.pytorch").addHandler(caplog.handler)
    try:
        fit("--trainer.profiler=simple", "--trainer.max_steps=1")
    finally:
        logging.getLogger("lightning.pytorch").removeHandler(caplog.handler)
    assert "FIT Profiler Report" in caplog.text


def test_other_loggers_and_none(fit, cli, tmp_path):
    logger = "--trainer.logger={class_path: CSVLogger, init_args: {save_dir: logs}}"
    try:
        fit(logger, "--trainer.max_steps=1", "--trainer.deterministic=true")
        assert torch.are_deterministic_algorithms_enabled()
    finally:
        torch.use_deterministic_algorithms(False)
    assert {"train/loss", "val/eer", "test/eer"} <= read_rows(next(tmp_path.glob("logs/**/metrics.csv")))[0].keys()
    fit("--trainer.logger=false", "--trainer.max_steps=1", "--trainer.default_root_dir=silent")
    assert not (tmp_path / "silent/metrics.csv").exists()
    assert "of 32 test images" in cli("predict", "-c", "silent/config.yaml", "--trainer.limit_predict_batches=1")


@pytest.mark.parametrize(
    "options", ["accumulate_grad_batches=3", "val_check_interval=3", "max_steps=30 check_val_every_n_epoch=2"]
)
def test_stopping_changes_nothing_under_these_options(fit, tmp_path, monkeypatch, options):
    options = ["--trainer.callbacks+=plugins.Faults", *(f"--trainer.{option}" for option in options.split())]
    fit(*options, "--trainer.default_root_dir=whole")
    for step in (2, 4, 5, 13):
        monkeypatch.setenv("TERMINATE_AT", str(step))
        fit(*options, status=143)
    monkeypatch.delenv("TERMINATE_AT")
    fit(*options)
    assert_same_weights(tmp_path / "runs/tiny", tmp_path / "whole")
    logged = [
        [(row["step"], row["val/eer"]) for row in read_rows(tmp_path / run / "metrics.csv")]
        for run in ("runs/tiny", "whole")
    ]
    assert logged[0] == logged[1]
