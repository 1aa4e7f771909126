"""Enrolled palms in SQLite: templates and no photos, in a file that only its owner can read."""

import io
import os
import sqlite3
import time
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from palm_lightning.deploy.packaged import starter_with
from palm_lightning.errors import InputError
from palm_lightning.files import check_format

FORMAT = 1
HANDS = ("left", "right", "unspecified")
_APPLICATION = int.from_bytes(b"PALM")
_SCHEMA = (
    "CREATE TABLE bundle (weights TEXT NOT NULL)",
    # One row a palm, so that it is there whole or not at all.
    """CREATE TABLE palms (
        id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL, hand TEXT NOT NULL, count INTEGER NOT NULL,
        embeddings BLOB NOT NULL, templates BLOB NOT NULL, UNIQUE (name, hand))""",
    f"PRAGMA application_id = {_APPLICATION}",
    f"PRAGMA user_version = {FORMAT}",
)


class AlreadyEnrolled(InputError):
    """It is `replaceable` where enrolling with `replace` would succeed."""

    def __init__(self, message: str, replaceable: bool = False) -> None:
        super().__init__(message)
        self.replaceable = replaceable


class NotEnrolled(InputError):
    pass


class UnusableGallery(InputError):
    pass


class Entry(NamedTuple):
    """An id is the time of the enrolment, so none comes back for another palm after a backup is restored."""

    id: int
    name: str
    hand: str


@dataclass(frozen=True)
class Palm:
    name: str
    hand: str
    templates: np.ndarray


class Gallery:
    """Safe to use from several threads and processes. With `weights`, another bundle's gallery is refused."""

    def __init__(self, path: Path | str, weights: str | None = None, create: bool = False) -> None:
        self.path = Path(path)
        self.weights: str | None = None
        if create:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            os.close(os.open(self.path, os.O_CREAT | os.O_RDWR, 0o600))
        elif not self.path.is_file():
            raise NotEnrolled(f"There is no gallery {path}. `enroll` creates it.")
        with self._transaction(writing=create) as database:
            if create and not database.execute("SELECT 1 FROM sqlite_master").fetchone():
                self.path.chmod(0o600)  # an empty file may have been there already
                for statement in _SCHEMA:
                    database.execute(statement)
                database.execute("INSERT INTO bundle VALUES (?)", [weights])
            self.enrolled_with = self._check(database, weights)
        self.weights = weights  # checked at each use, since another file may take this one's place

    def add(
        self,
        name: str,
        hand: str,
        templates: np.ndarray,
        embeddings: np.ndarray,
        replace: bool = False,
        admit: Callable[[], Sequence[str]] = tuple,
    ) -> None:
        """`admit` runs while nobody else can write. It raises, or names this person's further hands to replace."""
        name = checked_name(name)
        if hand not in HANDS:
            raise InputError(f"The hand is {hand!r}; choose left or right.")
        row = [name, hand, len(templates), embeddings.astype("<f4").tobytes(), _packed(templates)]
        with self._transaction(writing=True) as database:
            further, last_id = admit(), database.execute("SELECT coalesce(max(id), 0) FROM palms").fetchone()[0]
            for replaced in [hand, *further] if replace else []:
                database.execute("DELETE FROM palms WHERE name = ? AND hand = ?", [name, replaced])
            number = max(time.time_ns(), last_id + 1)
            if not database.execute("INSERT OR IGNORE INTO palms VALUES (?, ?, ?, ?, ?, ?)", [number, *row]).rowcount:
                raise AlreadyEnrolled(
                    f"{name} is already enrolled ({hand} hand). Name the other hand, or ask to `replace` it.", True
                )

    def delete(self, name: str, hand: str | None = None) -> int:
        """Returns the number of palms that were deleted."""
        with self._transaction(writing=True) as database:
            query = "DELETE FROM palms WHERE name = ? AND hand = coalesce(?, hand)"
            if deleted := database.execute(query, [checked_name(name), hand]).rowcount:
                return deleted
        raise NotEnrolled(f"{name} is not enrolled{f' with the {hand} hand' if hand else ''}.")

    def listing(self) -> list[dict[str, str | int]]:
        with self._transaction() as database:
            rows = database.execute("SELECT name, hand, count FROM palms ORDER BY name, hand")
            return [{"name": name, "hand": hand, "templates": count} for name, hand, count in rows]

    def entries(self) -> set[Entry]:
        with self._transaction() as database:
            return set(map(Entry._make, database.execute("SELECT id, name, hand FROM palms")))

    def ids(self, name: str | None = None) -> list[int]:
        with self._transaction() as database:
            where, values = (" WHERE name = ?", [checked_name(name)]) if name is not None else ("", [])
            return [number for (number,) in database.execute(f"SELECT id FROM palms{where}", values)]

    def palms(self, ids: Sequence[int]) -> list[Palm]:
        """Those that are still enrolled."""
        with self._transaction() as database:
            query = "SELECT name, hand, templates FROM palms WHERE id = ?"
            rows = (row for number in ids for row in database.execute(query, [number]))
            return [Palm(name, hand, np.load(io.BytesIO(templates))) for name, hand, templates in rows]

    def embeddings(self, ids: Sequence[int]) -> list[tuple[int, np.ndarray]]:
        """Of those that are still enrolled, with their ids."""
        with self._transaction() as database:
            query = "SELECT id, count, embeddings FROM palms WHERE id = ?"
            rows = (row for number in ids for row in database.execute(query, [number]))
            return [(number, np.frombuffer(content, "<f4").reshape(count, -1)) for number, count, content in rows]

    def _check(self, database: sqlite3.Connection, weights: str | None) -> str:
        """Returns the weights that the gallery was enrolled with."""
        application, version = (
            database.execute(f"PRAGMA {key}").fetchone()[0] for key in ("application_id", "user_version")
        )
        check_format({"format": version} if application == _APPLICATION else None, FORMAT, self.path)
        (own,) = database.execute("SELECT weights FROM bundle").fetchone()
        if weights and own != weights:
            packaged = starter_with(own)
            which = f"`bundle={packaged.name}`" if packaged else f"the bundle whose model card begins with {own[:8]}"
            raise UnusableGallery(
                f"{self.path} was enrolled with other weights, whose templates can't be compared with this bundle's. "
                f"Go on using it with {which}. To change the model, start a new gallery, and bring each person over "
                "from new photos with `palm-lightning move`."
            )
        return own

    @contextmanager
    def _transaction(self, writing: bool = False) -> Iterator[sqlite3.Connection]:
        try:
            address = f"{self.path.resolve().as_uri()}?mode=rw"
            with closing(sqlite3.connect(address, timeout=30, isolation_level=None, uri=True)) as database:
                # Deleted templates are overwritten. The default journal, unlike a WAL, keeps no old pages.
                database.executescript(
                    "PRAGMA secure_delete = ON; PRAGMA synchronous = EXTRA; PRAGMA trusted_schema = OFF"
                )
                database.execute("BEGIN IMMEDIATE" if writing else "BEGIN")
                if self.weights:
                    self._check(database, self.weights)
                yield database
                database.execute("COMMIT")
        except sqlite3.Error as error:
            raise UnusableGallery(f"The gallery {self.path} can't be used: {error}.") from error


def checked_name(name: str) -> str:
    """One spelling for names that look the same."""
    name = unicodedata.normalize("NFC", name).strip()
    if not 0 < len(name) <= 200 or any(unicodedata.category(letter) in ("Cc", "Cs") for letter in name):
        raise InputError("A name has 1 to 200 characters, and no control characters.")
    return name


def _packed(array: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()
