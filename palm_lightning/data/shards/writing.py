"""Writing shards: in parallel, to the same bytes for the same input."""

import hashlib
import multiprocessing
import os
import sys
import tarfile
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from tqdm import tqdm
from webdataset import TarWriter

from palm_lightning.data.samples import Sample, natural
from palm_lightning.data.shards.encoding import NAME_A_LOCATOR, NO_HAND, NOT_AN_ROI, Stored, Storing
from palm_lightning.data.shards.reading import (
    FORMAT,
    GAPS_ALONE,
    INDEX,
    INDEX_ROW,
    LANDMARKS,
    MANIFEST,
    NAMES,
    shard_name,
)
from palm_lightning.data.shards.sides import name_sides
from palm_lightning.data.workers import end_with_parent, usable_cores
from palm_lightning.errors import InputError
from palm_lightning.files import write_json
from palm_lightning.landmarks import POSES

SHARD_SAMPLES = 1000
# For each label of the index, its list in the manifest and how a sample gives it.
_LABELS: dict[str, tuple[str, Callable[[Sample], str]]] = {
    "person": ("subjects", lambda sample: sample.subject),
    "palm": ("palms", lambda sample: sample.subject and f"{sample.subject}/{sample.side}"),
    "session": ("sessions", lambda sample: sample.session),
    "device": ("devices", lambda sample: sample.device),
}
_storing: Storing  # set once in each worker, since it may hold a network


def write_shards(
    samples: list[Sample], storing: Storing, folder: Path, header: dict[str, Any], shard_samples: int
) -> None:
    """Fill an empty folder. The manifest is `header` and what was found."""
    # In hashed order each shard holds a random part of the set, so a few shards make a well-mixed batch.
    samples = sorted(samples, key=lambda sample: hashlib.sha256(os.fsencode(sample.name)).digest())
    index = np.zeros(len(samples), INDEX_ROW)
    landmarks = np.full(len(samples) if storing.kind == "photos" else 0, GAPS_ALONE)
    kept: list[Sample] = []
    slants: dict[int, np.ndarray] = {}
    left_out, grey = [], True
    with closing(_Tars(folder, shard_samples)) as tars:
        for sample, stored in zip(samples, _store_all(samples, storing), strict=True):
            if stored.problem:
                left_out.append(_describe(sample) | {"reason": stored.problem})
                continue
            entry = index[len(kept)]
            entry["shard"], entry["offset"] = tars.add(sample, stored)
            entry["length"], entry["crc"] = len(stored.content), zlib.crc32(stored.content)
            entry["source_hash"], entry["size"] = stored.source_hash, stored.size
            entry["gaps"] = NO_HAND if stored.gaps is None else stored.gaps
            if stored.landmarks is not None:
                landmarks[len(kept)] = stored.landmarks, POSES.index(stored.pose)
            if stored.slant is not None and sample.subject:
                slants[len(kept)] = stored.slant
            kept.append(sample)
            grey &= stored.grey
    _require_usable(len(kept), left_out, storing)

    notes = header["notes"] + name_sides(kept, slants)
    lists = {}
    for field, (key, label) in _LABELS.items():
        lists[key] = sorted(set(map(label, samples)) - {""}, key=natural)
        numbers = {name: number for number, name in enumerate(lists[key])}
        index[field][: len(kept)] = [numbers.get(label(sample), -1) for sample in kept]
    names = [sample.name for sample in kept]
    order = sorted(range(len(names)), key=lambda row: (index["palm"][row], natural(names[row])))
    tables = {INDEX: index[order], NAMES: np.array([os.fsencode(names[row]) for row in order])}
    if np.isfinite(landmarks["points"]).any():
        tables[LANDMARKS] = landmarks[order]
    for name, table in tables.items():
        np.save(folder / name, table)
    manifest = {
        "format": FORMAT,
        **header,
        "notes": notes,
        "kind": storing.kind,
        "roi": asdict(storing.roi),
        "side": int(index["size"].max()),
        "channels": 1 if grey else 3,
        "shards": tars.describe(),
        "crc": {name: zlib.crc32(table.tobytes()) for name, table in tables.items()},
        **lists,
        "left_out": sorted(left_out, key=lambda entry: natural(entry["name"])),
    }
    write_json(folder / MANIFEST, manifest)


class _Tars:
    def __init__(self, folder: Path, shard_samples: int) -> None:
        self.folder, self.shard_samples = folder, shard_samples
        self.counts: list[int] = []
        self.writer: Any = None

    def add(self, sample: Sample, stored: Stored) -> tuple[int, int]:
        """Returns the shard's number and the image's offset in it."""
        if not self.counts or self.counts[-1] == self.shard_samples:
            self.close()
            # An open file, since webdataset would treat a name as a URL or a command.
            self.file = (self.folder / shard_name(len(self.counts))).open("wb")
            self.writer = TarWriter(self.file, mtime=0, user="", group="", format=tarfile.USTAR_FORMAT)
            self.counts.append(0)
        offset = self.writer.tarstream.offset + tarfile.BLOCKSIZE  # "image.…" sorts first, after one header
        suffix = "png" if stored.content.startswith(b"\x89PNG") else "jpg"
        labels: dict[str, Any] = {
            "gaps": None if stored.gaps is None or np.isnan(stored.gaps).any() else stored.gaps.tolist()
        }
        if stored.landmarks is not None:
            points = [None if np.isnan(point).any() else point.tolist() for point in stored.landmarks]
            labels |= {"landmarks": points, "pose": stored.pose}
        key = f"{len(self.counts) - 1:06d}-{self.counts[-1]:06d}"  # a dot in a key would merge samples
        self.writer.write({"__key__": key, f"image.{suffix}": stored.content, "json": _describe(sample) | labels})
        self.counts[-1] += 1
        return len(self.counts) - 1, offset

    def close(self) -> None:
        if self.writer:
            self.writer.close()
            self.file.close()
            self.writer = None

    def describe(self) -> list[dict[str, Any]]:
        shards = []
        for number, count in enumerate(self.counts):
            with (self.folder / shard_name(number)).open("rb") as tar:
                digest = hashlib.file_digest(tar, "sha256").hexdigest()
                shards.append({"name": shard_name(number), "samples": count, "bytes": tar.tell(), "sha256": digest})
        return shards


def _store_all(samples: list[Sample], storing: Storing) -> Iterator[Stored]:
    workers = min(usable_cores(), 32, -(-len(samples) // 8))
    # Forked workers start at once. Spawned ones each import torch again.
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    threads = cv2.getNumThreads()
    cv2.setNumThreads(0)  # OpenCV's thread pool doesn't survive a fork
    pool = ProcessPoolExecutor(workers, context, _start_worker, (storing,))
    try:
        results = pool.map(_store, samples, chunksize=max(1, min(64, len(samples) // (16 * workers))))
        yield from tqdm(results, "Preparing", len(samples), unit=" images", disable=None)
    except BrokenProcessPool as error:
        raise InputError(
            "A process that decodes the images was killed, most likely for lack of memory. Allow it more, "
            "or fewer cores: each decodes one image at a time."
        ) from error
    finally:
        pool.shutdown(cancel_futures=True)
        cv2.setNumThreads(threads)


def _start_worker(storing: Storing) -> None:
    global _storing
    _storing = storing
    torch.set_num_threads(1)
    end_with_parent()


def _store(sample: Sample) -> Stored:
    return _storing(sample)


def _require_usable(kept: int, left_out: list[dict[str, str]], storing: Storing) -> None:
    if sum(entry["reason"] == NOT_AN_ROI for entry in left_out) > kept:
        raise InputError(f"Most of these images are not square, so they look like whole hands. {NAME_A_LOCATOR}")
    if not kept:
        first = "{name}: {reason}.".format(**left_out[0])
        hint = " If they are ROIs already, give no locator: `locator=None`." if storing.locator else ""
        raise InputError(f"None of the {len(left_out):,} images is usable. {first}{hint}")


def _describe(sample: Sample) -> dict[str, Any]:
    return {key: getattr(sample, key) for key in ("name", "subject", "side", "session", "device")}
