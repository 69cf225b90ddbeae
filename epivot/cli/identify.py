"""`epivot identify`"""

import argparse
import json
import logging
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from epivot.cli.report_option import add_report_option, prepare_report
from epivot.cli.retrieval_options import add_retrieval_options, retrieval_settings
from epivot.errors import InputError

if TYPE_CHECKING:
    from epivot.report import Match
    from epivot.retrieval import Identification

log = logging.getLogger(__name__)


def register(commands: argparse._SubParsersAction) -> None:
    summary = "name the enrolled object in each photograph"
    parser = commands.add_parser("identify", help=summary, description=summary)
    parser.add_argument("gallery", type=Path, metavar="GALLERY", help="made by `epivot gallery add`")
    parser.add_argument("images", nargs="+", metavar="IMAGE", help="a photograph of one object")
    parser.add_argument("--threshold", type=float, help="from 0 to 1; an object that scores less is unknown")
    add_report_option(parser, "with each photograph beside its best matches")
    parser.add_argument("--json", action="store_true", help="print one JSON object an image")
    add_retrieval_options(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    prepare_report(options)

    from epivot.readahead import ReadAhead
    from epivot.retrieval import Gallery, Identifier
    from epivot.retrieval.photos import try_photo

    status = 0
    matches: list[Match] = []
    with Gallery(options.gallery, create=False) as gallery:
        if not (objects := gallery.objects()):
            raise InputError(f"{options.gallery} is empty: enrol objects with `epivot gallery add`")
        identifier = Identifier(gallery, retrieval_settings(options))
        photos = ReadAhead(1).map(try_photo, map(Path, options.images))
        for image, rgb in zip(options.images, photos, strict=True):
            if isinstance(rgb, InputError):
                print(f"epivot: {rgb}", file=sys.stderr)
                status = 1
                continue
            [found] = identifier.identify(rgb)
            print(_as_json(image, found) if options.json else _as_text(image, found), flush=True)
            if options.report:
                from epivot.report.objects import best_matches

                matches.append(best_matches(rgb, found, gallery, image))
    if options.report:
        from epivot.report.objects import write_objects_report

        write_objects_report(options.report, matches, options.gallery.name, objects)
        log.info("Report: %s", options.report)
    return status


def _as_json(image: str, found: "Identification") -> str:
    candidates = [candidate._asdict() for candidate in found.candidates]
    return json.dumps(
        {"image": image, "object": found.object, "score": found.score, "candidates": candidates}
    )


def _as_text(image: str, found: "Identification") -> str:
    if found.object is None and found.candidates:
        return f"{image}: unknown (nearest: {found.candidates[0].object}, {found.score:.2f})"
    return f"{image}: {found.object or 'unknown'} ({found.score:.2f})"
