"""The enrolled objects, in one SQLite file that several processes may use at once."""

import hashlib
import io
import sqlite3
import threading
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from epivot.errors import InputError
from epivot.retrieval.photos import shrink

FORMAT_VERSION = 1
MAX_NAME_LENGTH = 255
MIN_SIDE_PX = 8
_APPLICATION_ID = int.from_bytes(b"epvt", "big")
# The crops are the gallery; descriptions are derived from them, for each model that has used the file.
# Large columns come last, so that listing views and loading descriptors skips them.
_SCHEMA = (
    """CREATE TABLE views (id INTEGER PRIMARY KEY AUTOINCREMENT, object TEXT NOT NULL, sha256 BLOB NOT NULL,
       jpeg BLOB NOT NULL, UNIQUE (object, sha256))""",
    """CREATE TABLE descriptions (view INTEGER NOT NULL REFERENCES views ON DELETE CASCADE,
       model TEXT NOT NULL, descriptor BLOB NOT NULL, details BLOB NOT NULL, PRIMARY KEY (view, model))""",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)
# Made at the first write. An older epivot passes them over, so the format's version stays.
_ADDITIONS = (
    "CREATE INDEX IF NOT EXISTS views_by_content ON views (sha256)",
    """CREATE TABLE IF NOT EXISTS sizes (view INTEGER PRIMARY KEY REFERENCES views ON DELETE CASCADE,
       size_m REAL NOT NULL)""",
)
_DESCRIBE = "INSERT OR REPLACE INTO descriptions SELECT id, ?, ?, ? FROM views WHERE id = ?"


class NewView(NamedTuple):
    """A view as a gallery will keep it. Making it is the slow part of adding it, and needs no lock."""

    name: str
    sha256: bytes
    jpeg: bytes
    descriptions: tuple[tuple[str, bytes, bytes], ...] = ()  # a model's id, its descriptor and its details
    size_m: float | None = None  # the object's longest side, where depth showed it

    @classmethod
    def of(cls, name: str, rgb: NDArray[np.uint8]) -> "NewView":
        name = checked_name(name)
        if rgb.dtype != np.uint8 or rgb.shape[2:] != (3,):
            raise InputError(f"a view of {name} is {rgb.dtype} {rgb.shape}, not uint8 RGB")
        height, width = rgb.shape[:2]
        if min(height, width) < MIN_SIDE_PX:
            raise InputError(f"a view of {name} is {width}×{height}, under {MIN_SIDE_PX} px a side")
        file = io.BytesIO()
        Image.fromarray(shrink(rgb)).save(file, "JPEG", quality=97, subsampling=0)
        return cls(name, hashlib.sha256(file.getvalue()).digest(), file.getvalue())

    def crop(self) -> NDArray[np.uint8]:
        return _decoded(self.jpeg)


class Gallery:
    """Each method is one transaction. There is no write-ahead log, so copying the file copies everything."""

    def __init__(self, path: Path | str, create: bool = True) -> None:
        self.path = Path(path).expanduser()
        if self.path.is_dir():
            raise InputError(f"{self.path} is a folder; a gallery is a file, made by `epivot gallery add`")
        if not (create or self.path.exists()):
            raise InputError(f"there is no gallery at {self.path}: make one with `epivot gallery add`")
        self._lock = threading.Lock()
        self._own_changes = 0
        with self._explained():
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._db = sqlite3.connect(self.path, timeout=30, isolation_level=None, check_same_thread=False)
            self._db.execute("PRAGMA foreign_keys = ON")
            self._db.execute("PRAGMA synchronous = EXTRA")  # robots are switched off at the battery
        try:
            self._create_or_check()
        except InputError:
            self.close()
            raise

    def close(self) -> None:
        self._db.close()

    def __enter__(self) -> "Gallery":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def add(self, name: str, rgb: NDArray[np.uint8]) -> bool:
        """False if the object already has this very view."""
        return self.add_all([NewView.of(name, rgb)])[0]

    def add_all(self, views: Sequence[NewView]) -> list[bool]:
        """Whether each was new."""
        added = []
        with self._writing():
            for statement in _ADDITIONS:
                self._db.execute(statement)
            for view in views:
                cursor = self._db.execute("INSERT OR IGNORE INTO views VALUES (NULL, ?, ?, ?)", view[:3])
                added.append(cursor.rowcount == 1)
                for description in view.descriptions if added[-1] else ():
                    self._db.execute(_DESCRIBE, (*description, cursor.lastrowid))
                if added[-1] and view.size_m:
                    self._db.execute("INSERT INTO sizes VALUES (?, ?)", (cursor.lastrowid, view.size_m))
            self._own_changes += sum(added)
        return added

    def names_of(self, view: NewView) -> list[str]:
        """Those under which this very picture is enrolled."""
        return [name for (name,) in self._read("SELECT object FROM views WHERE sha256 = ?", view.sha256)]

    def sizes_m(self) -> dict[int, float]:
        """The object's longest side, for each view that was enrolled with depth."""
        exists = self._read("SELECT name FROM sqlite_master WHERE name = 'sizes'")
        return dict(self._read("SELECT view, size_m FROM sizes")) if exists else {}

    def remove(self, names: Sequence[str]) -> int:
        """Removes all of the objects or, if one is unknown, none. Returns how many views they had."""
        removed = 0
        with self._writing():
            for name in dict.fromkeys(map(checked_name, names)):
                if not (views := self._db.execute("DELETE FROM views WHERE object = ?", (name,)).rowcount):
                    raise InputError(f"{self.path} has no object named {name!r}")
                removed += views
            self._own_changes += 1
        return removed

    def objects(self) -> dict[str, int]:
        """Each name, with its number of views."""
        return dict(self._read("SELECT object, count(*) FROM views GROUP BY object ORDER BY object"))

    def views(self) -> dict[int, str]:
        """Each view's id, which is never used again, with its object."""
        return dict(self._read("SELECT id, object FROM views"))

    def crop(self, view: int) -> NDArray[np.uint8] | None:
        """None for a view that has been removed."""
        rows = self._read("SELECT jpeg FROM views WHERE id = ?", view)
        try:
            return _decoded(rows[0][0]) if rows else None
        except OSError as error:
            raise InputError(f"gallery {self.path}: view {view} is damaged") from error

    @property
    def revision(self) -> tuple[int, int]:
        """Differs after any process has added or removed a view."""
        return self._read("PRAGMA data_version")[0][0], self._own_changes

    def descriptors(self, model: str, after_view: int = 0) -> dict[int, bytes]:
        query = "SELECT view, descriptor FROM descriptions WHERE view > ? AND model = ?"
        return dict(self._read(query, after_view, model))

    def details(self, model: str, view: int) -> bytes | None:
        rows = self._read("SELECT details FROM descriptions WHERE view = ? AND model = ?", view, model)
        return rows[0][0] if rows else None

    def store_description(self, model: str, view: int, descriptor: bytes, details: bytes) -> None:
        with self._writing():
            self._db.execute(_DESCRIBE, (model, descriptor, details, view))

    def _create_or_check(self) -> None:
        tables = "SELECT count(*) FROM sqlite_master"
        if self._read(tables) == [(0,)]:
            with self._writing():
                if self._db.execute(tables).fetchall() == [(0,)]:  # another process may have been quicker
                    for statement in _SCHEMA:
                        self._db.execute(statement)
        if self._read("PRAGMA application_id") != [(_APPLICATION_ID,)]:
            raise InputError(f"{self.path} is another program's database, not a gallery")
        if (version := self._read("PRAGMA user_version")[0][0]) > FORMAT_VERSION:
            raise InputError(f"{self.path} has gallery format {version}, which needs a newer epivot")

    def _read(self, query: str, *values: object) -> list:
        with self._lock, self._explained():
            return self._db.execute(query, values).fetchall()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        with self._lock, self._explained(), self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise InputError(f"gallery {self.path}: {error}") from error


def _decoded(jpeg: bytes) -> NDArray[np.uint8]:
    return np.asarray(Image.open(io.BytesIO(jpeg), formats=["JPEG"]))


def checked_name(name: str) -> str:
    name = unicodedata.normalize("NFC", name).strip()  # macOS spells the é of a folder with two characters
    if not 0 < len(name) <= MAX_NAME_LENGTH or any(unicodedata.category(c) in ("Cc", "Cs") for c in name):
        raise InputError(f"an object's name must be 1 to {MAX_NAME_LENGTH} characters of text: {name[:40]!r}")
    return name
