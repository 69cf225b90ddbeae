"""A CSV index of photographs, as a script or a spreadsheet saves it."""

import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path

from epivot.errors import InputError
from epivot.tables import read_text

COLUMNS = ("path", "instance", "split")
_TITLE_LINES = 20


def read_index(path: Path) -> Iterator[tuple[str, dict[str, str]]]:
    """Each row's place, and its cells by their columns' names in lower case."""
    lines = io.StringIO(read_text(path), newline="").readlines()
    start, delimiter, names = _find_header(path, lines)
    rows = csv.reader(lines[start + 1 :], delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for row in rows:
            place, cells = f"{path}, line {start + 1 + rows.line_num}", [cell.strip() for cell in row]
            if not any(cells) or re.match("#( |$)", cells[0]) or [cell.lower() for cell in cells] == names:
                continue
            if any(cells[len(names) :]):
                raise InputError(f"{place}: more cells than columns; quote a cell that holds {delimiter!r}")
            named = dict(zip(names, cells, strict=False))
            if empty := [name for name in COLUMNS if not named.get(name)]:
                raise InputError(f"{place}: `{empty[0]}` is empty")
            yield place, named
    except csv.Error as error:
        raise InputError(f"{path}, line {start + 1 + rows.line_num}: {error}") from error


def _find_header(path: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    """The line that names the columns also shows what parts them."""
    for number, line in enumerate(lines[:_TITLE_LINES]):
        for delimiter in ",;\t|":
            names = [name.strip().strip('"').strip().lower() for name in line.split(delimiter)]
            if not set(COLUMNS) <= set(names):
                continue
            if twice := [name for name in names if name and names.count(name) > 1]:
                raise InputError(f"{path} has two columns named `{twice[0]}`")
            return number, delimiter, names
    raise InputError(f"{path} needs a header row with the columns {', '.join(COLUMNS)}")
