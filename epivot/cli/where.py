"""`epivot where`: where and when a map's objects were last seen."""

import argparse
import json
import unicodedata
from pathlib import Path

from epivot.errors import InputError


def register(commands: argparse._SubParsersAction) -> None:
    summary = "say where and when objects were last seen"
    parser = commands.add_parser("where", help=summary, description=summary.capitalize() + ".")
    parser.add_argument("map", type=Path, metavar="MAP", help="from `epivot map --gallery` or the nodes")
    parser.add_argument("name", nargs="?", metavar="NAME", help="default: every object")
    parser.add_argument("--json", action="store_true", help="print one JSON object for each")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    from epivot.mapping.map_file import MapFile
    from epivot.mapping.objects import ObjectPlaces, seen_at

    with MapFile(options.map) as file:
        objects = sorted(ObjectPlaces(file).objects(), key=lambda one: (one.name, -one.stamp_ns))
    if options.name is not None:
        names, name = (
            dict.fromkeys(one.name for one in objects),
            unicodedata.normalize("NFC", options.name).strip(),
        )
        if not (objects := [one for one in objects if one.name == name]):
            raise InputError(
                f"{name!r} has not been seen in {options.map}; seen: {', '.join(names) or 'nothing'}"
            )
    if not (objects or options.json):
        print(f"No object has been seen in {options.map}")
    for one in objects:
        x, y, z = (round(value, 3) for value in one.position_m.tolist())
        if options.json:
            fields = {"object": one.name, "position": [x, y, z], "stamp": one.stamp_ns / 1e9}
            print(
                json.dumps(
                    {**fields, "size": round(one.size_m, 3), "score": round(one.score, 3), "id": one.id}
                )
            )
        else:
            print(f"{one.name}: x {x:.2f}, y {y:.2f}, z {z:.2f} m, last seen {seen_at(one)}")
