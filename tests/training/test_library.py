"""The modules under a plain Trainer, with Lightning's own callbacks and loggers."""

import copy
import json
import sys
from functools import partial
from pathlib import Path

import pytest
import timm
import torch
from helpers import ROOT, TINY, finish, labelled_hands, last_checkpoint, read_rows, start
from lightning.pytorch import Callback, Trainer, seed_everything
from lightning.pytorch.callbacks import EarlyStopping, EMAWeightAveraging, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.tuner import Tuner
from plugins import PlainNet, TinyBackbone
from torch import nn
from torchvision.models import resnet18

from palm_lightning import Detector, InputError, PalmData, Verifier, load
from palm_lightning.cli.config.loading import load_yaml
from palm_lightning.geometry import Roi
from palm_lightning.matchers.patches import PatchMatcher
from palm_lightning.networks import PatchNet, TimmBackbone
from palm_lightning.runs import Checkpoint
from palm_lightning.transforms import Bend, Views

quiet_trainer = partial(Trainer, logger=False, enable_progress_bar=False, enable_model_summary=False)


def tiny(**changes):
    seed_everything(0, verbose=False)
    return Verifier(**load_yaml(TINY.read_text())["model"]["init_args"] | changes)


@pytest.fixture
def data(shards):
    return PalmData(shards=shards, batch_size=12)


def test_the_manuals_script_ends_with_the_command_lines_weights(cli, tmp_path):
    script = (ROOT / "docs/python.md").read_text().split("```python\n")[1].split("```")[0]
    assert len([line for line in script.splitlines() if line]) <= 10
    namespace = {}
    exec(script.replace("150x8", "20x3").replace("max_epochs=16", "max_epochs=2"), namespace)
    cli("fit", "-c", "quickstart", "--data.source=20x3", "--trainer.max_epochs=2", "--trainer.precision=32")
    theirs = last_checkpoint(tmp_path / "runs/quickstart")["state_dict"]
    torch.testing.assert_close(namespace["model"].state_dict(), theirs, rtol=0, atol=0)

    best = namespace["best"].best_model_path
    cli("evaluate", best, "--data", Checkpoint(best).shards().folder, "--split=val", "--out=report")
    figures = json.loads((tmp_path / "report/metrics.json").read_text())
    assert figures["eer"] == pytest.approx(float(namespace["best"].best_model_score)) and not figures["closed_set"]
    assert json.loads(cli("threshold", best, "--far=0.1", "--json"))["threshold"] == figures["threshold_at_far"]["1e-1"]
    assert "val set: 3 people" in cli("validate", "--ckpt_path", best)
    assert "threshold" in cli("export", best, "--far=0.05", "--out=bundle")


def test_lightnings_logger_and_callbacks_see_the_figures(data, trained):
    stopping = EarlyStopping("val/eer", patience=1, min_delta=1)
    trainer = quiet_trainer(max_epochs=3, logger=CSVLogger("logs"), callbacks=[stopping], log_every_n_steps=7)
    trainer.fit(tiny(), datamodule=data)
    ours, theirs = (read_rows(folder / "metrics.csv") for folder in (Path(trainer.log_dir), trained))
    assert stopping.stopped_epoch == 1 and sum(bool(row["train/loss"]) for row in ours) == 6
    assert [row["val/eer"] for row in ours if row["val/eer"]] == [row["val/eer"] for row in theirs if row["val/eer"]][
        :2
    ]


def test_a_checkpoint_needs_nothing_else(data):
    model, trainer = tiny(mirror_identities=True), quiet_trainer(max_epochs=1)
    trainer.fit(model, datamodule=data)
    state = torch.get_rng_state()
    again = Verifier.load_from_checkpoint(trainer.checkpoint_callback.best_model_path)
    assert torch.equal(torch.get_rng_state(), state) and again.hparams == model.hparams
    torch.testing.assert_close(again.state_dict(), model.state_dict(), rtol=0, atol=0)
    other = PalmData.load_from_checkpoint(trainer.checkpoint_callback.best_model_path)
    assert quiet_trainer().test(again, other, verbose=False) == trainer.test(model, data, verbose=False)
    assert again.metrics["genuine_pairs"] == 72 and not again.metrics["closed_set"]

    quiet_trainer(max_epochs=1, enable_checkpointing=False).fit(again, PalmData("synthetic", "8x2", batch_size=4))
    assert again.loss.W.shape[1] == 2 * 10 and len(again.record["trained_on"]["subjects"]) == 21


class Rows(Callback):
    def __init__(self):
        self.seen = {}

    def on_train_batch_start(self, trainer, pl_module, batch, batch_idx):
        self.seen.setdefault(trainer.current_epoch, []).append(batch["row"].tolist())


@pytest.mark.parametrize(
    ("options", "saving"),
    [
        ({"max_epochs": 3}, {"every_n_train_steps": 2}),
        ({"max_steps": 11}, {"every_n_train_steps": 2}),
        ({"max_steps": 11}, {}),
        ({"max_epochs": 3, "val_check_interval": 2}, {}),
        (
            {"max_steps": 11, "check_val_every_n_epoch": 2, "reload_dataloaders_every_n_epochs": 1},
            {"save_on_train_epoch_end": True},
        ),
        ({"max_epochs": 3, "accumulate_grad_batches": 3}, {"every_n_train_steps": 1}),
    ],
    ids=str,
)
def test_each_of_lightnings_checkpoints_resumes_exactly(shards, tmp_path, options, saving):
    """Each leg resumes from the one before, and so also from what a resumed run saved."""

    def leg(folder, resume_from=None):
        model, rows = tiny(), Rows()
        saver = ModelCheckpoint(folder, "{step:02d}", save_top_k=-1, **saving)
        trainer = quiet_trainer(limit_train_batches=4, num_sanity_val_steps=0, callbacks=[rows, saver], **options)
        trainer.fit(model, PalmData(shards=shards, batch_size=12), ckpt_path=resume_from)
        return model.state_dict(), rows.seen, sorted((tmp_path / folder).glob("*.ckpt"))

    expected, batches, saved = leg("whole")
    assert batches[0] != batches[1]
    while len(saved) > 1:
        weights, rest, later = leg(saved[0].stem, saved[0])
        saved = [path for path in later if path.name > saved[0].name]
        torch.testing.assert_close(weights, expected, rtol=0, atol=0)
        assert all(seen == batches[epoch][-len(seen) :] for epoch, seen in rest.items())


def test_pretrained_weights_load_once_and_never_over_trained_ones(data, monkeypatch):
    fetched, create = [], timm.create_model

    def create_marked(name, pretrained=False, **options):
        model = create(name, **options)
        if pretrained:
            fetched.append(nn.init.constant_(model.conv_stem.weight, 0.25))
        return model

    monkeypatch.setattr(timm, "create_model", create_marked)
    model = tiny(backbone=TimmBackbone(size=32, stride=8), optimizer=partial(torch.optim.SGD, lr=0))
    trainer = quiet_trainer(max_steps=1, limit_val_batches=0)
    trainer.fit(model, data)
    assert (model.network.trunk.model.conv_stem.weight == 0.25).all()
    path = trainer.checkpoint_callback.best_model_path
    again = partial(quiet_trainer, max_steps=2, limit_val_batches=0, enable_checkpointing=False)
    again().fit(tiny(backbone=TimmBackbone(size=32, stride=8), optimizer=torch.optim.SGD), data, ckpt_path=path)
    again().fit(tiny(backbone=Verifier.load_from_checkpoint(path).network), data)
    assert len(fetched) == 1


def test_every_parameter_group_trains_at_its_own_rate(data):
    def two_groups(parameters):
        return torch.optim.AdamW([{"params": parameters[:2]}, {"params": parameters[2:], "lr": 0.1}], lr=0.01)

    model, trainer = tiny(optimizer=two_groups), quiet_trainer(max_steps=3, limit_val_batches=0)
    before = copy.deepcopy(model.network)
    trainer.fit(model, data)
    assert not any(map(torch.equal, model.network.parameters(), before.parameters()))
    assert [group["initial_lr"] for group in trainer.optimizers[0].param_groups] == [0.01, 0.1]
    loaded = Verifier.load_from_checkpoint(trainer.checkpoint_callback.best_model_path)
    with pytest.raises(InputError, match="pass optimizer="):
        quiet_trainer(max_steps=1).fit(loaded, data)


@pytest.mark.parametrize(
    ("scheduler", "rate"),
    [
        (partial(torch.optim.lr_scheduler.StepLR, step_size=1, gamma=0.5), 0.01 / 8),
        (partial(torch.optim.lr_scheduler.ReduceLROnPlateau, factor=0.5, patience=0, threshold=9), 0.01 / 8),
    ],
)
def test_torchs_schedulers_step_each_epoch(data, scheduler, rate):
    trainer = quiet_trainer(max_epochs=3, limit_train_batches=1)
    trainer.fit(tiny(scheduler=scheduler), data)
    assert trainer.optimizers[0].param_groups[0]["lr"] == pytest.approx(rate, rel=0.01)


def test_weight_averaging_and_the_tuner(data):
    plain, averaged = tiny(), tiny()
    quiet_trainer(max_epochs=1, enable_checkpointing=False).fit(plain, data)
    quiet_trainer(max_epochs=1, enable_checkpointing=False, callbacks=[EMAWeightAveraging(decay=0)]).fit(averaged, data)
    torch.testing.assert_close(averaged.state_dict(), plain.state_dict())
    model, trainer = tiny(), quiet_trainer(max_epochs=1, enable_checkpointing=False)
    assert len(Tuner(trainer).lr_find(model, datamodule=data, num_training=6, update_attr=False).results["loss"]) > 1
    trainer.fit(model, data)
    assert trainer.global_step == 14


def sequential():
    return nn.Sequential(
        nn.Conv2d(1, 4, 3, 2, bias=False), nn.BatchNorm2d(4), nn.PReLU(4), nn.AdaptiveAvgPool2d(4), nn.Flatten()
    )


@pytest.mark.parametrize(
    "make",
    [
        partial(PlainNet, 4),
        sequential,
        partial(resnet18, num_classes=8),
        partial(timm.create_model, "mobilenetv3_small_050", num_classes=8),
    ],
    ids=["class", "sequential", "torchvision", "timm"],
)
def test_a_plain_module_trains_unmodified_and_is_rebuilt(data, make):
    def layout(network):
        layers = [(type(layer), sorted(vars(layer))) for layer in network.modules()]
        return layers, [weights.stride() for weights in network.parameters()]

    network = make()
    before, trainer = copy.deepcopy(network), quiet_trainer(max_steps=3, precision="bf16-mixed")
    trainer.fit(model := tiny(backbone=network), data)
    assert layout(network) == layout(before) and not any(map(torch.equal, network.parameters(), before.parameters()))
    assert model.hparams.input_size == 32  # what the augmentation gives
    images = torch.rand(3, 3, 32, 32).mul(255).round() / 255
    expected = model.eval()(images).detach()
    path = trainer.checkpoint_callback.best_model_path
    torch.testing.assert_close(torch.from_numpy(load(path).embed(images)), expected)
    torch.testing.assert_close(Verifier.load_from_checkpoint(path).eval()(images), expected)


class Forgetful(PlainNet):
    def __init__(self, gain=1):
        super().__init__()
        self.scaled = lambda embeddings: (gain * embeddings).tanh()

    def forward(self, images):
        return self.scaled(super().forward(images))


def test_a_module_that_cant_be_rebuilt_is_never_guessed(data, monkeypatch):
    monkeypatch.setattr(sys.modules["plugins"], "Forgetful", Forgetful, raising=False)
    monkeypatch.setattr(Forgetful, "__module__", "plugins")
    trainer = quiet_trainer(max_steps=1)
    with pytest.warns(UserWarning, match="can't say how to build this Forgetful"):
        trainer.fit(model := tiny(backbone=Forgetful(gain=5)), data)
    path = trainer.checkpoint_callback.best_model_path
    with pytest.raises(InputError, match=r"load_from_checkpoint\(path, backbone="):
        load(path)
    torch.testing.assert_close(
        Verifier.load_from_checkpoint(path, backbone=Forgetful(gain=5)).state_dict(), model.state_dict()
    )


def test_a_plain_module_in_a_config(cli, shards):
    cli(
        "fit",
        "-c",
        TINY,
        "--data.shards",
        shards,
        "--model.backbone=plugins.PlainNet",
        "--model.backbone.width=3",
        "--trainer.max_epochs=1",
    )
    assert load("runs/tiny").matcher.backbone.module.features[0].out_channels == 3
    assert "The figures are in runs/tiny." in cli("test", "-c", "runs/tiny/config.yaml")


def test_a_detector_learns():
    """The starter with every landmark pushed aside, so that it finds nothing at first."""
    seed_everything(0, verbose=False)
    model = Detector.load_from_checkpoint("starter", augment=[], views=Views(close_up=0.5))
    model.network.palm_head.bias.data[4:] += 0.6
    data = PalmData("synthetic-hands", "30x2", batch_size=8, image_size=256, val_share=0.2)
    trainer = quiet_trainer(max_epochs=8, check_val_every_n_epoch=8, num_sanity_val_steps=0)
    (before,) = trainer.validate(model, data, verbose=False)
    trainer.fit(model, data)
    again = Detector.load_from_checkpoint(trainer.checkpoint_callback.best_model_path)
    (after,) = trainer.validate(again, data, verbose=False)
    assert before["val/within_0.15"] == 0 and after["val/within_0.15"] > 0.2


def test_the_runs_roi_reaches_its_matcher(tmp_path):
    roi, model = (
        Roi(offset=1.2, side=3, size=128),
        Verifier(
            PatchNet(pretrained=False),
            "palm_lightning.networks.patch_loss.PatchLoss",
            matcher=PatchMatcher,
            augment=[Bend()],
        ),
    )
    trainer = quiet_trainer(max_steps=1, limit_val_batches=0)
    trainer.fit(model, PalmData("csv", labelled_hands(tmp_path / "photos"), roi=roi, batch_size=4))
    loaded, usual = load(trainer.checkpoint_callback.best_model_path), PatchMatcher(model.network)
    assert loaded.roi == roi and not torch.equal(loaded.matcher.down, usual.down)
    usual.use_roi(roi)
    assert torch.equal(loaded.matcher.down, usual.down) and torch.equal(model.matcher.down, usual.down)


def test_two_processes_under_a_plain_trainer_share_each_batch(shards, tmp_path):
    (tmp_path / "script.py").write_text(f"""
from lightning.pytorch import Trainer
from plugins import Faults, TinyBackbone
from palm_lightning import PalmData, Verifier
trainer = Trainer(max_epochs=2, devices=2, accelerator="cpu", callbacks=[Faults()], enable_progress_bar=False)
trainer.fit(Verifier(TinyBackbone()), PalmData(shards={str(shards)!r}, batch_size=12))
print("EER", float(trainer.callback_metrics["val/eer"]))
""")
    output = finish(start("script.py", launcher=[sys.executable], SAMPLE_LOG=tmp_path, GLOO_SOCKET_IFNAME="lo"))
    ranks = [[line.split()[1:] for line in (tmp_path / f"rank{rank}").read_text().splitlines()] for rank in (0, 1)]
    alone = Rows()
    quiet_trainer(max_epochs=2, callbacks=[alone]).fit(
        tiny(backbone=TinyBackbone()), PalmData(shards=shards, batch_size=12)
    )
    assert [list(map(int, first + second)) for first, second in zip(*ranks)] == alone.seen[0] + alone.seen[1]
    assert output.count("EER") == 2 and "sync_dist" not in output


def test_the_data_module_works_without_a_trainer(shards):
    data = PalmData(shards=shards, batch_size=12)
    data.prepare_data()
    data.setup("fit")
    batch = next(iter(data.train_dataloader()))
    assert batch["images"].shape == (12, 3, 128, 128) and batch["label"].max() < 42


def test_nothing_changes_the_importing_process(trained):
    script = f"""
import logging, os, random, signal, sys, warnings
import palm_lightning
assert "numpy" not in sys.modules
import cv2, lightning, numba, numpy, onnxruntime, pytorch_metric_learning.losses
import scipy.optimize, timm, torch, torchmetrics, webdataset
from PIL import Image
Image.init()

def state():
    return (
        Image.MAX_IMAGE_PIXELS, sorted(Image.OPEN), random.getstate(), numpy.random.get_state()[1].tolist(),
        torch.get_rng_state().tolist(), torch.get_num_threads(), dict(os.environ), list(warnings.filters),
        logging.root.level, logging.getLogger("lightning.pytorch").level, signal.getsignal(signal.SIGTERM),
    )

before = state()
for name in palm_lightning.__all__:
    getattr(palm_lightning, name)
palm_lightning.load({str(trained)!r}).embed(numpy.zeros((40, 40), "uint8"))
assert [place for place, (old, new) in enumerate(zip(before, state())) if old != new] == []
"""
    finish(start(script, launcher=[sys.executable, "-c"]))


def test_training_leaves_the_random_state_alone(data):
    model, state = tiny(), torch.get_rng_state()
    quiet_trainer(max_steps=2).fit(model, data)
    assert torch.equal(torch.get_rng_state(), state)
