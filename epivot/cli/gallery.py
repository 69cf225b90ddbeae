"""`epivot gallery add|list|remove`"""

import argparse
import itertools
import json
import sys
from pathlib import Path

from epivot.cli.retrieval_options import add_retrieval_options, retrieval_settings
from epivot.errors import InputError


def register(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser("gallery", help="enrol, list and remove objects")
    actions = parser.add_subparsers(required=True, metavar="ACTION")
    summaries = {
        "add": (_add, "enrol the photographs in FOLDER/<object>/, making the gallery if it is new"),
        "list": (_list, "show each object and its number of views"),
        "remove": (_remove, "remove objects with all their views"),
    }
    for name, (run, summary) in summaries.items():
        action = actions.add_parser(name, help=summary, description=summary)
        action.add_argument("gallery", type=Path, metavar="GALLERY", help="the gallery's file")
        action.add_argument("--json", action="store_true", help="print JSON")
        action.set_defaults(run=run)
    actions.choices["add"].add_argument("folder", type=Path, metavar="FOLDER")
    add_retrieval_options(actions.choices["add"])
    actions.choices["remove"].add_argument("objects", nargs="+", metavar="OBJECT")


def _add(options: argparse.Namespace) -> int:
    from tqdm import tqdm

    from epivot.retrieval import Gallery, Identifier
    from epivot.retrieval.enrolment import enrol_photos
    from epivot.retrieval.photos import find_photos, nameless_photos

    settings, photos = retrieval_settings(options), list(find_photos(options.folder))
    if not photos:
        raise InputError(f"no photographs in {options.folder}/<object>/: each object needs its own folder")
    counts = {"added": 0, "already_enrolled": 0, "failed": 0}
    with Gallery(options.gallery) as gallery:
        refused = [
            InputError(f"cannot enrol {path}: move it into a folder that has its object's name")
            for path in nameless_photos(options.folder)
        ]
        outcomes = itertools.chain(refused, enrol_photos(Identifier(gallery, settings), photos))
        for outcome in tqdm(
            outcomes, total=len(refused) + len(photos), unit="photo", smoothing=0, disable=None, leave=False
        ):
            if isinstance(outcome, InputError):
                tqdm.write(f"epivot: {outcome}", file=sys.stderr)
                counts["failed"] += 1
            else:
                counts["added" if outcome else "already_enrolled"] += 1
        counts["objects"] = len(gallery.objects())
    text = "added {added} views ({already_enrolled} were there, {failed} failed); {objects} objects in all"
    print(json.dumps(counts) if options.json else text.format(**counts))
    return 1 if counts["failed"] else 0


def _list(options: argparse.Namespace) -> None:
    from epivot.retrieval import Gallery

    with Gallery(options.gallery, create=False) as gallery:
        for name, views in gallery.objects().items():
            print(json.dumps({"object": name, "views": views}) if options.json else f"{views:5}  {name}")


def _remove(options: argparse.Namespace) -> None:
    from epivot.retrieval import Gallery

    with Gallery(options.gallery, create=False) as gallery:
        views = gallery.remove(options.objects)
    print(json.dumps({"removed": views}) if options.json else f"removed {views} views")
