"""The static site in Chromium, on one core."""

import base64
import os
import shutil
import statistics
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from benchmarks.case import Timing
from benchmarks.processes import command

_DECIDE = """async (files) => {
    const [probe, ...enrolled] = files.map((file) => new Blob([Uint8Array.from(atob(file), (c) => c.charCodeAt(0))]));
    const { backend } = await import("./backend.js");
    await backend.enrol("ana", "left", enrolled, false);
    const attempts = [];
    while (attempts.length < 21) {
        const start = performance.now();
        attempts.push([(await backend.verify("ana", probe)).match, performance.now() - start]);
    }
    return attempts;
}"""


class _QuietFiles(SimpleHTTPRequestHandler):
    def log_message(self, *_: object) -> None: ...


def site_decision(enrolled: list[bytes], probe: bytes, folder: Path) -> Timing:
    from playwright.sync_api import sync_playwright  # which only this case needs

    command(folder, "export", "starter", "--format=web", "--out=site")
    if hasattr(os, "sched_setaffinity"):  # the browser's processes inherit it
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(_QuietFiles, directory=str(folder / "site/web")))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(f"http://127.0.0.1:{server.server_port}/")
        files = [base64.b64encode(photo).decode() for photo in (probe, *enrolled)]
        matches, times = zip(*page.evaluate(_DECIDE, files))
    return Timing(
        statistics.median(times), [all(matches)], f"the first took {times[0]:.0f}, the slowest {max(times):.0f}"
    )
