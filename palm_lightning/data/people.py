"""Whom a model has seen, so that a result on those people is marked closed-set."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from palm_lightning.data.readers import READERS
from palm_lightning.data.readers.own import CsvReader, FolderReader
from palm_lightning.data.shards import Shards


def record_people(shards: Shards, rows: np.ndarray) -> dict[str, Any]:
    """Names say who is who only within a published set, so images are recorded too, by their hashes."""
    people = np.unique(shards.index["person"][rows])
    generated = shards.manifest["generator"] is not None
    return {
        "subjects": [_qualified(shards, person) for person in people[people >= 0]],
        "images": [] if generated else np.unique(shards.index["source_hash"][rows]).tolist(),
    }


def merge_people(records: Iterable[dict[str, Any] | None]) -> dict[str, Any]:
    known = [record for record in records if record]
    return {key: sorted({item for record in known for item in record[key]}) for key in ("subjects", "images")}


def seen_people(shards: Shards, rows: np.ndarray, record: dict[str, Any] | None) -> list[str]:
    """The people among `rows` whom a model, or the detector that cut these shards, trained on."""
    record = merge_people([record, shards.manifest["locator_trained_on"]])
    entries = shards.index[rows]
    seen = set(entries["person"][np.isin(entries["source_hash"], np.array(record["images"], np.int64))])
    if READERS.get(shards.manifest["layout"], CsvReader) not in (CsvReader, FolderReader):
        names = set(record["subjects"])
        seen |= {person for person in np.unique(entries["person"]) if _qualified(shards, person) in names}
    return [shards.subjects[person] for person in sorted(seen) if person >= 0]


def _qualified(shards: Shards, person: int) -> str:
    return f"{shards.manifest['layout']}:{shards.subjects[person]}"
