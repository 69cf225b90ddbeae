"""What was seen, beside the enrolled views that it matched best."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from numpy.typing import NDArray

from epivot.report.page import Headline, Match, Objects, Picture, Views, write_report
from epivot.retrieval import Found, Gallery, Identification
from epivot.retrieval.annotation import annotated
from epivot.retrieval.boxes import crop

_CANDIDATES_SHOWN = 3
_SIDE_PX, _SCENE_SIDE_PX = 224, 800


class Searched(NamedTuple):
    scene: Picture
    matches: list[Match]


def best_matches(rgb: NDArray, found: Identification, gallery: Gallery, note: str = "") -> Match:
    candidates = [
        Picture(enrolled, f"{candidate.object} {candidate.score:.2f}", _SIDE_PX)
        for candidate, view in zip(found.candidates[:_CANDIDATES_SHOWN], found.views, strict=False)
        if (enrolled := gallery.crop(view)) is not None
    ]
    return Match(Picture(rgb, "seen", _SIDE_PX), found.object, found.score, candidates, note)


def write_objects_report(
    path: Path, matches: Sequence[Match], gallery: str, views: Mapping[str, int]
) -> None:
    """The page of `epivot identify`. `views` counts those of each enrolled object."""
    named = sum(match.name is not None for match in matches)
    headline = _headline({"Named": named, "Unknown": len(matches) - named}, views)
    write_report(path, gallery, [headline, Objects("Best matches", matches)], "Re-identification by epivot")


def searched(rgb: NDArray, found: Sequence[Found], gallery: Gallery, image: str) -> Searched:
    matches = [best_matches(crop(rgb, box), answer, gallery, image) for box, answer in found]
    return Searched(Picture(annotated(rgb, found, _SCENE_SIDE_PX), image, _SCENE_SIDE_PX), matches)


def write_search_report(
    path: Path, searches: Sequence[Searched], gallery: str, views: Mapping[str, int]
) -> None:
    """The page of `epivot find`."""
    matches = [match for one in searches for match in one.matches]
    headline = _headline({"Photographs": len(searches), "Found": len(matches)}, views)
    scenes = Views("Photographs", [one.scene for one in searches])
    write_report(
        path, gallery, [headline, scenes, Objects("Best matches", matches)], "Objects found by epivot"
    )


def _headline(counts: dict[str, int], views: Mapping[str, int]) -> Headline:
    counts = counts | {"Objects enrolled": len(views), "Views enrolled": sum(views.values())}
    return Headline({name: f"{count:,}" for name, count in counts.items()})
