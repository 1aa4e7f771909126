"""Reading prepared shards: WebDataset tars, an index of their offsets and a manifest."""

import glob
import re
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from palm_lightning.data.splits import Split
from palm_lightning.errors import InputError
from palm_lightning.files import check_format, read_json
from palm_lightning.geometry import Roi
from palm_lightning.images import Photo
from palm_lightning.landmarks import USUAL

FORMAT = 2  # format 1 is the same, but never has landmarks
MANIFEST, INDEX, NAMES, LANDMARKS = "manifest.json", "index.npy", "names.npy", "landmarks.npy"
OWN_FILE = re.compile(r"manifest\.json|(index|names|landmarks)\.npy|shard-\d{6}\.tar")
_IDENTITY = ("layout", "source_digest", "locator", "roi")

# One row a sample, sorted by palm and name. Labels are positions in the manifest's lists, or -1.
INDEX_ROW = np.dtype(
    [
        ("shard", "<i4"),
        ("offset", "<i8"),
        ("length", "<i4"),
        ("crc", "<u4"),
        ("source_hash", "<i8"),
        ("person", "<i4"),
        ("palm", "<i4"),
        ("session", "<i4"),
        ("device", "<i4"),
        ("size", "<i4", 2),
        ("gaps", "<f4", (3, 2)),
    ]
)
# A second table, for photos that have more labels than their gaps. A pose is a position in `POSES`.
LANDMARK_ROW = np.dtype([("points", "<f4", (len(USUAL), 2)), ("pose", "<i4")])
GAPS_ALONE = np.array((np.full((len(USUAL), 2), np.nan), 0), LANDMARK_ROW)


def shard_name(number: int) -> str:
    return f"shard-{number:06d}.tar"


class Shards:
    """A prepared set. The index is memory-mapped, so loader workers share one copy."""

    def __init__(self, folder: Path | str) -> None:
        self.folder = Path(folder)
        if not (self.folder / MANIFEST).is_file():
            raise InputError(f"{folder} holds no prepared shards. Make them with `palm-lightning prepare`.")
        self.manifest: dict[str, Any] = read_json(self.folder / MANIFEST)
        check_format(self.manifest, FORMAT, self.folder / MANIFEST)
        self.kind: str = self.manifest["kind"]
        self.subjects: list[str] = self.manifest["subjects"]
        self.roi = Roi(**self.manifest["roi"])
        sizes = {shard_name(number): shard["bytes"] for number, shard in enumerate(self.manifest["shards"])}
        for name, size in sizes.items():
            if not (self.folder / name).is_file():
                raise self._damaged(name, "is missing")
            if (found := (self.folder / name).stat().st_size) != size:
                raise self._damaged(name, f"has {found:,} bytes instead of {size:,}")
        self.index, self._names = self._table(INDEX), self._table(NAMES)
        self.landmarks = (
            self._table(LANDMARKS) if LANDMARKS in self.manifest["crc"] else np.broadcast_to(GAPS_ALONE, len(self))
        )

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        return Shards, (self.folder,)

    def __len__(self) -> int:
        return len(self.index)

    @property
    def identity(self) -> dict[str, Any]:
        """What the data is, wherever it lies."""
        return {key: self.manifest[key] for key in _IDENTITY}

    def name(self, row: int) -> str:
        return self._names[row].decode(errors="replace")

    def photo(self, row: int) -> Photo:
        entry = self.index[row]
        name = shard_name(entry["shard"])
        try:
            with (self.folder / name).open("rb", buffering=0) as tar:
                tar.seek(entry["offset"])
                content = tar.read(entry["length"])
        except OSError as error:
            raise self._damaged(name, f"can't be read ({error.strerror})") from error
        if zlib.crc32(content) != entry["crc"]:
            raise self._damaged(name, f"is damaged at {self.name(row)}")
        return Photo(content, name)

    def rows_of(self, subjects: Iterable[str], anonymous: bool = False) -> np.ndarray:
        """The rows of these people, and if asked those with no subject."""
        wanted = set(subjects)
        return np.flatnonzero(np.array([s in wanted for s in self.subjects] + [anonymous])[self.index["person"]])

    def people_of(self, split: Split, name: str) -> list[str]:
        return self.subjects if name == "all" else split.assign(self.subjects)[name]

    def left_out_of(self, subjects: Iterable[str]) -> list[dict[str, str]]:
        """These people's images that gave no sample."""
        wanted = set(subjects)
        return [entry for entry in self.manifest["left_out"] if entry["subject"] in wanted]

    def require(self, kind: str) -> "Shards":
        if self.kind != kind:
            fix = (
                "with a locator, such as `locator=labels`"
                if kind == "rois"
                else "from labelled photos, with no locator"
            )
            raise InputError(f"{self.folder} holds {self.kind}, but {kind} are needed. Prepare shards {fix}.")
        return self

    def _table(self, name: str) -> np.ndarray:
        try:
            table = np.load(self.folder / name, mmap_mode="r").view(np.ndarray)
        except (OSError, ValueError, EOFError) as error:
            raise self._damaged(name, "is missing or damaged") from error
        if zlib.crc32(table) != self.manifest["crc"][name]:
            raise self._damaged(name, "is damaged")
        return table

    def _damaged(self, name: str, what: str) -> InputError:
        return InputError(f"{self.folder / name} {what}. Copy it again, or run `palm-lightning prepare` again.")


def find_shards(folders: Iterable[Path], identity: dict[str, Any]) -> Shards | None:
    """The first shards with this identity, in one of the folders or kept beside it as an earlier version."""
    for folder in folders:
        for candidate in (folder, *folder.parent.glob(f"{glob.escape(folder.name)}-{'[0-9a-f]' * 8}")):
            with suppress(InputError, OSError):
                if (shards := Shards(candidate)).identity == identity:
                    return shards
    return None
