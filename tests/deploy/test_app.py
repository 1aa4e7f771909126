import base64
import io
import itertools
import os
import shutil
import ssl
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import httpx
import pytest
from helpers import start, wait_for
from PIL import Image, ImageOps
from playwright.sync_api import expect, sync_playwright

from palm_lightning.deploy.gallery import Gallery
from palm_lightning.deploy.guards import MAX_UPLOAD


@pytest.fixture
def serve(bundle):
    processes = []

    def run(*options):
        processes.append(start("serve", "--bundle", bundle, "--gallery=gallery.db", "--port=0", *options))
        line = processes[-1].stdout.readline()
        assert line.startswith("Open "), line + processes[-1].stdout.read()
        return SimpleNamespace(url=line.split()[1], process=processes[-1])

    yield run
    for process in processes:
        process.kill()
        process.communicate()


def client(url, **options):
    return httpx.Client(base_url=url, trust_env=False, timeout=120, **options)


def enrolment(name, photos):
    return {"name": name, "photos": [base64.b64encode(photo.read_bytes()).decode() for photo in photos]}


def test_twenty_clients_and_a_kill_lose_nothing_confirmed(serve, people):
    server = serve()

    def enrol(name):
        try:
            with client(server.url) as http:
                status = http.post("/api/palms", json=enrolment(name, people["ana"][:3])).status_code
        except httpx.TransportError:
            return None
        if name.startswith("late"):
            server.process.kill()
        return status

    with ThreadPoolExecutor(20) as pool:
        assert sorted(pool.map(enrol, [str(number % 18) for number in range(20)])) == [201] * 18 + [409] * 2
        late = dict(zip(names := [f"late{number}" for number in range(20)], pool.map(enrol, names)))
    stored = {row["name"]: row["templates"] for row in Gallery("gallery.db").listing()}
    assert {name for name, status in late.items() if status == 201} | set(map(str, range(18))) <= set(stored)
    assert set(stored.values()) == {3} and None in late.values()


def test_the_guards(serve, people):
    http, (ana, ben) = client(serve().url), people.values()
    body = enrolment("ana", ana[:3])
    for headers in ({"Origin": "https://example.com"}, {"Sec-Fetch-Site": "cross-site"}, {"Host": "example.com:80"}):
        assert http.post("/api/palms", json=body, headers=headers).status_code == 403
    assert http.post("/api/locate", content=bytes(MAX_UPLOAD + 1)).status_code == 413
    assert http.post("/api/locate", content=iter([b"x"])).status_code == 411
    assert "not an image" in http.post("/api/locate", content=b"x").json()["error"]
    assert http.post("/api/palms", json=body).status_code == 201

    def verify(photo):
        return http.post("/api/verify", params={"name": "ana"}, content=photo.read_bytes())

    answer = verify(ana[3]).json()
    assert answer["match"] and "score" not in answer and "generated" in answer["warning"]
    with ThreadPoolExecutor(8) as pool:
        assert sorted(response.status_code for response in pool.map(verify, [ben[3]] * 8)) == [200] * 5 + [429] * 3
    assert verify(ana[3]).status_code == 429


def test_beyond_loopback_it_needs_tls_and_a_token(serve):
    address, token = serve("--host=0.0.0.0").url.split("/#")
    port = address.rpartition(":")[2]
    assert address.startswith("https://") and len(token) >= 32
    http = client(f"https://127.0.0.1:{port}", verify=ssl._create_unverified_context())
    statuses = [
        http.get("/api/palms", headers={"Authorization": f"Bearer {tried}"}).status_code for tried in ("wrong", token)
    ]
    assert statuses == [401, 200]
    with pytest.raises(httpx.TransportError):
        client(f"http://127.0.0.1:{port}").get("/")


CORNER_GREY = """() => {
    const pen = document.createElement("canvas").getContext("2d");
    pen.drawImage(camera, 0, 0);
    return pen.getImageData(4, 4, 1, 1).data[0];
}"""


@pytest.mark.skipif(not shutil.which("chromium") and not os.environ.get("CI"), reason="needs chromium")
def test_the_page_with_a_fake_camera(serve, people, tmp_path):
    url, camera, requests = serve().url, tmp_path / "camera.mjpeg", []
    greys = itertools.cycle([30, 130, 230])

    def show(photo):
        """Returns the grey of a corner that tells this picture from the one before."""
        picture = ImageOps.pad(Image.open(photo) if photo else Image.new("RGB", (9, 9), "tan"), (768, 768))
        picture.paste((grey := next(greys),) * 3, (0, 0, 16, 16))
        picture.save(frame := io.BytesIO(), "JPEG", quality=95)
        (tmp_path / "next").write_bytes(frame.getvalue() * 2)
        (tmp_path / "next").replace(camera)
        return grey

    def restarted_camera_shows(grey):
        """Chromium reads the file when the device opens, but may keep it open across a quick restart."""
        page.check("#upload")
        page.wait_for_timeout(200)
        page.uncheck("#upload")
        wait_for(lambda: page.evaluate("camera.readyState >= 2"))
        return abs(page.evaluate(CORNER_GREY) - grey) < 40

    def press(button, photo, result, kind):
        grey = show(photo)
        wait_for(lambda: restarted_camera_shows(grey))
        expect(page.locator("#hint")).to_have_text("Palm found" if photo else "Show an open palm")
        page.click(button)
        expect(page.locator("#result")).to_contain_text(result)
        expect(page.locator(button)).to_be_enabled()
        page.screenshot(path=tmp_path / f"{kind}.png")

    show(None)
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        flags = [
            "--use-fake-ui-for-media-stream",
            "--use-fake-device-for-media-stream",
            f"--use-file-for-fake-video-capture={camera}",
        ]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        page = browser.new_page(viewport={"width": 390, "height": 780})
        page.on("request", lambda request: requests.append(request.url))
        page.goto(url)
        page.fill("#name", "<b>Ana</b>")
        for third, result in enumerate(["Photo 1 of 3", "Photo 2 of 3", "is enrolled"], 1):
            press("#left", people["ana"][third - 1], result, f"enrol-{third}")
            expect(page.locator("#left")).to_have_attribute("data-thirds", str(third))
        press("#verify", people["ana"][3], "succeeded", "accept")
        press("#verify", people["ben"][3], "Verification failed", "reject")
        press("#verify", None, "Scan failed, try again", "failed-scan")

        page.check("#upload")
        with page.expect_file_chooser() as chooser:
            page.click("#verify")
        chooser.value.set_files(people["ana"][3])
        expect(page.locator("#result")).to_contain_text("succeeded")
        expect(page.locator("#warning")).to_contain_text("generated")
        page.on("dialog", lambda dialog: dialog.accept())
        page.click("#left")
        expect(page.locator("#left")).to_have_attribute("data-thirds", "0")
    assert all(request.startswith(url) for request in requests)
