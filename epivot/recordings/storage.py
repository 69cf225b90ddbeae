"""The messages of a ROS 1 bag, or of a ROS 2 bag in SQLite or MCAP, whether it is whole or damaged."""

import logging
import re
import shutil
import tempfile
import weakref
from collections import Counter
from collections.abc import Collection, Iterator
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple

from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from epivot.errors import InputError, one_line
from epivot.recordings.salvage import Record, salvage
from epivot.recordings.zstd import MAGIC, unpack_file, zstd

log = logging.getLogger(__name__)

TF_TYPES = ("tf2_msgs/msg/TFMessage", "tf/msg/tfMessage")
_ROS1_SUFFIXES, _ROS2_SUFFIXES = (".bag", ".active"), (".db3", ".mcap")


class Topic(NamedTuple):
    type: str
    messages: int


def bag_files(path: Path) -> list[Path]:
    """The files that hold the messages, in the order of recording; none if `path` is not a bag."""
    if not path.is_dir():
        return [path] if path.suffix in _ROS1_SUFFIXES or _is_ros2_file(path) else []
    files = list(filter(_is_ros2_file, path.iterdir()))
    files = [file for file in files if not (file.suffix == ".zstd" and file.with_suffix("") in files)]
    return sorted(files, key=lambda file: [int(number) for number in re.findall(r"\d+", file.name)])


def _is_ros2_file(path: Path) -> bool:
    return Path(path.name.removesuffix(".zstd")).suffix in _ROS2_SUFFIXES and not path.name.startswith(".")


class Storage:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.damage: str | None = None
        self._ros1 = self.path.is_file() and self.path.suffix in _ROS1_SUFFIXES
        try:
            # Opened once, since that unpacks a bag that was compressed as a whole.
            self._reader = rosbag1.Reader(path) if self._ros1 else rosbag2.Reader(path)
            self._reader.open()
            weakref.finalize(self, self._reader.close)
            found = {name: Topic(t.msgtype or "", t.msgcount) for name, t in self._reader.topics.items()}
        except PermissionError:
            raise
        except Exception as error:  # rosbags passes on whatever its parsers and codecs raise
            self._note_damage(error)
            counts = Counter((record.topic, record.type) for record in self._salvage())
            found = {name: Topic(kind, count) for (name, kind), count in counts.items()}
            if not found:
                raise InputError(f"{path} is not a readable bag: {self.damage}") from error
            log.warning("%s is incomplete or damaged; %d messages can be read", path, sum(counts.values()))
        self.topics = {name: topic for name, topic in found.items() if topic.messages}

    def named(self, *types: str) -> list[str]:
        return sorted(name for name, topic in self.topics.items() if topic.type in types)

    def records(self, topics: Collection[str]) -> Iterator[Record]:
        """In the order in which they were received. Read one pass at a time."""
        given: Counter[str] = Counter()
        if topics and self.damage is None:
            try:
                wanted = [connection for connection in self._reader.connections if connection.topic in topics]
                for connection, received_ns, data in self._reader.messages(wanted):
                    given[connection.topic] += 1
                    yield Record(connection.topic, connection.msgtype, received_ns, data)
                return
            except Exception as error:
                self._note_damage(error)
                log.warning("%s is damaged (%s); reading on without its index", self.path, self.damage)
        for record in self._salvage() if topics else ():
            given[record.topic] -= 1
            if record.topic in topics and given[record.topic] < 0:
                yield record

    def decode(self, record: Record) -> Any:
        types = _types(self._ros1)
        try:
            # Only metadata.yaml says that each message was compressed, and it may be gone.
            data = (
                zstd.decompress(record.data) if not self._ros1 and record.data[:4] == MAGIC else record.data
            )
            return (types.deserialize_ros1 if self._ros1 else types.deserialize_cdr)(data, record.type)
        except Exception as error:
            raise InputError(f"a message on {record.topic} is damaged") from error

    def messages(self, topics: Collection[str]) -> Iterator[Any]:
        """Those that can be decoded."""
        return (message for _, message in self.timed_messages(topics))

    def timed_messages(self, topics: Collection[str]) -> Iterator[tuple[int, Any]]:
        """Each with its time of recording."""
        for record in self.records(topics):
            try:
                yield record.received_ns, self.decode(record)
            except InputError:
                continue

    def _salvage(self) -> Iterator[Record]:
        for file in self._files:
            yield from salvage(file)

    @cached_property
    def _files(self) -> list[Path]:
        """Those that were compressed as a whole are unpacked once, as far as they go."""
        files = bag_files(self.path)
        if any(file.suffix == ".zstd" for file in files):
            folder = Path(tempfile.mkdtemp(prefix="epivot-"))
            weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
            files = [
                unpack_file(file, folder / file.stem) if file.suffix == ".zstd" else file for file in files
            ]
        return files

    def _note_damage(self, error: Exception) -> None:
        self.damage = one_line(error)[:200].rstrip(".") or type(error).__name__


@cache
def _types(ros1: bool) -> Typestore:
    """The standard definitions: those that are read here are the same in every release of ROS 1, and of 2."""
    types = get_typestore(Stores.ROS1_NOETIC if ros1 else Stores.ROS2_HUMBLE)
    for name in TF_TYPES if ros1 else ():
        types.register(get_types_from_msg("geometry_msgs/TransformStamped[] transforms", name))
    return types
