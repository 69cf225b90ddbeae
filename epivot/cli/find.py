"""`epivot find`"""

import argparse
import json
import logging
from typing import TYPE_CHECKING

from epivot.cli.report_option import prepare_report
from epivot.cli.retrieval_options import add_query_options, opened_identifier, readable_photos

if TYPE_CHECKING:
    from epivot.report.objects import Searched

log = logging.getLogger(__name__)

_LONGEST_SIDE_PX = 2048  # the search needs less, but a small object's print is verified at this size


def register(commands: argparse._SubParsersAction) -> None:
    summary = "find the enrolled objects in each photograph"
    parser = commands.add_parser("find", help=summary, description=summary)
    add_query_options(parser, "a photograph of a scene", "with the boxes, each beside its best matches")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    prepare_report(options)

    from epivot.retrieval import find
    from epivot.retrieval.boxes import scaled

    failed: list[str] = []
    searches: list[Searched] = []
    with opened_identifier(options) as identifier:
        objects = identifier.gallery.objects()
        for image, photo in readable_photos(options.images, _LONGEST_SIDE_PX, failed):
            found, (x_scale, y_scale) = find(identifier, photo.rgb), photo.scales
            results = [
                {
                    "object": answer.object,
                    "score": answer.score,
                    "box": [round(edge) for edge in scaled(box, 1 / x_scale, 1 / y_scale)],
                }
                for box, answer in found
            ]
            print(
                json.dumps({"image": image, "found": results}) if options.json else _as_text(image, results),
                flush=True,
            )
            if options.report:
                from epivot.report.objects import searched

                searches.append(searched(photo.rgb, found, identifier.gallery, image))
    if options.report:
        from epivot.report.objects import write_search_report

        write_search_report(options.report, searches, options.gallery.name, objects)
        log.info("Report: %s", options.report)
    return 1 if failed else 0


def _as_text(image: str, results: list[dict]) -> str:
    lines = [
        f"{image}: {one['object']} ({one['score']:.2f}) at {' '.join(map(str, one['box']))}"
        for one in results
    ]
    return "\n".join(lines) or f"{image}: nothing found"
