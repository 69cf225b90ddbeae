"""Settings and calibration files as plain values, within limits of size and nesting."""

import re
from pathlib import Path
from typing import Any

import yaml

from epivot.errors import InputError, one_line

MAX_BYTES = 1 << 20
MAX_DEPTH = 32
MAX_VALUES = 10_000


def read_yaml(path: Path) -> dict[str, Any]:
    return _parse_yaml(path, _read(path), first_only=False)


def read_calibration_fields(path: Path) -> dict[str, Any]:
    """From OpenCV's dialect of YAML or its XML, or from the first document of plain YAML or JSON."""
    content = _read(path)
    # OpenCV wants its header on the first line, where people put a comment.
    text = re.sub(rb"\A(\s*#[^\r\n]*)*\s*", b"", content.removeprefix(b"\xef\xbb\xbf"))
    # EuRoC's are plain YAML under OpenCV's header, with free text that OpenCV may refuse.
    if b"sensor_type:" in text and b"!!opencv-matrix" not in text:
        return _parse_yaml(path, content.replace(b"%YAML:", b"#", 1), first_only=True)
    if text.startswith((b"%YAML:", b"<?xml")) or b"!!opencv-matrix" in text:
        return _parse_opencv(path, b"\n".join(text.splitlines()).decode(errors="replace"))
    return _parse_yaml(path, content, first_only=True)


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    if len(content) > MAX_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_BYTES >> 20} MiB")
    return content.expandtabs(2)  # editors indent with tabs; YAML cannot


class _Loader(yaml.SafeLoader):
    def __init__(self, content: bytes) -> None:
        super().__init__(content)
        self._depth = self._values = 0
        self._sizes: dict[int, int] = {}  # of each node, since an alias repeats all of one

    def compose_node(self, parent: Any, index: Any) -> Any:
        before, is_alias = self._values, self.check_event(yaml.AliasEvent)
        self._depth += 1
        _check_limits(self._depth, self._values)
        node = super().compose_node(parent, index)
        self._depth -= 1
        self._values += self._sizes.get(id(node), MAX_VALUES) if is_alias else 1
        self._sizes.setdefault(id(node), self._values - before)
        _check_limits(self._depth, self._values)
        return node

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        """PyYAML would keep the last of two values without a word."""
        seen: dict[str, str] = {}
        for key, value in node.value:
            if isinstance(key, yaml.ScalarNode) and seen.setdefault(key.value, repr(value)) != repr(value):
                raise InputError(f"line {key.start_mark.line + 1} gives `{key.value}` a second value")
        return super().construct_mapping(node, deep)


def _parse_yaml(path: Path, content: bytes, first_only: bool) -> dict[str, Any]:
    try:
        documents = (one for one in yaml.load_all(content, _Loader) if one is not None)
        fields: Any = next(documents, {})
        if not first_only and next(documents, None) is not None:
            raise InputError("it holds more than one YAML document")
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{path} is not valid YAML: {one_line(error):.300}") from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    if not isinstance(fields, dict):
        raise InputError(f"{path} must hold `name: value` lines")
    return fields


def _parse_opencv(path: Path, text: str) -> dict[str, Any]:
    import cv2

    def plain(node: Any, depth: int) -> Any:
        _check_limits(depth, 0)
        if node.isMap():
            return {key: plain(node.getNode(key), depth + 1) for key in node.keys()}  # noqa: SIM118
        if node.isSeq():
            return [plain(node.at(index), depth + 1) for index in range(node.size())]
        return node.string() if node.isString() else None if node.isNone() else node.real()

    try:
        # Its parser recurses without a limit, and only these marks can open a level.
        _check_limits(1, len(re.findall(r"[\[{<:,]|- ", text)))
        header = "" if text.startswith(("%YAML", "<?xml")) else "%YAML:1.0\n"
        storage = cv2.FileStorage(header + text + "\n", cv2.FILE_STORAGE_READ | cv2.FILE_STORAGE_MEMORY)
        fields = plain(storage.root(), 1)
    except (cv2.error, SystemError) as error:
        cause = one_line(error.__cause__ or error)[-200:]
        raise InputError(f"{path} is not a file that OpenCV can read: {cause}") from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    return fields if isinstance(fields, dict) else {}


def _check_limits(depth: int, values: int) -> None:
    if depth > MAX_DEPTH:
        raise InputError(f"it nests deeper than the limit of {MAX_DEPTH} levels")
    if values > MAX_VALUES:
        raise InputError(f"it holds more than the limit of {MAX_VALUES} values")
