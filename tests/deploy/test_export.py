import json
import sys
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from helpers import finish, save_image, start
from PIL import Image, ImageFilter

from palm_lightning.data.shards import Shards
from palm_lightning.deploy import Bundle, PalmVerifier
from palm_lightning.deploy.export.calibration import BundleMatcher
from palm_lightning.errors import InputError
from palm_lightning.evaluation.bench import Bench
from palm_lightning.geometry import Roi, cut_roi
from palm_lightning.images import Photo
from palm_lightning.locators.named import locator_named
from palm_lightning.matchers.named import trained_matcher
from palm_lightning.networks import BoxNetwork
from palm_lightning.runs import STARTER

GRAPHS = ("locate", "crop", "encode", "score")


def test_the_bundle_gives_the_runs_figures(cli, patch_run, bundle, tmp_path):
    cli("evaluate", patch_run, bundle, "--data", patch_run.parent / "shards", "--split=val", "--out=out")
    run, exported = json.loads((tmp_path / "out/metrics.json").read_text())["matchers"].values()
    assert exported["eer"] == pytest.approx(run["eer"], abs=1e-4)
    assert exported["threshold_at_far"]["1e-2"] == pytest.approx(run["threshold_at_far"]["1e-2"], abs=1e-3)


def test_from_pixels_it_agrees_with_the_training_path(patch_run, bundle, people):
    photo, matcher = Photo.open(people["ana"][0]), trained_matcher(patch_run)
    frame = locator_named("starter").locate(photo).frame
    np.testing.assert_allclose(Bundle(bundle).locate(photo).frame, frame, atol=0.3)
    template = matcher.encode(torch.from_numpy(cut_roi(photo, frame, Roi())).permute(2, 0, 1)[None] / 255)
    shipped = Bundle(bundle).run("crop", pixels=photo.pixels(), frame=frame.numpy())[0][0].transpose(1, 2, 0)
    assert np.mean(np.abs(255 * shipped - cut_roi(photo, frame, Roi(size=128))) <= 0.51) > 0.999
    same = Bundle(bundle).score(Bundle(bundle).scan(photo).templates[:1], template.numpy())
    assert same.item() > 0.95 * matcher.score(template, template).item()


def test_the_vectors_reproduce_without_torch(bundle):
    script = f"""
import json, sys, numpy as np
from palm_lightning.deploy import Bundle, app
bundle, index = Bundle({str(bundle)!r}), json.load(open("{bundle}/vectors/index.json"))
kind, shape = index["templates"].values()
expected = np.fromfile("{bundle}/vectors/templates.bin", kind).reshape(shape)
assert (bundle.scan("{bundle}/vectors/photo.png").templates == expected).all()
assert not {{"torch", "lightning"}} & set(sys.modules)
"""
    finish(start(script, launcher=[sys.executable, "-c"]))
    assert not any(b"site-packages" in (bundle / f"{graph}.onnx").read_bytes() for graph in GRAPHS)
    assert "no liveness detection" in (bundle / "MODEL_CARD.md").read_text()


def test_the_threshold_holds_for_the_rule_that_is_used(patch_run, bundle):
    """Three photos enrol, and the best of them and of both mirror images counts."""
    shards, opened = Shards(patch_run.parent / "shards"), Bundle(bundle)
    matcher, rows = BundleMatcher(opened), shards.rows_of(shards.subjects[2:9])
    rois = torch.cat([rois for rois, _ in Bench(shards).batches(rows, "")])
    plain, mirrored = matcher.encode(rois), matcher.encode(rois.flip(-1))
    best = torch.maximum(matcher.score(plain, plain), matcher.score(mirrored, plain)).view(70, 14, 5)[..., :3].amax(2)
    impostors = best[torch.arange(70)[:, None] // 10 != torch.arange(14) // 2]
    assert opened.manifest["calibration"]["impostor_attempts"] == len(impostors)
    assert opened.threshold()[0] > impostors.sort().values[-2]  # FAR 2e-3 allows one of the 840
    thresholds, extrapolated = zip(*map(opened.threshold, (1, 100, 10_000)))
    assert thresholds[0] < thresholds[1] < thresholds[2] and extrapolated == (False, True, True)


def test_export_refuses_an_unsupported_far_and_an_old_bundle(cli, patch_run, bundle, tmp_path):
    assert "can support --far 0.0013" in cli("export", patch_run, "--out=new", status=2)
    assert "not empty" in cli("export", patch_run, "--far=0.01", "--out", bundle, status=2)
    assert "holds a verifier" in cli("export", patch_run, "--detector", patch_run, "--out=new", status=2)
    assert not list(tmp_path.iterdir())


def test_calibrating_again_keeps_the_weights_and_skips_trained_people(cli, own_bundle):
    before = Bundle(own_bundle)
    strict = before.threshold()[0]
    cli("prepare", "synthetic", "8x3", "camera")
    assert "Leaving out 2 people" in cli("calibrate", own_bundle, "--data=camera", "--far=0.05")
    after = Bundle(own_bundle)
    assert after.weights == before.weights and after.manifest["calibration"]["people"] == 6
    assert after.threshold()[0] == before.threshold()[0] < strict  # an open bundle follows


def test_a_damaged_or_newer_bundle_is_refused(own_bundle, people):
    (own_bundle / "crop.onnx").write_bytes(b"x")
    with pytest.raises(InputError, match=r"crop\.onnx is damaged"):
        Bundle(own_bundle).scan(np.array(Image.open(people["ana"][0])))
    (own_bundle / "bundle.json").write_text('{"format": 2}')
    with pytest.raises(InputError, match="Upgrade"):
        Bundle(own_bundle)


def test_photos_that_were_not_enrolled_are_identified_and_compared(bundle, people):
    palms = PalmVerifier(bundle, "gallery.db")
    for name, photos in people.items():
        palms.enroll(name, photos[:3])
    assert palms.identify(Image.open(people["ana"][3])).name == "ana"
    (ana, ben), without_gallery = people.values(), PalmVerifier(bundle)
    assert without_gallery.compare(ana[0], ana[1]).match and not without_gallery.compare(ana[0], ben[0]).match
    with pytest.raises(InputError, match="gallery"):
        without_gallery.identify(ana[0])


def test_a_bundle_from_before_the_check_refuses_poor_photos_too(cli, own_bundle, people, tmp_path):
    manifest = json.loads((own_bundle / "bundle.json").read_text())
    del manifest["discounts_poor_skin"]
    (own_bundle / "bundle.json").write_text(json.dumps(manifest))
    blurred = save_image(
        tmp_path / "blurred.png", np.array(Image.open(people["ana"][1]).filter(ImageFilter.GaussianBlur(4)))
    )
    stored = ["--bundle", own_bundle, "--gallery=gallery.db"]
    assert json.loads(cli("enroll", "ana", blurred, *stored, status=3))["reason"] == "blurred"
    cli("enroll", "ana", *people["ana"][:3], *stored)
    for command in (["verify", "ana"], ["identify"]):
        answer = json.loads(cli(*command, blurred, *stored, status=3))
        assert answer["reason"] == "blurred" and "Hold still" in answer["error"]


def test_int8_is_measured_and_has_its_own_threshold(cli, patch_run, bundle):
    """With a detector that is not the packaged one, so that its graph is converted too."""
    torch.save(torch.load(STARTER, weights_only=True), "tuned.ckpt")
    assert "with int8" in cli("export", patch_run, "--far=2e-3", "--int8", "--detector=tuned.ckpt", "--out=small")
    small, full = Bundle("small"), Bundle(bundle)
    assert small.manifest["detector"] != full.manifest["detector"]
    assert small.weights != full.weights and small.threshold() != full.threshold()
    assert small.manifest["checks"]["int8_eer"] < small.manifest["checks"]["float32_eer"] + 0.02
    assert (small.folder / "encode.onnx").stat().st_size < (bundle / "encode.onnx").stat().st_size / 2


@pytest.mark.parametrize("value", [0, np.nan])
def test_a_damaged_detector_is_refused(cli, patch_run, tmp_path, value):
    content = torch.load(STARTER, weights_only=True)
    content["state_dict"]["finder.network.blends.1.0.weight"].fill_(value)
    torch.save(content, "damaged.ckpt")
    assert "is damaged" in cli("export", patch_run, "--detector=damaged.ckpt", "--far=0.01", "--out=new", status=2)
    assert not (tmp_path / "new").exists()


def test_a_cosine_verifier_exports_with_the_papers_detector(cli, trained, photos, monkeypatch):
    data = ["--data.layout=csv", "--data.source", photos, "--data.batch_size=4", "--model.network.size=96"]
    cli("fit", "--config=yolo_mpd", *data, "--trainer.max_epochs=1")
    command = ["export", trained, "--detector=runs/yolo_mpd", "--far=0.02", "--out=bundle"]
    assert "untrained" in cli(*command, status=2)
    monkeypatch.setattr(BoxNetwork, "threshold", 1e-6)  # so that its guesses count, and are compared
    cli(*command)
    assert Bundle("bundle").manifest["checks"]["largest_difference_from_pytorch"]["score"] < 1e-5


@pytest.mark.parametrize(
    ("name", "package", "suffix"), [("executorch", "executorch", "pte"), ("coreml", "coremltools", "mlpackage")]
)
def test_the_other_formats(cli, patch_run, tmp_path, name, package, suffix):
    command = ["export", patch_run, "--far=2e-3", "--format", name, "--out=phone"]
    if not find_spec(package):
        assert f"pip install '.[{name}]'" in cli(*command, status=2)
        pytest.skip(f"needs the {name} extra")
    cli(*command)
    assert {path.stem for path in (tmp_path / "phone" / name).glob(f"*.{suffix}")} == set(GRAPHS)
