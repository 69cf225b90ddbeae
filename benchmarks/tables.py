"""Tables that a benchmark prints, and with `--write` also puts into the manual.

A page holds a table under the line `<!-- table: NAME -->`. Each row is written as soon as it is measured, in
place of the row with the same key, so a run of some rows leaves the others. Only the columns that the page's
table has are written. To start a table afresh, delete all of it but that line.
"""

import argparse
import re
from collections.abc import Sequence
from pathlib import Path

DOCS = Path(__file__).resolve().parents[1] / "docs"


def parse(parser: argparse.ArgumentParser) -> argparse.Namespace:
    """Reads the command line, with `--write` added."""
    parser.add_argument("--write", action="store_true", help="also put the figures into the pages of docs/")
    options = parser.parse_args()
    Table.folder = DOCS if options.write else None
    return options


class Table:
    folder: Path | None = None  # of the pages to write

    def __init__(self, name: str, *columns: str, keys: int = 1) -> None:
        """The first `keys` columns say what a row is of. A table that no page holds is only printed."""
        self._columns, self._keys = columns, keys
        self._place = re.compile(rf"(?<=^<!-- table: {re.escape(name)} -->\n)(?:\|.*\n)*", re.MULTILINE)
        print(f"\n{_markdown([columns])}", end="")

    def row(self, *cells: object) -> None:
        """Floats get two decimals."""
        texts = [f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells]
        print(_line(texts), end="", flush=True)
        for page in self.folder.glob("*.md") if self.folder else ():
            text = page.read_text(encoding="utf-8")
            if found := self._place.search(text):
                table = self._with_row(found[0], dict(zip(self._columns, texts, strict=True)))
                page.write_text(text[: found.start()] + table + text[found.end() :], encoding="utf-8")

    def _with_row(self, table: str, new: dict[str, str]) -> str:
        lines = (table or _markdown([self._columns])).splitlines()
        columns, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
        if columns[: self._keys] != list(self._columns[: self._keys]):
            raise SystemExit(f"The manual's table starts with other columns: {lines[0]}")
        key = list(new.values())[: self._keys]
        if (row := next((each for each in rows if each[: self._keys] == key), None)) is None:
            rows.append(row := [""] * len(columns))
        row[:] = [new.get(column, old) for column, old in zip(columns, row, strict=True)]
        return _markdown([columns, *rows])


def _markdown(rows: Sequence[Sequence[str]]) -> str:
    return _line(rows[0]) + "|---" * len(rows[0]) + "|\n" + "".join(map(_line, rows[1:]))


def _line(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |\n"
