"""`epivot identify`"""

import argparse
import json
import logging
import math
import sys
from typing import TYPE_CHECKING

from epivot.cli.report_option import prepare_report
from epivot.cli.retrieval_options import add_query_options, opened_identifier, readable_photos
from epivot.errors import InputError

if TYPE_CHECKING:
    from epivot.report import Match
    from epivot.retrieval import Box, Identification

log = logging.getLogger(__name__)

_BOXED_SIDE_PX = 4096  # a box may be a small part of its photograph


def register(commands: argparse._SubParsersAction) -> None:
    summary = "name the enrolled object in each photograph"
    parser = commands.add_parser("identify", help=summary, description=summary)
    add_query_options(parser, "a photograph of one object", "with each photograph beside its best matches")
    parser.add_argument(
        "--box",
        type=float,
        nargs=4,
        action="append",
        metavar=("X0", "Y0", "X1", "Y1"),
        help="identify this part of each photograph, in pixels; may be repeated",
    )
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    prepare_report(options)
    for x0, y0, x1, y1 in options.box or ():
        if not (x0 < x1 and y0 < y1 and math.isfinite(x1 - x0 + y1 - y0)):
            raise InputError(
                f"--box {x0:g} {y0:g} {x1:g} {y1:g} is empty: give X0 Y0 X1 Y1, the top left corner first"
            )

    from epivot.retrieval.boxes import crop, scaled
    from epivot.retrieval.photos import LONGEST_SIDE_PX

    failed: list[str] = []
    matches: list[Match] = []
    with opened_identifier(options) as identifier:
        objects = identifier.gallery.objects()
        for image, photo in readable_photos(
            options.images, _BOXED_SIDE_PX if options.box else LONGEST_SIDE_PX, failed
        ):
            for box in options.box or [None]:
                label = image if box is None else f"{image} [{' '.join(f'{edge:g}' for edge in box)}]"
                if not (
                    rgb := photo.rgb if box is None else crop(photo.rgb, scaled(box, *photo.scales))
                ).size:
                    print(
                        f"epivot: {label} lies outside the image, of {photo.size_px[0]}×{photo.size_px[1]}",
                        file=sys.stderr,
                    )
                    failed.append(image)
                    continue
                [found] = identifier.identify(rgb)
                print(_as_json(image, box, found) if options.json else _as_text(label, found), flush=True)
                if options.report:
                    from epivot.report.objects import best_matches

                    matches.append(best_matches(rgb, found, identifier.gallery, label))
    if options.report:
        from epivot.report.objects import write_objects_report

        write_objects_report(options.report, matches, options.gallery.name, objects)
        log.info("Report: %s", options.report)
    return 1 if failed else 0


def _as_json(image: str, box: "Box | None", found: "Identification") -> str:
    candidates = [candidate._asdict() for candidate in found.candidates]
    result = {"image": image, "object": found.object, "score": found.score, "candidates": candidates}
    return json.dumps(result if box is None else result | {"box": box})


def _as_text(image: str, found: "Identification") -> str:
    if found.object is None and found.candidates:
        return f"{image}: unknown (nearest: {found.candidates[0].object}, {found.score:.2f})"
    return f"{image}: {found.object or 'unknown'} ({found.score:.2f})"
