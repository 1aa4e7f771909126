import json
import sqlite3
import stat
import sys
import time

import numpy as np
import pytest
from helpers import save_image, start
from PIL import Image, ImageFilter

from palm_lightning.deploy import Bundle, PalmVerifier, Scan
from palm_lightning.deploy.gallery import Gallery
from palm_lightning.errors import FailedScan, InputError
from palm_lightning.quality import Quality


@pytest.fixture
def palms(cli, bundle):
    def run(*arguments, status=0):
        output = cli(*arguments, "--bundle", bundle, "--gallery=gallery.db", status=status)
        return output if status == 2 else [json.loads(line) for line in output.splitlines()]

    return run


def test_enrol_verify_identify_and_delete(palms, people, tmp_path):
    ben, ana = people.values()
    answers = palms("enroll", "Ana'; DROP TABLE palms; --", *ana[:3], "--hand=left") + palms("enroll", "ben", *ben[:3])
    mirrored = save_image(tmp_path / "mirrored.png", np.array(Image.open(ben[3]))[:, ::-1].copy())
    blank = save_image(tmp_path / "blank.png", np.zeros((90, 120, 3), np.uint8))
    for photo, status in ((ben[3], 0), (mirrored, 0), (ana[3], 1), (blank, 3)):
        answers += palms("verify", "ben", photo, status=status)
    (found,) = palms("identify", ana[2])
    assert (found["name"][:3], found["hand"]) == ("Ana", "left") and found["threshold"] >= answers[2]["threshold"]
    assert all("only on generated palms" in answer["warning"] for answer in [*answers, found])
    assert "not enrolled" in palms("verify", "cy", ben[3], status=2)

    gallery = tmp_path / "gallery.db"
    assert stat.S_IMODE(gallery.stat().st_mode) == 0o600
    stored = Gallery(gallery)
    pieces = [
        template[start : start + 64].tobytes()
        for template in stored.palms(stored.ids("ben"))[0].templates
        for start in (0, 3000, 6500)
    ]
    assert any(piece in gallery.read_bytes() for piece in pieces)
    palms("gallery", "delete", "ben")
    assert not any(piece in path.read_bytes() for piece in pieces for path in tmp_path.glob("gallery.db*"))
    assert [row["templates"] for row in palms("gallery", "list")] == [3]
    assert palms("identify", ben[3], status=1)[0]["name"] is None


def test_photos_that_were_not_enrolled_are_identified_and_compared(bundle, people):
    palms = PalmVerifier(bundle, "gallery.db")
    for name, photos in people.items():
        palms.enroll(name, photos[:3])
    assert palms.identify(Image.open(people["ana"][3])).name == "ana"
    (ana, ben), without_gallery = people.values(), PalmVerifier(bundle)
    assert without_gallery.compare(ana[0], ana[1]).match and not without_gallery.compare(ana[0], ben[0]).match
    with pytest.raises(InputError, match="gallery"):
        without_gallery.identify(ana[0])


def test_enrolment_is_all_or_nothing_and_never_overwrites(palms, people, tmp_path):
    ana, ben = people.values()
    blank = save_image(tmp_path / "blank.png", np.zeros((90, 120, 3), np.uint8))
    assert "Photo 2 doesn't match" in palms("enroll", "x", ana[0], ben[0], ana[1], status=2)
    assert "photo 3" in palms("enroll", "x", *ana[:2], blank, status=3)[0]["error"]
    assert palms("gallery", "list") == []
    palms("enroll", "x", *ana[:3])
    assert "already enrolled" in palms("enroll", "x", *ben[:3], status=2)
    palms("enroll", "x", ben[0], blank, "--replace", status=3)
    palms("verify", "x", ana[3])
    palms("enroll", "x", *ben[:3], "--replace")
    palms("verify", "x", ana[3], status=1)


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


def test_a_score_that_a_flaw_could_explain_is_a_failed_scan(bundle):
    opened, scan = Bundle(bundle), Scan(np.empty(0), np.empty(0), Quality("shadowed", doubt=3))
    usual, raised = opened.threshold()[0], opened.threshold(1000)[0]
    assert not opened.accepts(scan, usual - 1e-3) and opened.accepts(scan, raised)
    with pytest.raises(FailedScan, match="shadow") as failure:
        opened.accepts(scan, (usual + raised) / 2)
    assert failure.value.reason == "shadowed"


def test_other_files_are_refused_and_left_alone(palms, people, tmp_path):
    gallery, photo = tmp_path / "gallery.db", people["ana"][0]
    for make, message in [
        (lambda: Gallery(gallery, "other", create=True), "other weights"),
        (lambda: sqlite3.connect(gallery).executescript("CREATE TABLE notes (text)"), "not written by"),
        (lambda: gallery.write_text("my notes " * 50), "can't be used"),
    ]:
        make()
        before = gallery.read_bytes()
        assert message in palms("enroll", "ana", photo, status=2)
        assert gallery.read_bytes() == before
        gallery.unlink()


def test_the_shortlist_follows_the_gallery(bundle, people, tmp_path):
    palms, random = PalmVerifier(bundle, "gallery.db"), np.random.default_rng(0)
    for number in range(80):
        palms.gallery.add(
            str(number), "left", random.integers(-127, 127, (3, 6656), np.int8), random.normal(size=(3, 512)) / 23
        )
    assert not palms.identify(people["ana"][3]).match
    PalmVerifier(bundle, "gallery.db").enroll("ana", people["ana"][:3])
    found = palms.identify(people["ana"][0])
    assert found.name == "ana" and found.extrapolated
    Gallery("gallery.db").delete("ana")
    assert not palms.identify(people["ana"][0]).match


def test_a_kill_loses_no_confirmed_enrolment_and_leaves_no_partial_one():
    script = """
import itertools, os, numpy as np
from palm_lightning.deploy.gallery import Gallery
from palm_lightning.errors import FailedScan, InputError
from palm_lightning.quality import Quality
gallery = Gallery("gallery.db", "weights", create=True)
for number in itertools.count():
    gallery.add(f"{os.getpid()}-{number}", "left", np.full((3, 200_000), number % 100, np.int8), np.ones((3, 4)))
    print(f"{os.getpid()}-{number}", flush=True)
"""
    confirmed = set()
    for delay in (0.003, 0.011, 0.029, 0.053):
        process = start(script, launcher=[sys.executable, "-c"])
        confirmed.add(process.stdout.readline().strip())
        time.sleep(delay)
        process.kill()
        confirmed.update(process.stdout.read().split())
        process.wait()
    gallery = Gallery("gallery.db", "weights")
    stored = gallery.palms(gallery.ids())
    assert confirmed <= {palm.name for palm in stored}
    assert all(
        palm.templates.shape == (3, 200_000) and (palm.templates == int(palm.name.split("-")[1]) % 100).all()
        for palm in stored
    )
