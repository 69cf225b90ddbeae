"""A map on disk: one SQLite file. docs/mapping.md describes the format."""

import fcntl
import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import IO, Literal, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from epivot import geometry
from epivot.camera import Camera
from epivot.errors import InputError, one_line
from epivot.frame import Frame
from epivot.geometry import Array, Pose
from epivot.mapping.keyframe import Keyframe
from epivot.mapping.pose_graph import Edge
from epivot.mapping.self_calibration import SelfCalibration

FORMAT_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"epvm", "big")
_INVERSE_DEPTH_UNITS = 2000  # for each 1/m: a step is 0.5 mm at 1 m, and 12 mm at 5 m
_JPEG_QUALITY = 85
_POSE = ", ".join(f"{name} REAL NOT NULL" for name in ("x", "y", "z", "qx", "qy", "qz", "qw"))
# Images never change, and poses often do, so they are in tables of their own. Descriptions are derived from
# the images, for each model that has used the file.
_SCHEMA = (
    """CREATE TABLE keyframes (id INTEGER PRIMARY KEY, stamp_ns INTEGER NOT NULL, width INTEGER NOT NULL,
       height INTEGER NOT NULL, fx REAL NOT NULL, fy REAL NOT NULL, cx REAL NOT NULL, cy REAL NOT NULL,
       depth_delay_s REAL NOT NULL, twist BLOB, crc32 INTEGER NOT NULL, depth_png BLOB, colour_jpeg BLOB)""",
    f"CREATE TABLE poses (keyframe INTEGER PRIMARY KEY REFERENCES keyframes, {_POSE})",
    f"""CREATE TABLE edges (a INTEGER NOT NULL REFERENCES keyframes, b INTEGER NOT NULL REFERENCES keyframes,
        kind TEXT NOT NULL, {_POSE}, information BLOB NOT NULL)""",
    """CREATE TABLE descriptions (keyframe INTEGER NOT NULL REFERENCES keyframes, model TEXT NOT NULL,
       description BLOB NOT NULL, PRIMARY KEY (keyframe, model))""",
    """CREATE TABLE calibrations (width INTEGER, height INTEGER, fx REAL, fy REAL, cx REAL, cy REAL,
       wall BLOB NOT NULL, uncertainty REAL NOT NULL, batch INTEGER NOT NULL, colour_readout_s REAL NOT NULL,
       depth_readout_s REAL NOT NULL, depth_offset_s REAL NOT NULL,
       PRIMARY KEY (width, height, fx, fy, cx, cy))""",
    """CREATE TABLE objects (id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL,
       keyframe INTEGER REFERENCES keyframes, x REAL NOT NULL, y REAL NOT NULL, z REAL NOT NULL,
       size_m REAL NOT NULL, stamp_ns INTEGER NOT NULL, score REAL NOT NULL, sightings INTEGER NOT NULL,
       extents_m BLOB, rotation BLOB, covariance BLOB, picture_jpeg BLOB)""",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)

EdgeKind = Literal["odometry", "neighbour", "loop"]


class StoredKeyframe(NamedTuple):
    """A row of `keyframes`."""

    id: int
    stamp_ns: int
    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    depth_delay_s: float
    twist: bytes | None
    crc32: int
    depth_png: bytes | None
    colour_jpeg: bytes | None

    @classmethod
    def of(cls, number: int, keyframe: Keyframe) -> "StoredKeyframe":
        frame, camera, png = keyframe.frame, keyframe.frame.camera, None
        if frame.depth_m is not None:
            png = cv2.imencode(".png", np.rint(_reciprocal(frame.depth_m)).astype(np.uint16))[1].tobytes()
        jpeg = None if frame.rgb is None else encode_jpeg(frame.rgb)
        twist = None if keyframe.twist is None else keyframe.twist.astype("<f8").tobytes()
        checksum, lens = _checksum(png, jpeg), _intrinsics(camera)
        return cls(number, int(frame.stamp_ns), *lens, frame.depth_delay_s, twist, checksum, png, jpeg)

    def decoded(self) -> Keyframe:
        if self.crc32 != _checksum(self.depth_png, self.colour_jpeg):
            raise ValueError(f"the images of keyframe {self.id} do not match their checksum")
        rgb = decode_jpeg(self.colour_jpeg) if self.colour_jpeg else None
        depth_m = _reciprocal(_decoded(self.depth_png).astype(np.float32)) if self.depth_png else None
        camera = Camera(self.width, self.height, self.fx, self.fy, self.cx, self.cy)
        twist = read_doubles(self.twist, 6) if self.twist else None
        return Keyframe(Frame(self.stamp_ns, camera, rgb, depth_m, self.depth_delay_s), twist)


class MapFile:
    """There is no write-ahead log, so copying the file copies everything. Several processes may open it."""

    def __init__(self, path: Path | str, create: bool = False) -> None:
        self.path, self._own_writes = Path(path).expanduser(), 0
        self._mapping_lock: IO | None = None
        if self.path.is_dir():
            raise InputError(f"{self.path} is a folder; a map is a file, made by `epivot map`")
        if not (create or self.path.exists()):
            raise InputError(f"there is no map at {self.path}: make one with `epivot map`")
        with self.explained():
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._db = sqlite3.connect(self.path, timeout=30, isolation_level=None)
        try:
            self._create_or_check(create)
        except InputError:
            self.close()
            raise

    def close(self) -> None:
        self._db.close()
        if self._mapping_lock:
            self._mapping_lock.close()

    def __enter__(self) -> "MapFile":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def lock_for_mapping(self) -> None:
        """Two mappers would give one number to two keyframes."""
        with self.explained():
            self._mapping_lock = self.path.open("rb+")
        try:
            fcntl.flock(self._mapping_lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise InputError(f"another process is adding to the map {self.path}") from error

    def copy_to(self, path: Path) -> None:
        with self.explained(), closing(sqlite3.connect(path)) as copy:
            self._db.backup(copy)

    @property
    def revision(self) -> tuple[int, int]:
        """Differs after any process has written keyframes, poses or edges."""
        return self.read("PRAGMA data_version")[0][0], self._own_writes

    def keyframe(self, number: int) -> Keyframe:
        with self.explained():
            return StoredKeyframe(*self.read("SELECT * FROM keyframes WHERE id = ?", number)[0]).decoded()

    def poses(self) -> Array:
        """(N, 4, 4): each keyframe's `map_T_camera`."""
        with self.explained():
            rows = np.array(self.read("SELECT * FROM poses ORDER BY keyframe"), float).reshape(-1, 8)
            if not np.array_equal(rows[:, 0], np.arange(len(rows))):
                raise ValueError("a keyframe has no pose")
            return _poses(rows[:, 1:])

    def edges(self) -> list[tuple[EdgeKind, Edge]]:
        with self.explained():
            rows = self.read("SELECT * FROM edges ORDER BY rowid")
            poses = _poses(np.array([row[3:10] for row in rows], float).reshape(-1, 7))
            return [
                (kind, Edge(a, b, pose, read_doubles(information, (6, 6)), kind != "odometry"))
                for (a, b, kind, *_, information), pose in zip(rows, poses, strict=True)
            ]

    def descriptions(self, model: str) -> dict[int, bytes]:
        return dict(self.read("SELECT keyframe, description FROM descriptions WHERE model = ?", model))

    def calibrations(self) -> dict[Camera, SelfCalibration]:
        with self.explained():
            rows = self.read("SELECT * FROM calibrations")
            return {Camera(*row[:6]): SelfCalibration.from_row(*row[6:]) for row in rows}

    def write(
        self,
        keyframes: Iterable[StoredKeyframe] = (),
        poses: Mapping[int, Pose] | None = None,
        edges: Sequence[tuple[EdgeKind, Edge]] = (),
        descriptions: Iterable[tuple[int, str, bytes]] = (),
        revised: Iterable[int] = (),
        calibrations: Mapping[Camera, SelfCalibration] | None = None,
    ) -> None:
        """All of it or, if that fails, none. The earlier neighbour edges to `revised` keyframes go."""
        with self.writing() as db:
            db.executemany("DELETE FROM edges WHERE kind = 'neighbour' AND b = ?", zip(revised))
            db.executemany(
                f"INSERT OR REPLACE INTO calibrations VALUES ({_marks(12)})",
                ((*_intrinsics(camera), *one.row()) for camera, one in (calibrations or {}).items()),
            )
            db.executemany(f"INSERT INTO keyframes VALUES ({_marks(13)})", keyframes)
            db.executemany(
                f"INSERT OR REPLACE INTO poses VALUES ({_marks(8)})",
                ((number, *_columns(pose)) for number, pose in (poses or {}).items()),
            )
            db.executemany(
                f"INSERT INTO edges VALUES ({_marks(11)})",
                (
                    (edge.a, edge.b, kind, *_columns(edge.a_T_b), edge.information.astype("<f8").tobytes())
                    for kind, edge in edges
                ),
            )
            db.executemany("INSERT OR REPLACE INTO descriptions VALUES (?, ?, ?)", descriptions)
        self._own_writes += 1

    def read(self, query: str, *values: object) -> list:
        with self.explained():
            return self._db.execute(query, values).fetchall()

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Every read inside sees one state of the file, whatever another process writes."""
        with self.explained(), self._db:
            self._db.execute("BEGIN")
            yield

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        with self.explained(), self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield self._db

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Turns a failure to read or write, or a value that makes no sense, into a message."""
        try:
            yield
        except (sqlite3.OperationalError, OSError) as error:
            raise InputError(f"map {self.path}: {one_line(error)}") from error
        except (sqlite3.Error, ValueError, TypeError, IndexError) as error:
            raise InputError(f"{self.path} is damaged, or is not a map: {one_line(error)}") from error

    def _create_or_check(self, create: bool) -> None:
        self.read("PRAGMA synchronous = EXTRA")  # robots are switched off at the battery
        tables = "SELECT count(*) FROM sqlite_master"
        if self.read(tables) == [(0,)]:
            if not create:
                raise InputError(f"{self.path} is empty: make a map with `epivot map`")
            with self.writing() as db:
                if self.read(tables) == [(0,)]:  # another process may have been quicker
                    for statement in _SCHEMA:
                        db.execute(statement)
        if self.read("PRAGMA application_id") != [(_APPLICATION_ID,)]:
            raise InputError(f"{self.path} is a database, but not a map")
        if (version := self.read("PRAGMA user_version")[0][0]) > FORMAT_VERSION:
            raise InputError(f"{self.path} has map format {version}, which needs a newer epivot")
        with self.explained():
            if (verdict := self.read("PRAGMA quick_check(1)")[0][0]) != "ok":
                raise ValueError(verdict)


def read_doubles(content: bytes, shape: int | tuple[int, ...]) -> Array:
    """A copy, since Numba would compile each loop again for a read-only array."""
    return np.frombuffer(content, "<f8").reshape(shape).copy()


def encode_jpeg(rgb: NDArray[np.uint8]) -> bytes:
    bgr = cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])[1].tobytes()


def decode_jpeg(content: bytes) -> NDArray[np.uint8]:
    return np.asarray(cv2.cvtColor(_decoded(content), cv2.COLOR_BGR2RGB), np.uint8)


def _decoded(content: bytes) -> NDArray:
    if (image := cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)) is None:
        raise ValueError("an image cannot be decoded")
    return image


def _reciprocal(image: NDArray[np.float32]) -> NDArray[np.float32]:
    """Metres to stored units, and back. Zero, for no reading, stays."""
    return np.divide(np.float32(_INVERSE_DEPTH_UNITS), image, np.zeros_like(image), where=image > 0)


def _checksum(png: bytes | None, jpeg: bytes | None) -> int:
    return zlib.crc32(jpeg or b"", zlib.crc32(png or b""))


def _intrinsics(camera: Camera) -> tuple[int, int, float, float, float, float]:
    return camera.width, camera.height, camera.fx, camera.fy, camera.cx, camera.cy


def _marks(count: int) -> str:
    return ", ".join("?" * count)


def _columns(pose: Pose) -> list[float]:
    return pose[:3, 3].tolist() + geometry.quaternion(pose).tolist()


def _poses(columns: Array) -> Array:
    if not (np.isfinite(columns).all() and np.allclose(np.linalg.norm(columns[:, 3:], axis=1), 1)):
        raise ValueError("a pose is not valid")
    poses = np.tile(np.eye(4), (len(columns), 1, 1))
    if len(columns):
        poses[:, :3, :3], poses[:, :3, 3] = Rotation.from_quat(columns[:, 3:]).as_matrix(), columns[:, :3]
    return poses
