"""Rewrites the parameter tables of nodes.md from the settings: `python docs/write_nodes.py`."""

import json
import pkgutil
import re
from pathlib import Path

from epivot.settings import describe
from epivot_ros.parameters import limits, plain
from epivot_ros.settings import NodeSettings

PAGE = Path(__file__).with_name("nodes.md")
_TABLE = re.compile(r"(<!-- parameters: (\S+) -->\n)(?:\|.*\n)*")


def table(name: str) -> str:
    group = pkgutil.resolve_name(name)
    inherits = group is not NodeSettings and issubclass(group, NodeSettings)
    shared = NodeSettings.__struct_fields__ if inherits else ()
    rows = [("Parameter", "Default", "Values", "Meaning"), ("---",) * 4]
    rows += [
        (f"`{one.name}`", f"`{json.dumps(plain(one.value))}`", limits(one), one.description.rstrip(".") + ".")
        for one in describe(group())
        if one.name not in shared
    ]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def current() -> str:
    return _TABLE.sub(lambda found: found[1] + table(found[2]), PAGE.read_text(encoding="utf-8"))


if __name__ == "__main__":
    PAGE.write_text(current(), encoding="utf-8")
