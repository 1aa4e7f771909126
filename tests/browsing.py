"""Chromium, with a video file as its camera."""

import io
import itertools
import os
import shutil
from contextlib import contextmanager

import pytest
from helpers import wait_for
from PIL import Image, ImageOps
from playwright.sync_api import expect, sync_playwright

needs_chromium = pytest.mark.skipif(not shutil.which("chromium") and not os.environ.get("CI"), reason="needs chromium")
_FRAMES_A_POSE = 50  # of 30 a second
_CORNER_GREY = """() => {
    const pen = document.createElement("canvas").getContext("2d");
    pen.drawImage(camera, 0, 0);
    return pen.getImageData(4, 4, 1, 1).data[0];
}"""


class Phone:
    def __init__(self, video):
        self.video, self.greys = video, itertools.cycle([30, 130, 230])
        self.requests, self.crashes, self.confirming = [], [], True

    def film(self, *photos):
        """Holds each pose still for a while. Returns the grey of a corner that tells this video from the one before."""
        grey, frames = next(self.greys), []
        for photo in photos:
            picture = ImageOps.pad(Image.open(photo) if photo else Image.new("RGB", (9, 9), "tan"), (640, 640))
            picture.paste((grey,) * 3, (0, 0, 16, 16))
            picture.save(frame := io.BytesIO(), "JPEG", quality=95)
            frames += [frame.getvalue()] * _FRAMES_A_POSE
        self.video.with_suffix(".next").write_bytes(b"".join(frames))
        self.video.with_suffix(".next").replace(self.video)
        return grey

    def show(self, *photos):
        def restarted_camera_shows():
            """Chromium reads the file when the device opens, but may keep it open across a quick restart."""
            self.page.check("#upload")
            self.page.wait_for_timeout(200)
            self.page.uncheck("#upload")
            wait_for(lambda: self.page.evaluate("camera.readyState >= 2"))
            return abs(self.page.evaluate(_CORNER_GREY) - grey) < 40

        grey = self.film(*photos)
        wait_for(restarted_camera_shows)

    def press(self, button, result, files=None):
        if files:
            with self.page.expect_file_chooser() as chooser:
                self.page.click(button)
            chooser.value.set_files(files)
        else:
            self.page.click(button)
        self.sees("#result", result)
        expect(self.page.locator("#cancel")).to_be_hidden()

    def sees(self, selector, text):
        expect(self.page.locator(selector)).to_contain_text(text)


@contextmanager
def opened_phone(folder, camera_allowed=True):
    phone = Phone(folder / "camera.mjpeg")
    phone.film(None)
    flags = [
        "--use-fake-ui-for-media-stream" if camera_allowed else "--deny-permission-prompts",
        "--use-fake-device-for-media-stream",
        f"--use-file-for-fake-video-capture={phone.video}",
    ]
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        context = playwright.chromium.launch_persistent_context(
            folder / "profile",
            executable_path=shutil.which("chromium"),
            args=flags,
            viewport={"width": 320, "height": 568},
            ignore_https_errors=True,
        )
        context.on("request", lambda request: phone.requests.append(request))
        phone.page = context.new_page()
        phone.page.on("pageerror", lambda error: phone.crashes.append(error))
        phone.page.on("dialog", lambda dialog: dialog.accept() if phone.confirming else dialog.dismiss())
        yield phone
        context.close()
    assert not phone.crashes


def go_through_the_app(phone, people, spoiled):
    """What both the served app and the static site must do, with no photo taken by hand."""
    page, name = phone.page, "<b>Ana</b>"
    phone.sees("#hint", "Hold one open palm")
    phone.sees("#warning", "generated")
    phone.show(spoiled["dark"])
    phone.sees("#hint", "more light")
    phone.press("#left", "Type a name")
    page.fill("#name", name)
    phone.press("#verify", "is not enrolled")

    phone.show(people["ana"][0])
    page.click("#left")
    phone.sees("#hint", "Move your hand a little")  # one pose gives one photo
    assert page.evaluate("overlay.getContext('2d').getImageData(0, 0, 640, 640).data.some(Boolean)")
    phone.press("#cancel", "Cancelled")
    phone.sees("#left", "1/3")
    phone.show(people["ana"][1], spoiled["blurred"], people["ana"][2])
    phone.press("#left", f"The left palm of {name} is enrolled")

    phone.show(people["ana"][3])
    phone.press("#verify", f"succeeded for {name}")
    page.fill("#name", "Ben")
    phone.sees("#result", "Type a name")
    phone.press("#identify", f"This is {name}")
    phone.show(people["ben"][3])
    phone.press("#identify", "matches nobody")
    page.fill("#name", name)
    phone.press("#verify", "Verification failed")


def delete_the_only_palm(phone):
    phone.page.click("#list")
    phone.sees("#entries", "<b>Ana</b>, left hand")
    phone.page.click("#entries button")
    phone.sees("#count", "No palms")
    phone.page.click("#close")
    phone.press("#identify", "Nobody is enrolled")
