"""The stream. An epoch's order depends only on the seed and the epoch, and each rank takes its slice
of every global batch. So (epoch, step) is the whole resume state, on any number of ranks and workers.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from palm_lightning.data.augment.draws import DRAWS_PER_SAMPLE
from palm_lightning.data.shards import Shards
from palm_lightning.data.workers import leave_signals_to_parent
from palm_lightning.errors import InputError
from palm_lightning.geometry import rescale
from palm_lightning.images import Photo

EVALUATION_BATCH = 32
WINDOW_SHARDS = 16  # samples mix within this many shards, which keeps reads local
_MOST_THREADS = 4  # more would wait for the interpreter's lock

Batch = dict[str, Tensor]


@dataclass(frozen=True)
class Task:
    """One rank's batch, as a worker receives it."""

    items: np.ndarray  # N×2: which set, and the row in it
    draws: tuple[Sequence[int], int] | None = None  # the step's seed, and this rank's start in the global batch
    padding: bool = False  # the samples only keep this rank in step with the others


@dataclass(frozen=True)
class Portion:
    """Rows of one set that train. With `per_epoch`, each epoch takes that many of them."""

    shards: Shards
    rows: np.ndarray
    per_epoch: int | None = None

    def __len__(self) -> int:
        return min(len(self.rows), self.per_epoch or len(self.rows))

    def shuffled(self, random: np.random.Generator) -> np.ndarray:
        window = random.permutation(len(self.shards.manifest["shards"])) // WINDOW_SHARDS
        rows = random.permutation(self.rows)
        return rows[np.argsort(window[self.shards.index["shard"][rows]], kind="stable")][: len(self)]


@dataclass
class TrainingOrder:
    """The batches of one rank, from `position` to the end of that epoch."""

    portions: Sequence[Portion]
    batch_size: int  # over all ranks
    seed: int
    rank: int = 0
    world_size: int = 1
    position: list[int] = field(default_factory=lambda: [0, 0])  # epoch and step; the trainer moves it

    def __post_init__(self) -> None:
        if spare := self.batch_size % self.world_size:
            lower = self.batch_size - spare
            nearest = " or ".join(str(size) for size in (lower, lower + self.world_size) if size)
            raise InputError(
                f"batch_size is the total over all ranks, and {self.world_size} ranks don't divide "
                f"{self.batch_size}. Use {nearest}."
            )
        if not len(self):
            count = sum(map(len, self.portions))
            raise InputError(f"{count} training images don't fill a batch of {self.batch_size}. Lower batch_size.")

    def __len__(self) -> int:
        return sum(map(len, self.portions)) // self.batch_size

    def epoch_items(self, epoch: int) -> np.ndarray:
        random = np.random.default_rng([self.seed, epoch])
        sets = random.permutation(np.repeat(np.arange(len(self.portions)), list(map(len, self.portions))))
        rows = np.empty_like(sets)
        for number, portion in enumerate(self.portions):
            rows[sets == number] = portion.shuffled(random)
        return np.stack([sets, rows], axis=1)

    def __iter__(self) -> Iterator[Task]:
        epoch, first_step = self.position
        items, share = self.epoch_items(epoch), self.batch_size // self.world_size
        for step in range(first_step, len(self)):
            start = step * self.batch_size + self.rank * share
            yield Task(items[start : start + share], ((self.seed, epoch, step, 1), self.rank * share))


def each_once(rows: np.ndarray, batch_size: int, rank: int = 0, world_size: int = 1) -> list[Task]:
    """Whole batches dealt to the ranks in turn, so that no result depends on their number."""
    items = np.stack([np.zeros_like(rows), rows], axis=1)
    tasks = [Task(items[start : start + batch_size]) for start in range(0, len(rows), batch_size)]
    tasks += [Task(items[:1], padding=True)] * (-len(tasks) % world_size)
    return tasks[rank::world_size]


class Decoder(Dataset):
    """Turns a task into a batch of uint8 squares. Photos keep their shape, in the top left corner."""

    def __init__(self, sets: Sequence[Shards], side: int | None = None) -> None:
        self.sets = sets
        self.side = side or sets[0].manifest["side"]
        self.channels = 3 if sets[0].kind == "photos" else max(shards.manifest["channels"] for shards in sets)

    def __getitem__(self, task: Task) -> Batch | InputError:
        try:
            return self._decode(task)
        except InputError as error:  # returned, since the loader would bury a raised one in a traceback
            return error

    def _decode(self, task: Task) -> Batch:
        images = np.zeros((len(task.items), self.side, self.side, self.channels), np.uint8)
        entries = np.array([self.sets[number].index[row] for number, row in task.items])
        scales = self.side / entries["size"].max(1, keepdims=True)
        if self.sets[0].kind == "photos" and task.draws:  # training views zoom anyway, so none is enlarged
            scales = scales.clip(max=1)
        sizes = np.maximum(1, np.rint(entries["size"] * scales))

        def fill(places: np.ndarray) -> None:
            for place in places:
                (number, row), (width, height) = task.items[place], map(int, sizes[place])
                images[place, :height, :width] = _resized(self.sets[number].photo(row), width, height)

        # Without workers, the network's other cores would idle meanwhile. A worker has one thread.
        threads = min(torch.get_num_threads(), _MOST_THREADS)
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(fill, np.array_split(np.arange(len(images)), threads)))
        batch = {
            "images": torch.from_numpy(images).permute(0, 3, 1, 2),
            "set": torch.tensor(task.items[:, 0]),
            "row": torch.full((len(images),), -1) if task.padding else torch.tensor(task.items[:, 1]),
            "palm": torch.from_numpy(entries["palm"].astype(np.int64)),
        }
        if self.sets[0].kind == "photos":
            batch["size"] = torch.from_numpy(sizes).float()
            factor = torch.from_numpy(sizes / entries["size"]).float()
            batch["gaps"] = rescale(torch.from_numpy(entries["gaps"].copy()), factor[:, None])
        if task.draws:
            seed, start = task.draws
            bits = np.random.PCG64(seed).advance(start * DRAWS_PER_SAMPLE)
            batch["draws"] = torch.from_numpy(np.random.Generator(bits).random((len(images), DRAWS_PER_SAMPLE))).float()
        return batch


def _resized(photo: Photo, width: int, height: int) -> np.ndarray:
    """`Photo.resized` but for rounding. PyTorch's filter is three times as fast as Pillow's."""
    pixels = photo.pixels(max(width / photo.size[0], height / photo.size[1]))
    if pixels.shape[:2] == (height, width):
        return pixels
    image = torch.from_numpy(pixels)[None].permute(0, 3, 1, 2)
    return F.interpolate(image, (height, width), mode="bilinear", antialias=True)[0].permute(1, 2, 0).numpy()


def batches(decoder: Decoder, tasks: TrainingOrder | list[Task], workers: int = 0, pin: bool = False) -> DataLoader:
    options: dict[str, Any] = {"persistent_workers": True, "prefetch_factor": 4} if workers else {}
    if workers and torch.distributed.is_initialized():
        # A fork can copy a lock that one of gloo's or NCCL's threads holds, and the worker then hangs.
        options["multiprocessing_context"] = "spawn"
    return DataLoader(
        decoder,
        batch_size=None,
        sampler=tasks,
        num_workers=workers,
        pin_memory=pin,
        worker_init_fn=leave_signals_to_parent,
        generator=torch.Generator(),  # or starting an epoch would move the global one
        **options,
    )


def unwrap(batch: Batch | InputError) -> Batch:
    if isinstance(batch, InputError):
        raise batch
    return batch
