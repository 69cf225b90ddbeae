"""The messages of a ROS 1 bag, or of a ROS 2 bag in SQLite or MCAP, whether it is whole or damaged."""

import logging
import re
import weakref
from collections import Counter
from collections.abc import Collection, Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from epivot.errors import InputError, one_line
from epivot.recordings.salvage import Record, salvage

log = logging.getLogger(__name__)

TF_TYPES = ("tf2_msgs/msg/TFMessage", "tf/msg/tfMessage")
_ROS1_SUFFIXES, _ROS2_SUFFIXES = (".bag", ".active"), (".db3", ".mcap")


class Topic(NamedTuple):
    type: str
    messages: int


def bag_files(path: Path) -> list[Path]:
    """The files that hold the messages, in the order of recording; none if `path` is not a bag."""
    if not path.is_dir():
        return [path] if path.suffix in _ROS1_SUFFIXES + _ROS2_SUFFIXES else []
    files = [
        file for file in path.iterdir() if Path(file.name.removesuffix(".zstd")).suffix in _ROS2_SUFFIXES
    ]
    return sorted(files, key=lambda file: [int(number) for number in re.findall(r"\d+", file.name)])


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
            log.warning("%s is cut off or damaged; %d messages can be read", path, sum(counts.values()))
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
            return (types.deserialize_ros1 if self._ros1 else types.deserialize_cdr)(record.data, record.type)
        except Exception as error:
            raise InputError(f"a message on {record.topic} is damaged") from error

    def messages(self, topics: Collection[str]) -> Iterator[Any]:
        """Those that can be decoded."""
        for record in self.records(topics):
            try:
                yield self.decode(record)
            except InputError:
                continue

    def _salvage(self) -> Iterator[Record]:
        for file in bag_files(self.path):
            yield from salvage(file)

    def _note_damage(self, error: Exception) -> None:
        self.damage = one_line(error)[:200].rstrip(".") or type(error).__name__


@cache
def _types(ros1: bool) -> Typestore:
    """The standard definitions: those that are read here are the same in every release of ROS 1, and of 2."""
    types = get_typestore(Stores.ROS1_NOETIC if ros1 else Stores.ROS2_HUMBLE)
    for name in TF_TYPES if ros1 else ():
        types.register(get_types_from_msg("geometry_msgs/TransformStamped[] transforms", name))
    return types
