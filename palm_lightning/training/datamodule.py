"""The data module of both the verifier and the detector."""

import os
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
from lightning.pytorch import LightningDataModule
from torch.utils.data import DataLoader

from palm_lightning.data.loader import Batch, Decoder, batches, unwrap
from palm_lightning.data.pairs import pair_counts
from palm_lightning.data.people import merge_people, record_people
from palm_lightning.data.sampler import EVALUATION_BATCH, EvaluationSampler, Portion, TrainingSampler, UnshuffledSampler
from palm_lightning.data.shards.preparing import Source, mark_in_use, prepare
from palm_lightning.data.shards.reading import MANIFEST, Shards
from palm_lightning.data.shards.writing import SHARD_SAMPLES
from palm_lightning.data.splits import Split, Subjects
from palm_lightning.errors import InputError
from palm_lightning.geometry import Roi
from palm_lightning.locators.named import with_locators
from palm_lightning.specs import describe
from palm_lightning.training.resuming import position_of
from palm_lightning.training.tuning import default_workers


class PalmData(LightningDataModule):
    """Builds a data set's shards, splits its people, and streams its batches. The seed is `seed_everything`'s.

    >>> data = PalmData(layout="tongji", source="data/tongji", batch_size=64)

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
        val_per_palm: Validation during training takes this many images of each palm. The final figures take all.
        kind: Whether batches hold ROIs or whole photos. A Verifier or a Detector decides that for itself.
    """

    def __init__(
        self,
        layout: str = "folder",
        source: str | None = None,
        shards: str | None = None,
        locator: str | None = None,
        roi: Roi = Roi(),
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
        val_per_palm: int | None = None,
        kind: Literal["rois", "photos"] | None = None,
    ) -> None:
        arguments = {name: value for name, value in locals().items() if name not in ("self", "__class__")}
        super().__init__()
        if batch_size < 2 or shard_samples < 1 or (num_workers or 0) < 0:
            raise InputError("batch_size must be at least 2, shard_samples at least 1 and num_workers at least 0.")
        if val_per_palm is not None and val_per_palm < 2:
            raise InputError("val_per_palm must be at least 2, or no pair would be genuine.")
        self.save_hyperparameters(describe(arguments))
        self.layout, self.kind, self.roi = layout, kind, Roi(**roi) if isinstance(roi, dict) else roi
        # Forward slashes work everywhere, and a config may have been edited on Windows.
        self.source, self.folder, self.locator = (
            path and str(path).replace("\\", "/") for path in (source, shards, locator)
        )
        self.split = Split(fold, test_share, val_share, *describe([train_subjects, val_subjects, test_subjects]))
        self.generated, self.generated_per_epoch = generated, generated_per_epoch
        self.batch_size, self.image_size, self.val_per_palm = batch_size, image_size, val_per_palm
        self.num_workers, self.shard_samples = num_workers, shard_samples
        #: If set, a source with other content is refused before anything is built.
        self.source_digest: str | None = None
        self.seed, self.start = 0, (0, 0)  # the epoch and step at which training begins or resumes

    def prepare_data(self) -> None:
        """Builds the shards where they are missing. `setup` then finds them on every rank."""
        self._follow_module()
        self.shards  # noqa: B018
        if self.trainer is None or self.trainer.state.fn == "fit":
            self.generated_shards  # noqa: B018

    def setup(self, stage: str | None = None) -> None:
        self._follow_module()
        watched = self.split.watched
        for split in {"validate": [watched], "test": ["test"], "predict": ["test"]}.get(
            stage or "", ["train", watched, "test"]
        ):
            self._require_enough(split)
        if stage in ("fit", None):
            self.seed, self.start = int(os.environ.get("PL_GLOBAL_SEED", 0)), (0, 0)
            if self.trainer and not self.trainer.fast_dev_run:  # type: ignore[attr-defined]
                mark_in_use(self.shards)

    def _follow_module(self) -> None:
        """Labelled photos serve a detector as they are, and a verifier as ROIs."""
        needed = getattr(self.trainer and self.trainer.lightning_module, "data_kind", self.kind)
        if needed != self.kind:
            self.kind = needed
            if "shards" in vars(self) and self.shards.kind != needed:
                for opened in ("shards", "generated_shards", "people", "portions", "classes"):
                    vars(self).pop(opened, None)

    @cached_property
    def shards(self) -> Shards:
        if self.source is None and self.folder is None:
            raise InputError("Give the data set's folder as `source`, or prepared shards as `shards`.")
        source = Source(self.layout, self.source or "", self.kind, self.roi, self.shard_samples)
        ready = self.folder is not None and (Path(self.folder) / MANIFEST).exists()
        if self.folder and (self.source is None or (ready and not source.available)):
            shards = Shards(self.folder)
        else:
            source = with_locators(source, self.locator)
            shards = prepare(source, Path(self.folder or source.default_folder()), False, self.source_digest)[0]
        return shards.require(self.kind or shards.kind)

    @cached_property
    def generated_shards(self) -> Shards | None:
        if not self.generated:
            return None
        kind, roi = self.shards.kind, replace(self.shards.roi, size=Roi().size)
        source = Source("synthetic" if kind == "rois" else "synthetic-hands", self.generated, kind, roi)
        return prepare(source, source.default_folder(), replace=False)[0]

    @cached_property
    def people(self) -> dict[str, list[str]]:
        return self.split.assign(self.shards.subjects)

    @cached_property
    def portions(self) -> list[Portion]:
        """What trains."""
        extra = self.generated_shards
        generated = [Portion(extra, np.arange(len(extra)), self.generated_per_epoch)] if extra else []
        return [Portion(self.shards, self.rows("train")), *generated]

    def rows(self, split: str) -> np.ndarray:
        return self.shards.rows_of(self.people[split], anonymous=split == "train" and self.shards.kind == "photos")

    def measured_rows(self, split: str) -> np.ndarray:
        """Those of the current validation or test. A palm's images are picked evenly, and so from all its sessions."""
        rows = self.rows(split)
        if not (self.val_per_palm and self.trainer and self.trainer.state.fn == "fit"):
            return rows
        _, starts, sizes = np.unique(self.shards.index["palm"][rows], return_index=True, return_counts=True)
        return rows[np.unique(starts[:, None] + np.arange(self.val_per_palm) * sizes[:, None] // self.val_per_palm)]

    def _require_enough(self, split: str) -> None:
        rows = self.rows(split)
        genuine, impostors = pair_counts(self.shards.index["palm"][rows])
        if len(rows) and (self.shards.kind == "photos" or (impostors and (genuine or split == "train"))):
            return
        if impostors:
            raise InputError(f"Each {split} palm has one image, so there is no genuine pair. Add a second of each.")
        raise InputError(
            f"Too few people to split: of {len(self.shards.subjects)}, the {split} set gets {len(self.people[split])}, "
            f"with {len(rows)} images. Each set needs two palms. Add people, or change `val_share` and `test_share`."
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

    def record(self) -> dict[str, Any]:
        """What a checkpoint needs to find this data and these people again."""
        return {"data": self.shards.identity, "shards": str(self.shards.folder.resolve()), "split": asdict(self.split)}

    def train_dataloader(self) -> DataLoader:
        # Workers begin to load before Lightning has restored its own epoch, or has told the sampler of a new one.
        position = max(self.start, (self.trainer.current_epoch if self.trainer else 0, 0))
        kind = UnshuffledSampler if self.trainer and self.trainer.overfit_batches else TrainingSampler  # type: ignore[attr-defined]
        sampler = kind(self.portions, self.batch_size, self.seed, *self._ranks(), *position)
        sets = [portion.shards for portion in self.portions]
        return self._loader(Decoder(sets, self.image_size, self.classes[0]), sampler)

    def val_dataloader(self) -> DataLoader:
        return self._each_once(self.split.watched)

    def test_dataloader(self) -> DataLoader:
        return self._each_once("test")

    def predict_dataloader(self) -> DataLoader:
        return self._each_once("test")

    def _each_once(self, split: str) -> DataLoader:
        rows = self.measured_rows(split)
        palms = self.shards.index["palm"][rows]
        # No palm fills a batch, so that the first batches alone give both genuine and impostor pairs.
        turns = (np.arange(len(rows)) - np.searchsorted(palms, palms)) // (EVALUATION_BATCH // 2)
        sampler = EvaluationSampler(rows[np.argsort(turns, kind="stable")], EVALUATION_BATCH, *self._ranks())
        return self._loader(Decoder([self.shards]), sampler)

    def _ranks(self) -> tuple[int, int]:
        return (self.trainer.global_rank, self.trainer.world_size) if self.trainer else (0, 1)

    def _loader(self, decoder: Decoder, sampler: TrainingSampler | EvaluationSampler) -> DataLoader:
        on_gpu = self.trainer is not None and self.trainer.strategy.root_device.type == "cuda"
        ranks_here = self.trainer.num_devices if self.trainer else 1
        workers = default_workers(on_gpu, ranks_here) if self.num_workers is None else self.num_workers
        return batches(decoder, sampler, min(workers, len(sampler)), pin=on_gpu)

    def on_before_batch_transfer(self, batch: Batch | InputError, dataloader_idx: int) -> Batch:
        return unwrap(batch)

    def state_dict(self) -> dict[str, Any]:
        return {"position": list(position_of(self.trainer) if self.trainer else self.start), "seed": self.seed}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.seed, self.start = state_dict.get("seed", self.seed), tuple(state_dict["position"])
