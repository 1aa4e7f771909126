import json
import shutil
import sqlite3
import stat
import sys
import time
from dataclasses import replace

import numpy as np
import pytest
from helpers import hands, save_image, start
from PIL import Image, ImageDraw, ImageFilter

from palm_lightning.data.synthetic import hands as generator
from palm_lightning.data.synthetic import skeleton
from palm_lightning.deploy import Bundle, PalmVerifier, Scan
from palm_lightning.deploy.gallery import Gallery
from palm_lightning.errors import FailedScan
from palm_lightning.quality import Quality


@pytest.fixture
def palms(cli):
    def run(*arguments, status=0):
        output = cli(*arguments, status=status)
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
        for start in (0, 3000, 30_000)
    ]
    assert any(piece in gallery.read_bytes() for piece in pieces)
    palms("gallery", "delete", "ben")
    assert not any(piece in path.read_bytes() for piece in pieces for path in tmp_path.glob("gallery.db*"))
    assert [row["templates"] for row in palms("gallery", "list")] == [3]
    assert palms("identify", ben[3], status=1)[0]["name"] is None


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
    assert palms("enroll", "x", ben[0], ben[1], ben[0], "--replace", status=3)[0]["reason"] == "repeated"
    palms("enroll", "x", *ben[:3], "--replace")
    palms("verify", "x", ana[3], status=1)


def test_a_palm_is_enrolled_once_under_one_name(palms, people, tmp_path):
    ana, ben = people.values()
    mirrored = save_image(tmp_path / "mirrored.png", np.array(Image.open(ana[3]))[:, ::-1].copy())
    palms("enroll", "ana", *ana[:2])
    for again in (["Ana", ana[2]], ["cy", mirrored, "--replace"], ["ana", ana[3], "--hand=left"]):
        assert "already enrolled as ana (unspecified hand)" in palms("enroll", *again, status=2)
    palms("enroll", "ana", *ana[1:], "--hand=left", "--replace")
    palms("enroll", "ana", ben[0], "--hand=right")
    assert "(left hand)" in palms("enroll", "ana", ana[0], "--hand=right", "--replace", status=2)
    assert [(row["hand"], row["templates"]) for row in palms("gallery", "list")] == [("left", 3), ("right", 1)]
    palms("gallery", "delete", "ana", "--hand=left")
    palms("identify", ana[0], status=1)


def test_a_photo_that_would_make_a_poor_template_is_good_enough_to_verify(people):
    palms, photo = PalmVerifier(gallery="gallery.db"), Image.open(people["ana"][0])
    palms.enroll("ana", people["ana"][1:])
    faint = photo.point(lambda value: value // 3)
    corners = palms.bundle.locate(photo).corners  # as against a window: the outline shows, and the palm hardly does
    ImageDraw.Draw(palm := Image.new("L", photo.size)).polygon(corners.ravel().tolist(), 205)
    faint.paste(faint.filter(ImageFilter.GaussianBlur(8)), mask=palm)
    with pytest.raises(FailedScan, match="more light"):
        palms.enroll("ana", [faint], replace=True)
    assert palms.verify("ana", faint).match


@pytest.mark.parametrize(("closed", "expected"), [(0.5, True), (0.75, True), (1, "not_open")])
def test_a_curled_hand_is_refused_or_doesnt_lock_its_owner_out(monkeypatch, closed, expected):
    def curled(random, _):
        flat, fist = skeleton.open_pose(random, 0), skeleton.fist(random)
        return replace(fist, bends=flat.bends + closed * (fist.bends - flat.bends))

    palms, flat = PalmVerifier(gallery="gallery.db"), [hands(person, 0, 1, 55)[0][0] for person in range(4)]
    monkeypatch.setattr(generator, "open_pose", curled)
    outcomes = set()
    for person, photo in enumerate(flat):
        try:
            palms.enroll(str(person), [hands(person, 0, 2, 55)[1][0]])
            outcomes.add(palms.verify(str(person), photo).match)
        except FailedScan as error:
            outcomes.add(error.reason)
    assert outcomes <= {True, "not_open", "no_hand"} and expected in outcomes


def test_a_score_that_a_flaw_could_explain_is_a_failed_scan():
    opened, scan = Bundle(), Scan(np.empty(0), np.empty(0), Quality("shadowed", doubt=3))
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


def test_the_shortlist_follows_the_gallery_also_back_to_a_backup(people):
    palms, random, (ana, ben) = PalmVerifier(gallery="gallery.db"), np.random.default_rng(0), people.values()
    scan = palms.bundle.scan(ana[3])
    for number in range(80):
        template, embedding = random.integers(256, size=scan.templates.shape[1], dtype="u1"), random.normal(size=2048)
        palms.gallery.add(str(number), "left", template[None], embedding[None] / 45)
    shutil.copy("gallery.db", "backup.db")
    assert not palms.identify(scan).match
    PalmVerifier(gallery="gallery.db").enroll("ana", ana[:3])
    found = palms.identify(scan)
    assert found.name == "ana" and found.extrapolated

    shutil.copy("backup.db", "gallery.db")
    PalmVerifier(gallery="gallery.db").enroll("ana", ben[:3])  # another palm, under the same name and in the same place
    assert palms.shortlist.nearest(palms.bundle.scan(ben[3]).embeddings, 1)[0] == palms.gallery.ids("ana")
    assert not palms.identify(scan).match and palms.identify(ben[3]).match
    Gallery("gallery.db").delete("ana")
    assert not palms.identify(ben[3]).match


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
