"""`epivot identify`"""

import argparse
import json
import sys
from pathlib import Path

from epivot.cli.retrieval_options import add_retrieval_options, retrieval_settings
from epivot.errors import InputError


def register(commands: argparse._SubParsersAction) -> None:
    summary = "name the enrolled object in each photograph"
    parser = commands.add_parser("identify", help=summary, description=summary)
    parser.add_argument("gallery", type=Path, metavar="GALLERY", help="made by `epivot gallery add`")
    parser.add_argument("images", nargs="+", metavar="IMAGE", help="a photograph of one object")
    parser.add_argument("--threshold", type=float, help="from 0 to 1; an object that scores less is unknown")
    parser.add_argument("--json", action="store_true", help="print one JSON object an image")
    add_retrieval_options(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    from epivot.retrieval import Gallery, Identifier
    from epivot.retrieval.photos import read_photo

    status = 0
    with Gallery(options.gallery, create=False) as gallery:
        if not gallery.objects():
            raise InputError(f"{options.gallery} is empty: enrol objects with `epivot gallery add`")
        identifier = Identifier(gallery, retrieval_settings(options))
        for image in options.images:
            try:
                [found] = identifier.identify(read_photo(Path(image)))
            except InputError as error:
                print(f"epivot: {error}", file=sys.stderr)
                status = 1
                continue
            if options.json:
                candidates = [candidate._asdict() for candidate in found.candidates]
                line = json.dumps(
                    {"image": image, "object": found.object, "score": found.score, "candidates": candidates}
                )
            elif found.object is None and found.candidates:
                line = f"{image}: unknown (nearest: {found.candidates[0].object}, {found.score:.2f})"
            else:
                line = f"{image}: {found.object or 'unknown'} ({found.score:.2f})"
            print(line, flush=True)
    return status
