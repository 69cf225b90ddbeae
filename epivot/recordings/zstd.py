"""Zstandard in ROS 2: whole bag files, and image_transport's images, whose layout precedes their bytes."""

import struct
import sys
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from epivot.errors import InputError
from epivot.recordings.pixels import MAX_IMAGE_BYTES, check_size

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAGIC = b"\x28\xb5\x2f\xfd"
_LAYOUT = struct.Struct("<IIBII")


class RawImage(NamedTuple):
    """The fields of a `sensor_msgs/Image`."""

    height: int
    width: int
    is_bigendian: int
    step: int
    encoding: str
    data: bytes | memoryview


def peek(message: Any) -> RawImage:
    """With its data still packed. A message that is too short has no encoding."""
    data = memoryview(message.data)
    if len(data) < _LAYOUT.size:
        return RawImage(0, 0, 0, 0, "", b"")
    height, width, is_bigendian, step, length = _LAYOUT.unpack_from(data)
    name = bytes(data[_LAYOUT.size : _LAYOUT.size + min(length, 32)]).decode(errors="replace")
    return RawImage(height, width, is_bigendian, step, name, data[_LAYOUT.size + length :])


def unpack(message: Any) -> RawImage:
    image = peek(message)
    check_size(image.width, image.height)
    # The plug-in's first releases, Jazzy's among them, pack with gzip despite its name.
    packed = bytes(image.data)
    unpacker = (
        zstd.ZstdDecompressor() if packed.startswith(MAGIC) else zlib.decompressobj(zlib.MAX_WBITS | 32)
    )
    try:
        most = min(2 * image.height * (image.step or 8 * image.width), MAX_IMAGE_BYTES)
        return image._replace(data=unpacker.decompress(packed, most))
    except (zstd.ZstdError, zlib.error) as error:
        raise InputError("the zstd image is damaged") from error


def unpack_file(packed: Path, target: Path) -> Path:
    """A file that is cut off gives what it holds."""
    with target.open("wb") as file, suppress(EOFError, zstd.ZstdError), zstd.open(packed) as source:
        while block := source.read1(1 << 20):
            file.write(block)
    return target
