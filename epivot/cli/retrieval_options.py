"""The options that every command with an `Identifier` shares."""

import argparse
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from epivot.cli.report_option import add_report_option
from epivot.errors import InputError

if TYPE_CHECKING:
    from epivot.retrieval import Identifier, RetrievalSettings
    from epivot.retrieval.photos import Photo


def add_retrieval_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", metavar="FOLDER", help="model files to use instead of the default ones")
    parser.add_argument("--config", type=Path, metavar="FILE.yaml", help="settings of the identifier")


def retrieval_settings(options: argparse.Namespace) -> "RetrievalSettings":
    from epivot import settings
    from epivot.retrieval import RetrievalSettings

    given = {name: getattr(options, name, None) for name in ("model", "threshold")}
    return settings.layered(RetrievalSettings(), options.config, given, "options")


def add_query_options(parser: argparse.ArgumentParser, images: str, report: str) -> None:
    parser.add_argument("gallery", type=Path, metavar="GALLERY", help="made by `epivot gallery add`")
    parser.add_argument("images", nargs="+", metavar="IMAGE", help=images)
    parser.add_argument(
        "--threshold", type=float, help="the probability that an object needs to get its name"
    )
    add_report_option(parser, report)
    parser.add_argument("--json", action="store_true", help="print one JSON object a result")
    add_retrieval_options(parser)


@contextmanager
def opened_identifier(options: argparse.Namespace) -> Iterator["Identifier"]:
    from epivot.retrieval import Gallery, Identifier

    with Gallery(options.gallery, create=False) as gallery:
        if not gallery.objects():
            raise InputError(f"{options.gallery} is empty: enrol objects with `epivot gallery add`")
        yield Identifier(gallery, retrieval_settings(options))


def readable_photos(
    images: Sequence[str], longest_side_px: int, failed: list[str]
) -> Iterator[tuple[str, "Photo"]]:
    """A file that cannot be read is named on standard error, and added to `failed`."""
    from epivot.readahead import ReadAhead
    from epivot.retrieval.photos import try_photo

    photos = ReadAhead(1).map(lambda image: try_photo(Path(image), longest_side_px), images)
    for image, photo in zip(images, photos, strict=True):
        if isinstance(photo, InputError):
            print(f"epivot: {photo}", file=sys.stderr)
            failed.append(image)
        else:
            yield image, photo
