"""Reads bag files front to back, without their index, which a recorder that was killed never wrote."""

import io
import sqlite3
import struct
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from rosbags.rosbag1.reader import Header, RecordType, decompressors
from rosbags.rosbag2.storage_mcap import DECOMPRESSORS
from rosbags.typesys.msg import normalize_msgtype

_MAX_RECORD_BYTES = 1 << 30
_MCAP_SCHEMA, _MCAP_CHANNEL, _MCAP_MESSAGE, _MCAP_CHUNK = 3, 4, 5, 6


class Record(NamedTuple):
    topic: str
    type: str
    received_ns: int
    data: bytes


def salvage(path: Path) -> Iterator[Record]:
    """Every whole message, in the file's order. A damaged chunk costs only itself."""
    # Damage shows up as nearly any exception of the parsers and codecs; all mean "no more from here".
    with suppress(Exception):
        if path.suffix == ".db3":
            yield from _sqlite(path)
            return
        with path.open("rb") as file:
            magic = file.readline(16)
            if magic == b"#ROSBAG V2.0\n":
                yield from _ros1(file, {})
            elif magic == b"\x89MCAP0\r\n":
                yield from _mcap(file, {}, {})


def _ros1(file: BinaryIO, connections: dict[int, tuple[str, str]]) -> Iterator[Record]:
    while True:
        header = Header.read(io.BytesIO(_with_length(_sized(file, "<I"))))
        kind = header.get_uint8("op")
        # An open chunk has length 0 and is followed by its records, which this loop then reads.
        body = _sized(file, "<I", whole=kind != RecordType.CHUNK)
        if kind == RecordType.CHUNK:
            with suppress(Exception):
                yield from _ros1(
                    io.BytesIO(decompressors[header.get_string("compression")](body)), connections
                )
        elif kind == RecordType.CONNECTION:
            name = Header.read(io.BytesIO(_with_length(body))).get_string("type")
            connections[header.get_uint32("conn")] = (header.get_string("topic"), normalize_msgtype(name))
        elif kind == RecordType.MSGDATA and (connection := connections.get(header.get_uint32("conn"))):
            yield Record(*connection, header.get_time("time"), body)


def _mcap(file: BinaryIO, schemas: dict[int, str], channels: dict[int, tuple[str, str]]) -> Iterator[Record]:
    while True:
        (kind,) = _unpack(file, "B")
        body = io.BytesIO(_sized(file, "<Q", whole=kind != _MCAP_CHUNK))
        if kind == _MCAP_CHUNK:
            with suppress(Exception):
                _, _, size, _ = _unpack(body, "<QQQI")
                decompress = DECOMPRESSORS[_sized(body, "<I").decode()]
                yield from _mcap(
                    io.BytesIO(decompress(_sized(body, "<Q", whole=False), size)), schemas, channels
                )
        elif kind == _MCAP_SCHEMA:
            (schema,) = _unpack(body, "<H")
            schemas[schema] = _sized(body, "<I").decode()
        elif kind == _MCAP_CHANNEL:
            channel, schema = _unpack(body, "<HH")
            channels[channel] = (_sized(body, "<I").decode(), schemas.get(schema, ""))
        elif kind == _MCAP_MESSAGE:
            channel, _, received_ns, _ = _unpack(body, "<HIQQ")
            if channel in channels:
                yield Record(*channels[channel], received_ns, body.read())


def _sqlite(path: Path) -> Iterator[Record]:
    with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as database:
        database.execute("PRAGMA writable_schema = ON")  # or SQLite refuses a file shorter than it says
        topics = {row[0]: row[1:] for row in database.execute("SELECT id, name, type FROM topics")}
        query, last = (
            "SELECT id, topic_id, timestamp, data FROM messages WHERE id > ? ORDER BY id LIMIT 1",
            -1,
        )
        while row := database.execute(query, (last,)).fetchone():
            last, topic, received_ns, data = row
            name, kind = topics[topic]
            yield Record(name, kind, received_ns, data)


def _unpack(file: BinaryIO, layout: str) -> tuple[int, ...]:
    return struct.unpack(layout, file.read(struct.calcsize(layout)))


def _sized(file: BinaryIO, length_layout: str, whole: bool = True) -> bytes:
    (size,) = _unpack(file, length_layout)
    data = file.read(size) if size <= _MAX_RECORD_BYTES else b""
    if whole and len(data) < size:
        raise EOFError
    return data


def _with_length(data: bytes) -> bytes:
    return struct.pack("<I", len(data)) + data
