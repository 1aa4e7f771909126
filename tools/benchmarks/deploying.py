"""A bundle on one core, against the paper's two networks in the same runtime."""

from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import torch

from benchmarks.browser import site_decision
from benchmarks.case import Case, Timing, median_seconds
from benchmarks.commands import labelled_photos
from benchmarks.processes import PALM, command, median_run
from palm_lightning.deploy import Bundle, PalmVerifier
from palm_lightning.deploy.export.formats import write_onnx
from palm_lightning.deploy.export.graphs import Graph
from palm_lightning.images import Photo, encode
from palm_lightning.matchers.correspondences import CorrespondenceMatcher
from palm_lightning.matchers.patches import PatchMatcher
from palm_lightning.networks import DescriptorNet, MobileFaceNet, PatchNet, TinyYolo

_MATCHERS = {
    "PatchMatcher": lambda: PatchMatcher(PatchNet(pretrained=False)),
    "CorrespondenceMatcher": lambda: CorrespondenceMatcher(DescriptorNet()),
}


def bundle_in(folder: Path) -> Bundle:
    """Barely trained, since speed doesn't depend on the weights."""
    if not (folder / "bundle").exists():
        data = ["--data.layout=synthetic", "--data.source=20x4"]
        command(folder, "fit", "--config=best_tongji", *data, "--trainer.max_steps=100")
        command(folder, "export", "runs/best_tongji", "--far=0.05", "--out=bundle")
    return Bundle(folder / "bundle")


def camera_photo(folder: Path) -> Path:
    return labelled_photos(folder / "camera", 8, (960, 1280)) / "0.jpg"


def retakes(pixels: np.ndarray) -> list[np.ndarray]:
    """Three photos of one pose, each with its own noise."""
    return [pixels ^ np.random.default_rng(shot).integers(16, size=pixels.shape, dtype=np.uint8) for shot in range(3)]


def enrolled(folder: Path, count: int) -> tuple[PalmVerifier, np.ndarray]:
    """A gallery with this many palms, and a photo of the one called `ana`."""
    pixels = Photo.open(camera_photo(folder)).pixels()
    palms, random = PalmVerifier(bundle_in(folder), folder / f"gallery-{count}.db"), np.random.default_rng(0)
    palms.enroll("ana", retakes(pixels), replace=True)
    scan = palms.bundle.scan(pixels)
    template, embedding = scan.templates[0], scan.embeddings[0]
    for number in range(len(palms.gallery.ids()), count):
        embeddings = random.normal(size=(3, embedding.size)) / embedding.size**0.5
        palms.gallery.add(str(number), "left", random.integers(256, size=(3, template.size), dtype="u1"), embeddings)
    return palms, pixels


def deciding(count: int, folder: Path) -> Timing:
    palms, pixels = enrolled(folder, count)
    decide = partial(palms.verify, "ana") if count == 1 else palms.identify
    seconds, decision = median_seconds(lambda: decide(pixels), 31)
    assert decision.name == "ana"
    return Timing(1000 * seconds)


def one_graph(name: str, folder: Path) -> Timing:
    bundle, rois = bundle_in(folder), np.random.default_rng(0).random((1, 3, 128, 128), np.float32)
    template = bundle.run("encode", rois=rois)[0]
    inputs = {"rois": rois} if name == "encode" else {"probes": template, "gallery": template}
    return Timing(1000 * median_seconds(lambda: bundle.run(name, **inputs), 101)[0])


def papers_networks(with_detector: bool, folder: Path) -> Timing:
    """The networks alone, with no resizing, cropping or decoding of boxes."""
    options, seconds = onnxruntime.SessionOptions(), 0.0
    options.intra_op_num_threads = 1
    for network in [MobileFaceNet(), *[TinyYolo()] * with_detector]:
        images = torch.rand(1, 3, network.size, network.size)
        write_onnx(Graph(network.eval(), {"images": images}, {}, ("output",)), folder / "paper.onnx")
        session = onnxruntime.InferenceSession(folder / "paper.onnx", options)
        seconds += median_seconds(partial(session.run, None, {"images": images.numpy()}), 21)[0]
    return Timing(1000 * seconds)


def batch_scoring(name: str, count: int, _folder: Path) -> Timing:
    matcher = _MATCHERS[name]().eval()
    with torch.no_grad():
        templates = matcher.encode(torch.rand(min(count, 32), 1, 128, 128)).repeat(max(1, count // 32), 1)
    seconds, scores = median_seconds(lambda: matcher.score(templates[:128], templates), 3 if count > 1 else 101)
    return Timing(1e6 * seconds / scores.numel())


def cold_verify(folder: Path) -> Timing:
    enrolled(folder, 1)
    photo = labelled_photos(folder / "one-phone", 8, (3120, 4160)) / "0.jpg"
    return median_run((*PALM, "verify", "ana", str(photo), "--bundle=bundle", "--gallery=gallery-1.db"), folder)


def cold_compare(folder: Path) -> Timing:
    photo = str(camera_photo(folder))
    return median_run((*PALM, "compare", photo, photo), folder)


def with_starter(in_browser: bool, folder: Path) -> Timing:
    """From a JPEG to the decision, with three photos enrolled. A stranger takes as long as an owner."""
    photo = camera_photo(folder)
    enrolling = retakes(Photo.open(photo).pixels())
    if in_browser:
        return site_decision([encode(pixels) for pixels in enrolling], photo.read_bytes(), folder)
    palms = PalmVerifier(gallery=folder / "starter.db")
    palms.enroll("ana", enrolling)
    seconds, decision = median_seconds(lambda: palms.verify("ana", photo), 21)
    return Timing(1000 * seconds, [decision.match])


def cases() -> list[Case]:
    imports = partial(median_run, ("-c", "import onnxruntime, PIL.Image"))
    return [
        Case(
            "bundle: pixels to decision, against the paper's networks",
            "ms",
            partial(deciding, 1),
            partial(papers_networks, True),
        ),
        Case(
            "bundle: encoding, against MobileFaceNet",
            "ms",
            partial(one_graph, "encode"),
            partial(papers_networks, False),
        ),
        Case(
            "bundle: one comparison, against one encoding",
            "ms",
            partial(one_graph, "score"),
            partial(one_graph, "encode"),
        ),
        Case("bundle: identify among 10,000, against verify", "ms", partial(deciding, 10_000), partial(deciding, 1)),
        Case("bundle: cold verify of 13 MP, against its imports", "s", cold_verify, imports),
        Case("starter: cold compare, against its imports", "s", cold_compare, imports),
        Case(
            "starter: a decision in the static site, against Python",
            "ms",
            partial(with_starter, True),
            partial(with_starter, False),
        ),
        *(
            Case(
                f"{name} in a batch, against one pair",
                "µs a pair",
                partial(batch_scoring, name, count),
                partial(batch_scoring, name, 1),
            )
            for name, count in zip(_MATCHERS, (1024, 256))
        ),
    ]
