"""How the benchmarks write their figures into the manual."""

import argparse
import re

import pytest

from benchmarks import tables
from benchmarks.tables import DOCS, Table

PAGE = """Before.

<!-- table: speed -->
| Case | ms | Peer |
|---|---|---|
| small | 1.00 | 3 |
| large | 9.00 | 4 |

Between.

<!-- table: size -->

After.
"""


@pytest.fixture
def page(tmp_path, monkeypatch):
    monkeypatch.setattr(Table, "folder", tmp_path)
    (tmp_path / "page.md").write_text(PAGE)
    return tmp_path / "page.md"


def test_a_run_replaces_only_the_cells_that_it_measured(page, capsys):
    table = Table("speed", "Case", "ms", "Not in the page")
    table.row("large", 8.126, 1)
    table.row("new", 2.0, 1)
    assert page.read_text() == PAGE.replace("| 9.00 | 4 |\n", "| 8.13 | 4 |\n| new | 2.00 |  |\n")
    assert "| large | 8.13 | 1 |" in capsys.readouterr().out


def test_an_empty_place_gets_the_whole_table(page):
    table = Table("size", "Case", "Job", "MB", keys=2)
    for job, size in ("one", 1), ("two", 2), ("one", 3):
        table.row("small", job, size)
    rows = "| Case | Job | MB |\n|---|---|---|\n| small | one | 3 |\n| small | two | 2 |\n"
    assert page.read_text() == PAGE.replace("size -->\n", f"size -->\n{rows}")


def test_a_table_of_something_else_is_left_alone(page):
    with pytest.raises(SystemExit, match="other columns"):
        Table("speed", "Scene", "ms").row("small", 2.0)
    assert page.read_text() == PAGE


@pytest.mark.parametrize(("arguments", "folder"), [([], None), (["--write"], DOCS)])
def test_only_write_touches_the_manual(page, monkeypatch, arguments, folder):
    monkeypatch.setattr("sys.argv", ["benchmark", *arguments])
    tables.parse(argparse.ArgumentParser())
    assert Table.folder == folder


def test_each_marked_table_of_the_manual_has_a_benchmark_that_writes_it():
    manual = "".join(page.read_text(encoding="utf-8") for page in DOCS.glob("*.md"))
    scripts = "".join(file.read_text(encoding="utf-8") for file in DOCS.parent.glob("benchmarks/*.py"))
    marked = re.findall(r"^<!-- table: (.*) -->$", manual, re.MULTILINE)
    assert len(marked) == len(set(marked)) > 0
    assert set(marked) <= set(re.findall(r'Table\(\s*"([^"]+)"', scripts))
