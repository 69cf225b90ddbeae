"""The text tables of a recording: a time stamp, then fields."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import NamedTuple

from epivot.errors import InputError

MAX_TABLE_BYTES = 1 << 30
TIME_UNITS = {"s": 9, "ms": 6, "us": 3, "ns": 0}  # powers of ten to nanoseconds
_LARGEST_STAMP_NS = 9 * 10**18
_SHORTEST_PERIOD_NS, _LONGEST_PERIOD_NS = 200_000, 4_000_000_000  # of a camera
_SEPARATOR = re.compile(r"[\s,;]+")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,2})?")
_DECIMAL_COMMA = re.compile(r"(?<![^\t;])([+-]?\d+),(\d+(?:[eE][+-]?\d+)?)(?![^\t;])")
_NO_TITLE = re.compile(r"^\d|\.(png|jpe?g|tiff?|p[gp]m|bmp|webp)$|([\s,;]+[+-]?[\d.]+){6}$", re.IGNORECASE)
# A spreadsheet's error would pass for a comment, and the first group of its thousands for a whole stamp.
_SPOILT_STAMP = re.compile(
    r'"?(#(N/A|[A-Z/0]+[!?])|\d{1,3}(([,\s]\d{3}){3}[.,]\d+|([^\S\t]\d{3}){3,})"?[,;\t])'
)
_NOT_IN_A_NAME = re.compile(r"#| ?\[[^\]]*\]")  # a comment's mark, and a unit
_STATED_UNIT = re.compile(r"\b(time(?:stamp)?)(?: ?[\[(]|_)([mun]?s)\b[\])]?")


class Row(NamedTuple):
    place: str  # the file and line, for messages
    stamp_ns: int
    rest: str
    lap: int = 0  # how often the clock has jumped back before it

    @property
    def fields(self) -> list[str]:
        return _SEPARATOR.split(self.rest)


@dataclass(frozen=True)
class Table:
    rows: list[Row]  # in the order of recording
    remarks: str  # the comments and titles
    unit: str  # of the file's stamps


def read_table(path: Path, columns: Sequence[str] = ("filename",), unit: str = "s") -> Table:
    """Fields are parted by spaces, tabs, commas or semicolons. Words above the first row are a title.

    A title that names `timestamp` and the `columns` gives their places; otherwise they come in that order.
    One that says `timestamp [ns]` replaces the `unit`.
    """
    wanted = ["timestamp", *columns]
    rows: list[Row] = []
    remarks: list[str] = []
    heading = wanted
    for number, line in enumerate(read_text(path).splitlines(), 1):
        content, *comment = re.split(r"(?:^|\s)#", line.replace('"', "").strip(), maxsplit=1)
        content = _DECIMAL_COMMA.sub(r"\1.\2", content).strip(" \t,;")
        stamp, *rest = _SEPARATOR.split(_rearranged(content, heading, wanted), maxsplit=1)
        place = f"{path}, line {number}"
        if _SPOILT_STAMP.match(line):
            raise InputError(f"{place}: expected a time as a plain number, found {line[:60]!r}")
        if _NUMBER.fullmatch(stamp) and rest:
            rows.append(Row(place, parse_stamp(stamp, unit, place), rest[0]))
        elif stamp and (rows or _NO_TITLE.search(content)):
            raise InputError(f"{place}: expected a time and its values, found {line[:60]!r}")
        else:
            comment = [content, *comment]
        for remark in filter(None, comment):
            remarks.append(remark)
            if not rows and (stated := _STATED_UNIT.search(remark.lower())):
                unit = stated[2]
            names = _fields(_NOT_IN_A_NAME.sub("", _STATED_UNIT.sub(r"\1", remark.lower())))
            if set(wanted) <= set(names):
                heading = names
    return Table(in_order(rows), "\n".join(remarks), unit)


def parse_stamp(text: str, unit: str, place: str) -> int:
    if not _NUMBER.fullmatch(text):
        raise InputError(f"{place}: expected a time, found {text[:60]!r}")
    stamp_ns = Decimal(text).scaleb(TIME_UNITS[unit])
    if abs(stamp_ns) > _LARGEST_STAMP_NS:
        raise InputError(
            f"{place}: time stamps must be in seconds, and {text:.30} is too large: pass --time-unit, or "
            "give the file a title such as `# timestamp [ns]`"
        )
    return round(stamp_ns)


def odd_period_s(stamps_ns: Sequence[int]) -> float | None:
    """The usual step between these stamps, if it is no camera's. They are then in another unit."""
    steps_ns = [later - earlier for earlier, later in pairwise(stamps_ns) if later > earlier]
    if len(steps_ns) < 2 or _SHORTEST_PERIOD_NS <= median(steps_ns) <= _LONGEST_PERIOD_NS:
        return None
    return median(steps_ns) / 1e9


def in_order(rows: Sequence[Row]) -> list[Row]:
    """Sorted by stamp, unless the file's order shows that the clock was set back while it was recorded."""
    ordered = sorted(rows, key=lambda row: row.stamp_ns)
    distinct = list({(row.stamp_ns, row.rest): row for row in reversed(rows)}.values())[::-1]
    steps_ns = [later.stamp_ns - earlier.stamp_ns for earlier, later in pairwise(distinct)]
    if not 0 < 6 * sum(step < 0 for step in steps_ns) <= len(steps_ns):
        return ordered
    # Rows that were only moved fit into gaps. Those of a clock that was set back crowd between others.
    stamps_ns = sorted(row.stamp_ns for row in distinct)
    period_ns = median(steps_ns)
    if (
        sum(third - first < 1.2 * period_ns for first, third in zip(stamps_ns, stamps_ns[2:], strict=False))
        < 4
    ):
        return ordered
    laps = [0]
    for step_ns in steps_ns:
        laps.append(laps[-1] + (step_ns < 0))
    return [row._replace(lap=lap) for row, lap in zip(distinct, laps, strict=True)]


def format_stamp(stamp_ns: int) -> str:
    """Seconds, exactly: six decimals as in TUM's files, or nine where they are needed."""
    return f"{Decimal(int(stamp_ns)).scaleb(-9):.{9 if stamp_ns % 1000 else 6}f}"


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_TABLE_BYTES:
            raise InputError(f"{path} is larger than the limit of {MAX_TABLE_BYTES >> 30} GiB")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text: save it as UTF-8") from error


def _fields(line: str) -> list[str]:
    return re.split(r"\s*[,;\t]\s*" if re.search("[,;\t]", line) else r"\s+", line.strip(" \t,;"))


def _rearranged(content: str, heading: list[str], wanted: list[str]) -> str:
    if heading != wanted and len(fields := _fields(content)) == len(heading):
        chosen = [fields[heading.index(name)] for name in wanted]
        if _NUMBER.fullmatch(chosen[0]):
            return " ".join(chosen)
    return content
