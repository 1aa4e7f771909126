"""The app as a static site, which runs a bundle in the browser. It needs no torch."""

import base64
import hashlib
import json
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

from palm_lightning import quality
from palm_lightning.deploy.bundle import GRAPHS, UNSURE_STATUSES, WORKING_SIDE, Bundle
from palm_lightning.deploy.decisions import SURELY_ENROLLED
from palm_lightning.deploy.enrolment import SAME_PHOTO
from palm_lightning.deploy.guards import FAILURES_A_MINUTE
from palm_lightning.errors import FailedScan, InputError
from palm_lightning.files import replacing, write_json, write_text
from palm_lightning.reasons import FLAWS, REASONS, STATUSES

SITE = "web"  # its folder within a bundle
RUNTIME = "onnxruntime-web@1.31.1"
_RUNTIME_SHA512 = "5GeH+bWQ+HxM10z7erGlsWqryrwMbSvm/1tkIsKTT48g0fI19VXVVC435t4t7VsPdSQeS7NmuZPXrQ73k82URw=="
_RUNTIME_FILES = {
    "package/dist/ort.wasm.bundle.min.mjs": "runtime/ort.js",  # many hosts don't serve .mjs as a script
    "package/dist/ort-wasm-simd-threaded.wasm": "runtime/ort-wasm-simd-threaded.wasm",
}
_PAGE, _ON_DEVICE = Path(__file__).parent / "page", Path(__file__).parent / "on_device"


def fetch_runtime() -> dict[str, bytes]:
    """ONNX Runtime Web's files, through npm, which knows the user's registry and keeps a copy for next time."""
    if not (npm := shutil.which("npm")):
        raise InputError("`format=web` gets ONNX Runtime Web with npm, which isn't installed. Install Node.js.")
    with tempfile.TemporaryDirectory() as scratch:
        command = [npm, "pack", RUNTIME, "--prefer-offline", "--ignore-scripts", "--loglevel=error"]
        packed = subprocess.run([*command, f"--pack-destination={scratch}"], capture_output=True, text=True)
        if packed.returncode:
            raise InputError(f"npm couldn't get {RUNTIME}. It needs the network once.\n{packed.stderr.strip()}")
        (archive,) = Path(scratch).iterdir()
        if hashlib.sha512(archive.read_bytes()).digest() != base64.b64decode(_RUNTIME_SHA512):
            raise InputError(f"npm gave another {RUNTIME} than the one that was tested. Check its registry.")
        with tarfile.open(archive) as tar:
            return {ours: file.read() for theirs, ours in _RUNTIME_FILES.items() if (file := tar.extractfile(theirs))}


def write_site(bundle: Bundle, runtime: dict[str, bytes]) -> None:
    """It holds the graphs and the threshold, and nothing about the people who were trained on."""
    site = bundle.folder / SITE
    files = {path.name: path.read_bytes() for folder in (_PAGE, _ON_DEVICE) for path in folder.iterdir()}
    files["index.html"] = files["index.html"].replace(b"<!-- on the device -->", files.pop("head.html"))
    files |= runtime | {f"{name}.onnx": bundle.read(name) for name in GRAPHS}
    files |= {path.name: path.read_bytes() for path in quality.GRAPHS.values()}
    for name, content in files.items():
        with replacing(site / name) as partial:
            partial.write_bytes(content)
    update_site(bundle)


def update_site(bundle: Bundle) -> None:
    """Gives the bundle's site, if it has one, the present threshold. Browsers then fetch it again."""
    if not (site := bundle.folder / SITE).is_dir():
        return
    paths = sorted(
        path for path in site.rglob("[!.]*") if path.is_file() and path.name not in ("offline.js", "site.json")
    )
    hashes = {path.relative_to(site).as_posix(): hashlib.sha256(path.read_bytes()).hexdigest() for path in paths}
    settings = {
        "weights": bundle.weights,
        "sha256": {name: hashes[f"{name}.onnx"] for name in (*GRAPHS, *quality.GRAPHS)},
        "calibration": {key: bundle.calibration[key] for key in ("far", "levels", "per_decade")},
        "roi": bundle.manifest["roi"],
        "warning": bundle.warning,
        "strict": bundle.checks_strictly,
        "working_side": WORKING_SIDE,
        "most_doubt": quality.MOST_DOUBT,
        "same_photo": SAME_PHOTO,
        "surely_enrolled": SURELY_ENROLLED,
        "failures_a_minute": FAILURES_A_MINUTE,
        "statuses": STATUSES,
        "unsure_statuses": UNSURE_STATUSES,
        "flaws": FLAWS,
        "failures": {reason: FailedScan.because(reason).answer() for reason in REASONS},
    }
    write_json(site / "site.json", settings)
    version = hashlib.sha256(json.dumps([hashes, settings]).encode()).hexdigest()[:16]
    worker = (_ON_DEVICE / "offline.js").read_text(encoding="utf-8").replace("{version}", version)
    write_text(site / "offline.js", worker.replace('["{files}"]', json.dumps([".", "site.json", *hashes])))
