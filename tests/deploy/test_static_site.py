"""The site that runs a bundle in the browser."""

import base64
import json
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from browsing import delete_the_only_palm, go_through_the_app, needs_chromium, opened_phone
from helpers import wait_for
from PIL import ExifTags, Image

from palm_lightning.deploy import Bundle, PalmVerifier
from palm_lightning.deploy.static_site import update_site
from palm_lightning.errors import FailedScan, InputError

pytestmark = needs_chromium


@pytest.fixture
def host(cli):
    """A plain file server, with the site in a folder of its own. It records what reaches it."""
    assert "bundle/web" in cli("export", "starter", "--format=web", "--out=bundle")

    class Files(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            server.asked.append((self.command, self.path, self.headers["Content-Length"]))

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Files, directory=Path("bundle").resolve())) as server:
        server.asked, server.url = [], f"http://127.0.0.1:{server.server_port}/web/"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_it_can_be_installed_works_offline_and_sends_nothing(host, people, spoiled, tmp_path):
    with opened_phone(tmp_path) as phone:
        page = phone.page
        page.goto(host.url)
        page.evaluate("navigator.serviceWorker.ready.then(() => true)")
        tools = page.context.new_cdp_session(page)
        assert tools.send("Page.getInstallabilityErrors") == {"installabilityErrors": []}
        go_through_the_app(phone, people, spoiled)

        host.shutdown()
        host.server_close()
        page.context.set_offline(True)
        page.reload()
        phone.show(people["ana"][3])
        phone.press("#identify", "This is <b>Ana</b>")
        delete_the_only_palm(phone)
        sent = {(request.method, request.url, request.post_data_buffer) for request in phone.requests}
    site = tmp_path / "bundle/web"
    files = {"", *(path.relative_to(site).as_posix() for path in site.rglob("*"))}
    assert sent and sent <= {("GET", host.url + name, None) for name in files}
    assert host.asked and set(host.asked) <= {("GET", f"/web/{name}", None) for name in files}
    assert "trained-on.json" not in files


CALL = """async ([method, ...values]) => {
    const { backend } = await import("./backend.js");
    const blobs = (value) => Array.isArray(value) ? value.map(blobs)
        : value.file ? new Blob([Uint8Array.from(atob(value.file), (letter) => letter.charCodeAt(0))]) : value;
    return backend[method](...values.map(blobs)).catch((error) => ({ ...error, failed: true }));
}"""
COMPARED = ("match", "name", "hand", "reason", "photo", "photos", "replaceable", "failed")


def in_the_browser(page, *call):
    def sendable(value):
        if isinstance(value, Path):
            return {"file": base64.b64encode(value.read_bytes()).decode()}
        return [*map(sendable, value)] if isinstance(value, list | tuple) else value

    return page.evaluate(CALL, sendable(call))


def in_python(palms, method, *values):
    try:
        if method == "enrol":
            name, hand, photos, replace = values
            return palms.enroll(name, photos, hand, replace) or {}
        return vars(getattr(palms, method)(*values))
    except (FailedScan, InputError) as error:
        return vars(error) | {"failed": True}


def test_its_decisions_are_pythons(host, people, spoiled, tmp_path):
    (ana, ben), palms = people.values(), PalmVerifier("bundle", "gallery.db")
    exif, sideways = Image.Exif(), Image.open(ana[3]).transpose(Image.Transpose.TRANSVERSE)  # and mirrored
    exif[ExifTags.Base.Orientation] = 6
    sideways.resize([6 * side for side in sideways.size]).save(large := tmp_path / "large.jpg", exif=exif)
    calls = [
        ("identify", ana[0]),
        *(("enrol", "ana", "left", [ana[0], ana[1], odd], False) for odd in (ana[0], ben[0], spoiled["dark"])),
        ("enrol", "ana", "left", [ana[0], ben[0]], False),
        ("enrol", " ana ", "left", ana[:3], False),
        ("enrol", "ben", "left", ana[1:], True),
        ("enrol", "ana", "left", ben[:3], False),
        ("enrol", "ben", "right", ben[:3], False),
        ("enrol", "\n", "right", ben[:3], False),
        *(("verify", name, photo) for name in ("ana", "ben", "cy") for photo in (ana[3], ben[3], large)),
        *(("identify", photo) for photo in (ana[3], ben[3], *spoiled.values())),
    ]
    with opened_phone(tmp_path, camera_allowed=False) as phone:
        phone.page.goto(host.url)
        outcomes = set()
        for call in calls:
            answers = in_the_browser(phone.page, *call), in_python(palms, *call)
            theirs, ours = ([answer.get(key) for key in COMPARED] for answer in answers)
            assert theirs == ours, call
            outcomes.add(str(ours))
        assert len(outcomes) >= 12

        sizes = [1, 2, 3.7, 40, 1e6]
        script = """async ([first, second, sizes]) => {
            const { Bundle, firstRow } = await import("./bundle.js");
            const bundle = await Bundle.open();
            const scan = (bytes) => bundle.scan(new Blob([Uint8Array.from(bytes)]));
            const score = await bundle.score(await scan(first), [firstRow((await scan(second)).templates)]);
            return [score, ...sizes.map((size) => bundle.threshold(size))];
        }"""
        score, *thresholds = phone.page.evaluate(script, [[*ana[3].read_bytes()], [*ana[0].read_bytes()], sizes])
    bundle = palms.bundle
    assert score == pytest.approx(
        bundle.score(bundle.scan(ana[3]).templates, bundle.scan(ana[0]).templates[:1]).max(), rel=0.02
    )
    np.testing.assert_allclose(thresholds, [bundle.threshold(size)[0] for size in sizes], atol=1e-9)


def test_an_installed_site_takes_a_new_threshold_and_never_scores_another_models_palms(host, people, tmp_path):
    def publish(**changes):
        (tmp_path / "bundle/bundle.json").write_text(json.dumps(Bundle("bundle").manifest | changes))
        update_site(Bundle("bundle"))
        before = page.evaluate("caches.keys()")
        page.evaluate("navigator.serviceWorker.ready.then((worker) => worker.update()).then(() => true)")
        wait_for(lambda: not set(before) & set(page.evaluate("caches.keys()")))
        page.reload()

    with opened_phone(tmp_path, camera_allowed=False) as phone:
        (page := phone.page).goto(host.url)
        page.evaluate("navigator.serviceWorker.ready.then(() => true)")
        in_the_browser(page, "enrol", "ana", "left", people["ana"][:3], False)
        assert in_the_browser(page, "verify", "ana", people["ana"][3])["match"]
        publish(calibration=Bundle("bundle").calibration | {"levels": [[1e-4, 0.99]]})
        assert in_the_browser(page, "verify", "ana", people["ana"][3])["match"] is False
        publish(weights="other")
        assert "not enrolled" in in_the_browser(page, "verify", "ana", people["ana"][3])["error"]
        page.click("#list")
        phone.sees("#entries", "enrol it again")


def test_without_npm_the_export_says_so_and_writes_nothing(cli, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", "")
    assert "Install Node.js" in cli("export", "starter", "--format=web", "--out=bundle", status=2)
    assert not list(tmp_path.iterdir())
