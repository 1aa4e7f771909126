"""The data module of both the verifier and the detector."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from lightning.pytorch import LightningDataModule
from torch.utils.data import DataLoader

from palm_lightning.data.pairs import pair_counts
from palm_lightning.data.people import merge_people, record_people
from palm_lightning.data.prepare import Source, prepare
from palm_lightning.data.sharding import SHARD_SAMPLES
from palm_lightning.data.shards import MANIFEST, Shards
from palm_lightning.data.splits import Split, Subjects
from palm_lightning.data.stream import (
    EVALUATION_BATCH,
    Batch,
    Decoder,
    Portion,
    TrainingOrder,
    batches,
    each_once,
    unwrap,
)
from palm_lightning.errors import InputError
from palm_lightning.geometry import Roi
from palm_lightning.locators.named import with_locators
from palm_lightning.training.tuning import default_workers


class PalmData(LightningDataModule):
    """
    Args:
        layout: How the source is laid out, as for `prepare`.
        source: The data set's folder. For generated data, its size as PEOPLExIMAGES.
        shards: Where the shards are, or are to be built. By default a folder below data/shards.
        locator: What cuts ROIs from whole hands. Labelled photos are cut by their labels without one.
        roi: The square that is cut.
        fold: 1 to 5 moves the test block from the first fifth of the people to the last.
        test_share: The share of the people who are tested.
        val_share: The share who validate. With 0, the test people are watched and the last checkpoint counts.
        train_subjects: Names, ranges such as 1-168, or patterns such as `site/*`.
        val_subjects: As train_subjects.
        test_subjects: As train_subjects.
        generated: A generated set that joins the training data, as PEOPLExIMAGES.
        generated_per_epoch: How many of its images each epoch takes. By default all.
        batch_size: The total over all ranks.
        image_size: Training images are decoded to this side. By default they stay as stored.
        num_workers: Decoding processes for each rank. By default chosen from the cores and the device.
        shard_samples: Images in each newly built shard.
    """

    def __init__(
        self,
        layout: str = "folder",
        source: str | None = None,
        shards: str | None = None,
        locator: str | None = None,
        roi: Roi = Roi(),  # noqa: B008, RUF100
        fold: int | None = None,
        test_share: float = 0.2,
        val_share: float = 0.1,
        train_subjects: Subjects = None,
        val_subjects: Subjects = None,
        test_subjects: Subjects = None,
        generated: str | None = None,
        generated_per_epoch: int | None = None,
        batch_size: int = 64,
        image_size: int | None = None,
        num_workers: int | None = None,
        shard_samples: int = SHARD_SAMPLES,
    ) -> None:
        super().__init__()
        if batch_size < 2 or shard_samples < 1 or (num_workers or 0) < 0:
            raise InputError("batch_size must be at least 2, shard_samples at least 1 and num_workers at least 0.")
        self.layout, self.locator, self.roi = layout, locator, roi
        # Forward slashes work everywhere, and a config may have been edited on Windows.
        self.source, self.folder = (path and path.replace("\\", "/") for path in (source, shards))
        self.split = Split(fold, test_share, val_share, train_subjects, val_subjects, test_subjects)
        self.generated, self.generated_per_epoch = generated, generated_per_epoch
        self.batch_size, self.image_size = batch_size, image_size
        self.num_workers, self.shard_samples = num_workers, shard_samples
        self.seed = 0
        self.position = [0, 0]  # the epoch and step of the next training batch

    def open(self, kind: str, training: bool) -> None:
        """Find or build the shards. Every rank calls it before the ranks join, so none waits on a timeout."""
        self.shards = self._main_shards(kind).require(kind)
        self.people = self.split.assign(self.shards.subjects)
        for split in ("train", self.split.watched, "test") if training else ("test",):
            self._require_enough(split)
        self.portions = [Portion(self.shards, self.rows("train"))]
        if self.generated and training:
            source = Source("synthetic" if kind == "rois" else "synthetic-hands", self.generated, kind)
            extra = prepare(source, source.default_folder(), replace_others=False)[0]
            self.portions.append(Portion(extra, np.arange(len(extra)), self.generated_per_epoch))

    def _main_shards(self, kind: str) -> Shards:
        ready = self.folder is not None and (Path(self.folder) / MANIFEST).exists()
        if self.source is None and self.folder is None:
            raise InputError("Give the data set's folder as --data.source, or prepared shards as --data.shards.")
        source = Source(self.layout, self.source or "", kind, self.roi, self.shard_samples)
        if self.folder and (self.source is None or (ready and (source.generated or not Path(self.source).exists()))):
            return Shards(self.folder)
        source = with_locators(source, self.locator)
        return prepare(source, Path(self.folder or source.default_folder()), replace_others=False)[0]

    def rows(self, split: str) -> np.ndarray:
        return self.shards.rows_of(self.people[split], anonymous=split == "train" and self.shards.kind == "photos")

    def _require_enough(self, split: str) -> None:
        rows = self.rows(split)
        genuine, impostors = pair_counts(self.shards.index["palm"][rows])
        if len(rows) and (self.shards.kind == "photos" or (impostors and (genuine or split == "train"))):
            return
        if impostors:
            raise InputError(f"Each {split} palm has one image, so there is no genuine pair. Add a second of each.")
        raise InputError(
            f"Too few people to split: of {len(self.shards.subjects)}, the {split} set gets {len(self.people[split])}, "
            f"with {len(rows)} images. Each set needs two palms. Add people, or change --data.val_share and "
            "--data.test_share."
        )

    @cached_property
    def classes(self) -> tuple[np.ndarray, int]:
        """For each set and palm number, its class in training, and the number of classes."""
        table = np.full((len(self.portions), max(len(p.shards.manifest["palms"]) for p in self.portions)), -1)
        count = 0
        for classes, portion in zip(table, self.portions):
            palms = np.unique(portion.shards.index["palm"][portion.rows])
            classes[palms] = count + np.arange(len(palms))
            count += len(palms)
        return table, count

    def trained_on(self) -> dict[str, Any]:
        return merge_people(record_people(portion.shards, portion.rows) for portion in self.portions)

    def identity(self) -> dict[str, Any]:
        """What the data is, wherever it lies."""
        manifest = self.shards.manifest
        return {key: manifest[key] for key in ("layout", "source_digest", "locator", "roi", "crc")}

    def train_dataloader(self) -> DataLoader:
        assert self.trainer is not None
        ranks = self.trainer.global_rank, self.trainer.world_size
        order = TrainingOrder(self.portions, self.batch_size, self.seed, *ranks, self.position)
        return self._loader(Decoder([portion.shards for portion in self.portions], self.image_size), order)

    def val_dataloader(self) -> DataLoader:
        return self._each_once(self.split.watched)

    def test_dataloader(self) -> DataLoader:
        return self._each_once("test")

    def predict_dataloader(self) -> DataLoader:
        return self._each_once("test")

    def _each_once(self, split: str) -> DataLoader:
        assert self.trainer is not None
        tasks = each_once(self.rows(split), EVALUATION_BATCH, self.trainer.global_rank, self.trainer.world_size)
        return self._loader(Decoder([self.shards]), tasks)

    def _loader(self, decoder: Decoder, tasks: Any) -> DataLoader:
        assert self.trainer is not None
        on_gpu = self.trainer.strategy.root_device.type == "cuda"
        workers = default_workers(on_gpu, self.trainer.num_devices) if self.num_workers is None else self.num_workers
        return batches(decoder, tasks, min(workers, len(tasks)), pin=on_gpu)

    def on_before_batch_transfer(self, batch: Batch | InputError, dataloader_idx: int) -> Batch:
        return unwrap(batch)

    def state_dict(self) -> dict[str, Any]:
        return {"position": list(self.position)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.position[:] = state_dict["position"]
