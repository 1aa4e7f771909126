"""The served app in a real browser."""

import re
import signal

import pytest
from browsing import delete_the_only_palm, go_through_the_app, needs_chromium, opened_phone
from helpers import wait_for
from playwright.sync_api import expect

from palm_lightning import PalmVerifier

pytestmark = needs_chromium


@pytest.fixture
def phone(tmp_path):
    with opened_phone(tmp_path) as opened:
        yield opened


def test_it_guides_enrols_verifies_identifies_and_deletes(serve, phone, people, spoiled):
    phone.page.goto(url := serve().url)
    go_through_the_app(phone, people, spoiled)
    delete_the_only_palm(phone)
    assert all(request.url.startswith(url) for request in phone.requests)


def test_only_a_bad_photo_is_asked_for_again_and_a_palm_is_replaced_only_on_success(serve, phone, people, spoiled):
    (ana, ben), page = people.values(), phone.page
    page.goto(serve().url)
    page.check("#upload")
    page.fill("#name", "Ana")
    phone.press("#left", "dark.png can't be used", [spoiled["dark"], ana[0]])
    phone.press("#left", "One photo didn't match. Press the button again for photo 3", [ben[0], ana[1]])
    phone.press("#left", "take another photo. Press the button again for photo 3", [ana[1]])
    page.route("**/api/palms?", lambda route: route.abort(), times=1)
    phone.press("#left", "can't be reached", [ana[2]])
    phone.press("#left", "is enrolled")  # with the same three photos
    phone.press("#right", "already enrolled as Ana (left hand)", ana[1:])

    phone.sees("#left", "Replace left")
    phone.confirming = False
    phone.press("#left", "was kept", ben[:3])
    phone.press("#verify", "succeeded", ana[3])
    phone.confirming = True
    phone.press("#left", "is enrolled", ben[:3])
    for _ in range(5):
        phone.press("#verify", "Verification failed", ana[3])
    phone.press("#verify", "Too many failed attempts", ben[3])
    seconds = int(re.search(r"(\d+) s", page.inner_text("#result"))[1])
    expect(page.locator("#result")).to_have_text(re.compile(rf"in (?!{seconds} )\d+ s"))


def test_it_names_the_cause_when_the_server_fails(serve, phone):
    server = serve("--host=0.0.0.0")
    address, token = re.sub(r"//[^:]+", "//127.0.0.1", server.url).split("#")
    phone.page.goto(address)
    phone.sees("#result", "token")
    phone.sees("#hint", "token")
    phone.page.goto(f"{address}#{token}")
    phone.sees("#hint", "Hold one open palm")
    server.process.send_signal(signal.SIGSTOP)
    phone.sees("#hint", "doesn't answer")
    server.process.send_signal(signal.SIGCONT)
    phone.sees("#hint", "Hold one open palm")
    server.process.kill()
    phone.sees("#hint", "can't be reached")


def test_a_camera_that_is_denied_leaves_the_files(serve, people, tmp_path):
    PalmVerifier(gallery="gallery.db").enroll("Ana", people["ana"][:1])
    with opened_phone(tmp_path, camera_allowed=False) as phone:
        phone.page.goto(serve().url)
        phone.sees("#hint", "isn't allowed")
        phone.press("#identify", "isn't allowed")
        phone.page.check("#upload")
        phone.press("#identify", "This is Ana", people["ana"][3])


RECORD_STREAMS = """
    const open = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
    window.opening = [];
    navigator.mediaDevices.getUserMedia = (wanted) => opening[opening.push(open(wanted)) - 1];
"""
OUTSIDE_THE_SCREEN = """() => [...document.querySelectorAll("#view, main button, main input, #result, small")].filter(
    (part) => {
        const box = part.getBoundingClientRect();
        return box.top < 0 || box.left < 0 || box.right > innerWidth || box.bottom > innerHeight
            || part.scrollWidth > part.clientWidth + 1 && part.id !== "name";
    }).map((part) => part.outerHTML)"""


def test_every_stream_stops_and_everything_fits_a_small_phone_either_way_up(serve, phone, people):
    page = phone.page
    page.add_init_script(RECORD_STREAMS)
    phone.film(people["ana"][0])
    page.goto(serve().url)
    page.fill("#name", "W" * 200)
    phone.press("#verify", "W… is not enrolled")
    phone.sees("#hint", "in view")
    for width, height in ((320, 568), (667, 320), (568, 320)):
        page.set_viewport_size({"width": width, "height": height})
        assert not page.evaluate(OUTSIDE_THE_SCREEN)
        assert min(page.locator("#view").bounding_box()[side] for side in ("width", "height")) >= 200
        page.screenshot(path=f"{width}x{height}.png")

    page.evaluate("camera.srcObject.getTracks()[0].dispatchEvent(new Event('ended'))")
    phone.sees("#hint", "has stopped")
    page.click("#restart")
    phone.sees("#hint", "in view")
    page.evaluate("flip.click(); flip.click(); upload.click()")
    wait_for(
        lambda: page.evaluate("Promise.all(opening).then((all) => all.length === 4 && all.every((s) => !s.active))")
    )
    page.wait_for_timeout(300)  # for an answer that was on its way
    assert page.evaluate("overlay.width") == 0
    phone.sees("#hint", "camera is off")
