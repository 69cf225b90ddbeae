"""What is slow to make on the robot is made once: quantised graphs and TensorRT engines."""

import hashlib
import logging
import uuid
from dataclasses import dataclass
from pathlib import Path

import platformdirs

_log = logging.getLogger(__name__)
_VERSION = 1  # raise it when `precision.py` starts to write different graphs
_DIGEST_BYTES = 32


def cache_folder() -> Path:
    return platformdirs.user_cache_path("epivot") / "engines"


@dataclass(frozen=True)
class CacheEntry:
    """A file that begins with a digest of its key and content: TensorRT can crash on a damaged engine."""

    label: str  # begins the file's name
    key: tuple[str, ...]  # everything that the content depends on

    @property
    def path(self) -> Path:
        return cache_folder() / f"{self.label}-{self._digest(b'').hex()[:16]}.bin"

    def read(self) -> bytes | None:
        try:
            with self.path.open("rb") as file:
                digest, content = file.read(_DIGEST_BYTES), file.read()
        except OSError:
            return None
        if digest != self._digest(content):
            _log.warning("%s is damaged or was made for something else; making it again", self.path)
            return None
        return content

    def write(self, content: bytes) -> None:
        try:
            write_atomically(self.path, self._digest(content) + content)
        except OSError as error:  # a read-only or full disk costs time at the next start, nothing more
            _log.warning("cannot keep %s for the next start: %s", self.path, error.strerror)

    def _digest(self, content: bytes) -> bytes:
        digest = hashlib.sha256(repr((_VERSION, self.key)).encode())
        digest.update(content)
        return digest.digest()


def write_atomically(path: Path, content: bytes) -> None:
    """Other processes see the old file or the whole new one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
