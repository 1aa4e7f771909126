"""The packaged bundle."""

import json
import shutil
import sys

import numpy as np
from helpers import REAL_DATA, ROOT, finish, needs_real_data, start
from try_bundle import tried

from palm_lightning import PalmVerifier
from palm_lightning.deploy import Bundle, packaged
from palm_lightning.locators.named import locator_named

FIRST, SECOND, STRANGER = (ROOT / f"docs/images/{name}.jpg" for name in ("palm-1", "palm-2", "stranger"))


def test_it_is_small_saw_no_real_palm_and_has_the_packaged_detector():
    bundle = Bundle()
    assert sum(path.stat().st_size for path in bundle.folder.rglob("*") if path.is_file()) <= 15e6
    assert not json.loads((bundle.folder / "trained-on.json").read_text())["images"]
    assert bundle.calibration["layout"] == "tongji" and bundle.calibration["people"] == 24
    assert bundle.manifest["detector"] == locator_named("starter").identity()
    assert "XINHUA" in (bundle.folder / "MODEL_CARD.md").read_text()


def test_compare_answers_as_verify_does_and_stores_nothing(cli, spoiled, tmp_path):
    same, swapped = (json.loads(cli("compare", *photos)) for photos in ((FIRST, SECOND), (SECOND, FIRST)))
    assert same == swapped == vars(PalmVerifier().compare(FIRST, SECOND)) and same["score"] > same["threshold"]
    assert not json.loads(cli("compare", FIRST, STRANGER, "--bundle=starter", status=1))["match"]
    failed = json.loads(cli("compare", FIRST, spoiled["dark"], status=3))
    assert (failed["reason"], failed["photo"]) == ("dark", 2)
    assert "missing.jpg" in cli("compare", FIRST, "missing.jpg", status=2)
    assert not list(tmp_path.iterdir())


def test_a_crash_is_not_taken_for_a_stranger():
    script = """
import numpy, sys
from palm_lightning.cli.main import main
numpy.broadcast_to = lambda *_: numpy.empty(2**60, "u1")
main(sys.argv[1:])
"""
    assert "MemoryError" in finish(start(script, "compare", FIRST, SECOND, launcher=[sys.executable, "-c"]), status=70)


def test_a_newer_starter_locks_nobody_out_and_people_can_move_to_it(cli, monkeypatch, people, tmp_path):
    ana, ben = people.values()
    cli("enroll", "ana", *ana[:3], "--hand=left")
    for name in ("starter-1", "starter-2"):
        shutil.copytree(Bundle().folder, tmp_path / "upgraded" / name)
    (tmp_path / "upgraded/starter-2/bundle.json").write_text(json.dumps(Bundle().manifest | {"weights": "newer"}))
    monkeypatch.setattr(packaged, "FOLDER", tmp_path / "upgraded")

    cli("verify", "ana", ana[3])
    cli("verify", "ana", ana[3], "--bundle=starter")
    message = cli("verify", "ana", ana[3], "--bundle=starter-2", status=2)
    assert "--bundle starter-1" in message and "palm-lightning move" in message

    galleries = ["--from-gallery=gallery.db", "--gallery=new.db"]
    assert "nothing was moved" in cli("move", "ana", ana[3], ben[0], *galleries, status=2)
    assert "same file" in cli("move", "ana", *ana[1:], galleries[0], status=2)
    cli("enroll", "ana", ben[0], "--hand=left", galleries[1])  # another Ana, whom a move must not replace
    assert "already enrolled" in cli("move", "ana", *ana[1:], *galleries, status=2)
    cli("enroll", "ana", ana[0], "--hand=left", "--replace", galleries[1])  # as an interrupted move leaves it
    assert json.loads(cli("move", "ana", *ana[1:], *galleries))["hand"] == "left"
    moved = PalmVerifier(gallery="new.db")
    assert moved.bundle.weights == "newer" and moved.verify("ana", ana[0]).match and not cli("gallery", "list")


def test_a_copy_is_calibrated_and_opens_the_same_gallery(cli, people):
    before = (Bundle().folder / "bundle.json").read_bytes()
    cli("enroll", "ana", *people["ana"][:3])
    cli("prepare", "synthetic", "4x3:9", "camera")
    assert "--out" in cli("calibrate", "starter", "--data=camera", "--far=0.05", status=2)
    cli("calibrate", "starter", "--data=camera", "--far=0.05", "--out=mine")
    assert Bundle("mine").calibration["people"] == 4 and (Bundle().folder / "bundle.json").read_bytes() == before
    cli("verify", "ana", people["ana"][3], "--bundle=mine")


def test_without_numba_the_graph_scores_any_number_of_pairs(people, monkeypatch):
    bundle = Bundle()
    templates = np.concatenate([bundle.scan(photos[shot]).templates for photos in people.values() for shot in (0, 1)])
    by_kernel = bundle.score(templates, templates)
    monkeypatch.setitem(sys.modules, "numba", None)
    monkeypatch.delitem(sys.modules, "palm_lightning.matchers.correspondence_kernel")
    np.testing.assert_allclose(bundle.score(templates, templates), by_kernel, atol=3e-3)


@needs_real_data
def test_it_accepts_real_owners_and_no_stranger():
    counts = tried(None, REAL_DATA / "everyday", mirrored=False) + tried(None, REAL_DATA / "hands/ntust", mirrored=True)
    assert counts["true accepts"] >= 0.97 * counts["genuine attempts"] > 100
    assert counts["false accepts"] == 0 < counts["impostor attempts"]
