"""The text tables of a TUM folder: a time stamp in seconds, then fields."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from epivot.errors import InputError

MAX_TABLE_BYTES = 1 << 30
_SEPARATOR = re.compile(r"[\s,;]+")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,2})?")
_DECIMAL_COMMA = re.compile(r"(?<![^\t;])([+-]?\d+),(\d+(?:[eE][+-]?\d+)?)(?![^\t;])")
_NO_TITLE = re.compile(r"^\d|\.(png|jpe?g|tiff?|p[gp]m|bmp|webp)$|([\s,;]+[+-]?[\d.]+){6}$", re.IGNORECASE)


class Row(NamedTuple):
    place: str  # the file and line, for messages
    stamp_ns: int
    rest: str

    @property
    def fields(self) -> list[str]:
        return _SEPARATOR.split(self.rest)


@dataclass(frozen=True)
class Table:
    rows: list[Row]  # in time order
    remarks: str  # the comments and titles


def read_table(path: Path, columns: Sequence[str] = ("filename",)) -> Table:
    """Fields are parted by spaces, tabs, commas or semicolons. Words above the first row are a title.

    A title that names `timestamp` and the `columns` gives their places; otherwise they come in that order.
    """
    wanted = ["timestamp", *columns]
    rows: list[Row] = []
    remarks: list[str] = []
    heading = wanted
    for number, line in enumerate(_read_text(path).splitlines(), 1):
        content, *comment = re.split(r"(?:^|\s)#", line.replace('"', "").strip(), maxsplit=1)
        content = _DECIMAL_COMMA.sub(r"\1.\2", content).strip(" \t,;")
        stamp, *rest = _SEPARATOR.split(_rearranged(content, heading, wanted), maxsplit=1)
        place = f"{path}, line {number}"
        if _NUMBER.fullmatch(stamp) and rest:
            if abs(Decimal(stamp)) > 9e9:
                raise InputError(f"{place}: time stamps must be in seconds, and {stamp} is too large")
            rows.append(Row(place, round(Decimal(stamp).scaleb(9)), rest[0]))
        elif stamp and (rows or _NO_TITLE.search(content)):
            raise InputError(f"{place}: expected a time in seconds and its values, found {line[:60]!r}")
        else:
            comment = [content, *comment]
        for remark in filter(None, comment):
            remarks.append(remark)
            if set(wanted) <= set(names := _fields(remark.lower())):
                heading = names
    return Table(sorted(rows, key=lambda row: row.stamp_ns), "\n".join(remarks))


def format_stamp(stamp_ns: int) -> str:
    """Seconds, exactly: six decimals as in TUM's files, or nine where they are needed."""
    return f"{Decimal(int(stamp_ns)).scaleb(-9):.{9 if stamp_ns % 1000 else 6}f}"


def _fields(line: str) -> list[str]:
    return re.split(r"\s*[,;\t]\s*" if re.search("[,;\t]", line) else r"\s+", line.strip(" \t,;"))


def _rearranged(content: str, heading: list[str], wanted: list[str]) -> str:
    if heading != wanted and len(fields := _fields(content)) == len(heading):
        chosen = [fields[heading.index(name)] for name in wanted]
        if _NUMBER.fullmatch(chosen[0]):
            return " ".join(chosen)
    return content


def _read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_TABLE_BYTES:
            raise InputError(f"{path} is larger than the limit of {MAX_TABLE_BYTES >> 30} GiB")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text: save it as UTF-8") from error
