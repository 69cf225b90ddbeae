"""What was seen, beside the enrolled views that it matched best."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from numpy.typing import NDArray

from epivot.report.page import Headline, Match, Objects, Picture, write_report
from epivot.retrieval import Gallery, Identification

_CANDIDATES_SHOWN = 3
_SIDE_PX = 224


def best_matches(rgb: NDArray, found: Identification, gallery: Gallery, note: str = "") -> Match:
    candidates = [
        Picture(crop, f"{candidate.object} {candidate.score:.2f}", _SIDE_PX)
        for candidate, view in zip(found.candidates[:_CANDIDATES_SHOWN], found.views, strict=False)
        if (crop := gallery.crop(view)) is not None
    ]
    return Match(Picture(rgb, "seen", _SIDE_PX), found.object, found.score, candidates, note)


def write_objects_report(
    path: Path, matches: Sequence[Match], gallery: str, views: Mapping[str, int]
) -> None:
    """The page of `epivot identify`. `views` counts those of each enrolled object."""
    named = sum(match.name is not None for match in matches)
    figures = {
        "Named": named,
        "Unknown": len(matches) - named,
        "Objects enrolled": len(views),
        "Views enrolled": sum(views.values()),
    }
    headline = Headline({name: f"{count:,}" for name, count in figures.items()})
    write_report(path, gallery, [headline, Objects("Best matches", matches)], "Re-identification by epivot")
