"""Training through `fit`, against the plain PyTorch loop that a competent user would write."""

import contextlib
import io
import itertools
import os
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from pytorch_metric_learning.losses import ArcFaceLoss
from torch import Tensor, nn
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

from benchmarks.case import Case, Timing
from palm_lightning import networks
from palm_lightning.data.synthetic.palms import render_palm
from palm_lightning.data.workers import usable_cores
from palm_lightning.networks.losses import apply_loss

GPU = torch.cuda.is_available()
DEVICE = "cuda" if GPU else "cpu"
RECIPES = {"MobileFaceNet": ("mbfn_mpd", 0.1), "IR50": ("ir50_mpd", 0.15)}  # config, and its colour jitter


def plan(subject: str) -> tuple[int, int, int]:
    """The batch size, the steps of warming up, and the steps in each of three timed windows."""
    if GPU:
        return 64, 10, {"IR50": 8}.get(subject, 40)
    return {"IR50": (8, 2, 1), "MobileFaceNet": (32, 3, 2)}.get(subject, (32, 5, 10))


def roi_folder(folder: Path) -> Path:
    """RGB JPEGs of 256 px, a folder for each palm: enough that the timed steps lie in one epoch."""
    root, palms = folder / "rois", 400 if GPU else 60

    def save(palm: int) -> None:
        (root / f"{palm:03d}").mkdir(parents=True)
        for shot in range(4):
            roi = Image.fromarray(render_palm(0, palm, 0, shot)).resize((256, 256))
            for copy in range(7):
                roi.save(root / f"{palm:03d}" / f"{shot}-{copy}.jpg", quality=95)

    if not root.exists():
        with ThreadPoolExecutor(usable_cores()) as pool:
            list(pool.map(save, range(palms)))
    return root


class Clock:
    def __init__(self, subject: str) -> None:
        self.batch_size, self.warm_up, self.window = plan(subject)
        self.steps = 0
        self.marks: list[float] = []

    def tick(self) -> bool:
        """Call it after each step. True when all windows are timed."""
        self.steps += 1
        if self.steps >= self.warm_up and (self.steps - self.warm_up) % self.window == 0:
            if GPU:
                torch.cuda.synchronize()
            self.marks.append(time.perf_counter())
        return len(self.marks) > 3

    def images_per_second(self) -> float:
        return self.batch_size * self.window / statistics.median(b - a for a, b in itertools.pairwise(self.marks))


def reference_loss(subject: str, network: nn.Module, loss: Any, step: Callable[[Tensor, Tensor], Tensor]) -> float:
    """A side's loss for fixed weights and a fixed batch. The unused classes point away from it."""
    torch.manual_seed(0)
    network.load_state_dict(getattr(networks, subject)().state_dict())
    images, labels = torch.rand(8, 3, 224, 224), torch.arange(8)
    with torch.no_grad():
        loss.W.copy_(torch.zeros_like(loss.W)).narrow(1, 0, 8).copy_(torch.randn(512, 8))
        for layer in network.modules():
            layer.train(not isinstance(layer, nn.Dropout))
        return float(step(images.to(DEVICE), labels.to(DEVICE)))


def plain(subject: str, mixed: bool, folder: Path) -> Timing:
    jitter, layout = RECIPES[subject][1], torch.channels_last if mixed else torch.contiguous_format
    recipe = [
        transforms.RandomResizedCrop(224, (0.75, 1.25), (0.75, 1.25)),
        transforms.ColorJitter(0.25, jitter, jitter, jitter),
        transforms.RandomHorizontalFlip(),
        transforms.ToTensor(),
    ]
    images = datasets.ImageFolder(roi_folder(folder), transforms.Compose(recipe))
    torch.backends.cudnn.benchmark = True
    network = getattr(networks, subject)().to(DEVICE, memory_format=layout)
    loss = ArcFaceLoss(len(images.classes), 512, margin=28.6, scale=64).to(DEVICE)
    optimizer = torch.optim.SGD([*network.parameters(), *loss.parameters()], 0.005, 0.9, weight_decay=0.0005)

    def step(batch: Tensor, labels: Tensor) -> Tensor:
        with torch.autocast(DEVICE, torch.bfloat16, enabled=mixed):
            embeddings = network(batch.to(DEVICE, non_blocking=True, memory_format=layout))
        return loss(embeddings.float(), labels.to(DEVICE, non_blocking=True))

    rates = {}
    for workers in sorted({usable_cores() // 2, usable_cores() - 1} if GPU else {0, usable_cores() // 2}):
        clock = Clock(subject)
        for batch, labels in DataLoader(images, clock.batch_size, shuffle=True, num_workers=workers, pin_memory=GPU):
            optimizer.zero_grad()
            step(batch, labels).backward()
            optimizer.step()
            if clock.tick():
                break
        rates[workers] = clock.images_per_second()
    best = max(rates, key=rates.__getitem__)
    return Timing(rates[best], [reference_loss(subject, network, loss, step)], f"{best} workers")


def through_fit(subject: str, options: tuple[str, ...], in_memory: bool, folder: Path) -> Timing:
    """The run is declared long, as real ones are, so that `fit` decides about compiling as it would."""
    os.chdir(folder)
    detector = subject == "keypoint_hands"
    data = [
        "--data.layout=folder",
        f"--data.source={roi_folder(folder)}",
        "--data.val_share=0.04",
        "--data.test_share=0.04",
    ]
    if detector:
        data = [
            "--data.layout=synthetic-hands",
            f"--data.source={5000 if GPU else 700}x1",
            "--data.test_subjects=null",
            "--data.val_share=0.04",
            "--data.test_share=0.04",
        ]
    from lightning.pytorch import Callback

    from palm_lightning.training.configs import find_config
    from palm_lightning.training.session import PalmCLI

    class Timed(Exception):
        pass

    class Timer(Callback):
        def on_train_batch_start(self, *_: Any) -> None:
            starts.append(time.perf_counter())

        def on_train_batch_end(self, *_: Any) -> None:
            if clock.tick():
                raise Timed

    clock = Clock(subject)
    starts: list[float] = []
    arguments = [
        f"--config={find_config(RECIPES.get(subject, [subject])[0])}",
        *data,
        "--data.generated=null",
        *options,
    ]
    arguments += [
        f"--data.batch_size={clock.batch_size}",
        "--trainer.max_epochs=1000",
        f"--trainer.default_root_dir=run-{os.getpid()}",
    ]
    cli = PalmCLI("fit", arguments, "benchmark")
    cli.trainer.callbacks.append(Timer())  # type: ignore[attr-defined]
    if in_memory:
        loader = cli.datamodule.train_dataloader

        def one_batch() -> list[dict[str, Tensor]]:
            batches = loader()
            return [{key: value.to(DEVICE) for key, value in next(iter(batches)).items()}] * len(batches)

        cli.datamodule.train_dataloader = one_batch  # type: ignore[method-assign, assignment]
    with contextlib.suppress(Timed), contextlib.redirect_stdout(io.StringIO()):
        cli.fit()

    model: Any = cli.model.to(DEVICE)

    def step(batch: Tensor, labels: Tensor) -> Tensor:
        with cli.trainer.precision_plugin.forward_context():
            embeddings = model.network(model.network.fit_input(batch))
        return apply_loss(model.loss, embeddings.float(), labels)

    result = [reference_loss(subject, model.network, model.loss, step)] if subject in RECIPES else []
    return Timing(
        clock.images_per_second(),
        result,
        f"{cli.trainer.precision}, {clock.marks[0] - starts[0]:.0f} s to warm up and compile",
    )


def cases() -> list[Case]:
    found = []
    for subject in RECIPES:
        ours = partial(through_fit, subject, (), False)
        found.append(Case(f"train {subject}", "images/s", ours, partial(plain, subject, False), tolerance=0.5))
        if GPU:
            found.append(
                Case(f"train {subject}, against autocast", "images/s", ours, partial(plain, subject, True), 0.5)
            )
    for subject in ("fast_tongji", "best_tongji", "keypoint_hands"):
        options = () if subject == "keypoint_hands" else ("--model.backbone.pretrained=false",)
        untuned = partial(through_fit, subject, (*options, "--model.compile=false", "--trainer.precision=32"), False)
        found.append(
            Case(
                f"train {subject}, against eager float32",
                "images/s",
                partial(through_fit, subject, options, False),
                untuned,
            )
        )
    for subject, options in (("MobileFaceNet", ()), ("fast_tongji", ("--model.backbone.pretrained=false",))):
        streamed, held = (partial(through_fit, subject, options, in_memory) for in_memory in (False, True))
        found.append(Case(f"stream {subject}, against a batch in memory", "images/s", streamed, held, tolerance=0.5))
    return found
