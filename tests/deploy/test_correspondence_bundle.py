"""The bundle of our best method, whose scores come from a graph for a few pairs and from a kernel for many."""

import base64
import html
import io
import json
import re
import sys

import numpy as np
import pytest
from helpers import ROOT, finish, labelled_hands, start
from PIL import Image

from palm_lightning.cli.main import main
from palm_lightning.data.synthetic.palms import render_palm
from palm_lightning.deploy import Bundle, PalmVerifier
from palm_lightning.deploy.bundle import Scan


@pytest.fixture(scope="module")
def folder(correspondence_run, tmp_path_factory):
    out = tmp_path_factory.mktemp("correspondences") / "bundle"
    main(["export", str(correspondence_run), "--far=2e-3", f"--out={out}"])
    return out


def scan(bundle, person, shot):
    roi = render_palm(11, person, 0, shot).transpose(2, 0, 1) / np.float32(255)
    return Scan(*bundle.run("encode", rois=np.stack([roi, roi[..., ::-1]])))


def test_it_gives_the_runs_figures_and_its_report_draws_the_correspondences(cli, correspondence_run, folder, tmp_path):
    data = correspondence_run.parent / "shards"
    cli("evaluate", correspondence_run, folder, "--data", data, "--split=val", "--out=out")
    run, exported = json.loads((tmp_path / "out/metrics.json").read_text())["matchers"].values()
    assert exported["eer"] == pytest.approx(run["eer"], abs=2e-3)
    assert exported["threshold_at_far"]["1e-2"] == pytest.approx(run["threshold_at_far"]["1e-2"], abs=1e-3)
    cli("evaluate", correspondence_run, "--data", data, "--split=val", "--pictures", "--out=drawn")
    sources = re.findall(r"data:image/jpeg;base64,([^\"]+)", (tmp_path / "drawn/report.html").read_text())
    pictures = [Image.open(io.BytesIO(base64.b64decode(html.unescape(source)))) for source in sources]
    assert sum(picture.width > 2 * picture.height for picture in pictures) >= 10  # two palms side by side


def test_it_verifies_photos_and_its_kernel_equals_its_graph_without_torch(folder, people):
    script = f"""
import sys, numpy as np
from palm_lightning.deploy import PalmVerifier
ana, ben = {[[str(path) for path in paths] for paths in people.values()]}
palms = PalmVerifier({str(folder)!r}, "gallery.db")
palms.enroll("ana", ana[:3])
assert palms.verify("ana", ana[3]).match and not any(palms.verify("ana", photo).match for photo in ben)
assert "numba" not in sys.modules
templates = np.concatenate([palms.bundle.scan(photo).templates for photo in ana + ben])
graph = palms.bundle.run("score", probes=templates, gallery=templates)[0]
assert np.abs(palms.bundle.score(templates, templates) - graph).max() < 2e-3
assert "numba" in sys.modules and "torch" not in sys.modules
"""
    finish(start(script, launcher=[sys.executable, "-c"]))


def test_its_graphs_give_blank_images_no_score(folder):
    bundle, blanks = (
        Bundle(folder),
        np.array([0, 0.5, 1], np.float32)[:, None, None, None] * np.ones((3, 128, 128), "f4"),
    )
    templates, embeddings = bundle.run("encode", rois=blanks)
    templates = np.concatenate([templates, scan(bundle, 0, 0).templates])
    scores = bundle.run("score", probes=templates, gallery=templates)[0]
    assert np.isfinite(embeddings).all() and scores[:3].max() < 1e-3 and scores[:, :3].max() < 1e-3


def test_identify_among_a_thousand_palms_equals_scoring_them_all(folder):
    bundle = Bundle(folder)
    palms = PalmVerifier(bundle, "gallery.db")
    for person in range(250):  # turned, a palm is another one, which saves drawing four times as many
        roi = render_palm(11, person, 0, 0).transpose(2, 0, 1) / np.float32(255)
        turned = bundle.run("encode", rois=np.stack([np.rot90(roi, turns, (1, 2)) for turns in range(4)]))
        for turns, (template, embedding) in enumerate(zip(*turned)):
            palms.gallery.add(str(4 * person + turns), "left", template[None], embedding[None])
    enrolled = np.concatenate([palm.templates for palm in palms.gallery.palms(sorted(palms.gallery.ids()))])
    answers = []
    for probe in (scan(bundle, person, 1) for person in range(242, 253)):
        scores = bundle.score(probe.templates, enrolled).max(0)
        answers.append(str(scores.argmax()) if scores.max() >= bundle.threshold(1000)[0] else None)
        assert palms.identify(probe).name == answers[-1]
        assert palms.identify(Scan(probe.templates, -probe.embeddings)).name == answers[-1]  # the worst shortlist
    assert answers[-3:] == [None] * 3 and answers.count(None) <= 5


def test_int8_keeps_its_error_rate(cli, correspondence_run):
    cli("export", correspondence_run, "--far=2e-3", "--int8", "--out=small")
    checks = Bundle("small").manifest["checks"]
    assert checks["int8_eer"] < checks["float32_eer"] + 0.01


def test_the_spoiling_tool_prints_both_rates_and_the_refusals(cli, folder, tmp_path):
    cli("prepare", "csv", labelled_hands(tmp_path / "hands", people=3), "shards")
    tool = [sys.executable, ROOT / "tools/spoil.py"]
    lines = finish(start(folder, "shards", "--kinds", "clean", "dark", "tilt-30", launcher=tool)).splitlines()
    rows = {line.split()[0]: line.split()[1:] for line in lines[-3:]}
    assert list(rows) == ["clean", "dark", "tilt-30"] and "FRR of the rest" in lines[-4]
    assert rows["dark"][0] == "100.00%" and rows["dark"][-1] == "0.00%"
    assert float(rows["clean"][1]) < 0.05 and float(rows["clean"][-1][:-1]) > 50
