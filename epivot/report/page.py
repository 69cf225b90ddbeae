"""The kinds of section, and the page that shows them. All text is escaped."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import cv2
import jinja2
import numpy as np
from numpy.typing import NDArray

from epivot import __version__

PICTURE_SIDE_PX = 420


class Picture:
    """RGB, or depth in metres. It keeps only a small JPEG, so it is cheap to collect while running."""

    def __init__(self, image: NDArray, caption: str = "", side_px: int = PICTURE_SIDE_PX) -> None:
        bgr = coloured_depth(image) if image.dtype.kind == "f" else cv2.cvtColor(image, cv2.COLOR_RGB2BGR)
        scale = min(1.0, side_px / max(bgr.shape))
        size = [max(1, round(side * scale)) for side in (bgr.shape[1], bgr.shape[0])]
        small = cv2.resize(bgr, size, interpolation=cv2.INTER_AREA)
        jpeg = cv2.imencode(".jpg", small, [cv2.IMWRITE_JPEG_QUALITY, 85])[1]
        self.uri, self.caption = _data_uri("image/jpeg", jpeg.tobytes()), caption


@dataclass(frozen=True)
class Chart:
    svg: bytes
    title: str = ""
    wide: bool = False  # takes a whole row
    narrow_svg: bytes = b""  # the same, laid out for a phone


@dataclass(frozen=True)
class Match:
    seen: Picture
    name: str | None  # None for an unknown object
    score: float
    candidates: Sequence[Picture] = ()  # from the gallery, best first
    note: str = ""


@dataclass(frozen=True)
class Headline:
    figures: Mapping[str, str]


@dataclass(frozen=True)
class Facts:
    title: str
    facts: Mapping[str, object]


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[object]]


@dataclass(frozen=True)
class Charts:
    title: str
    charts: Sequence[Chart]
    note: str = ""


@dataclass(frozen=True)
class Views:
    title: str
    pictures: Sequence[Picture]
    note: str = ""


@dataclass(frozen=True)
class Objects:
    title: str
    matches: Sequence[Match]


Section: TypeAlias = Headline | Facts | Table | Charts | Views | Objects


def write_report(path: Path, title: str, sections: Sequence[Section], subtitle: str = "") -> None:
    source = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
    template = jinja2.Template(source, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    kinds = [(type(section).__name__, section) for section in sections]
    page = template.render(title=title, subtitle=subtitle, sections=kinds, version=__version__, uri=_data_uri)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(page, encoding="utf-8", errors="replace")


def coloured_depth(depth_m: NDArray) -> NDArray:
    """BGR. Near is warm, far is cold, and no reading is black."""
    valid = np.isfinite(depth_m) & (depth_m > 0)
    near_m, far_m = np.percentile(depth_m[valid], [1, 99]) if valid.any() else (0.0, 1.0)
    shade = np.interp(np.where(valid, depth_m, 0), [near_m, far_m + 1e-3], [235, 20]).astype(np.uint8)
    return cv2.applyColorMap(shade, cv2.COLORMAP_TURBO) * valid[..., None]


def _data_uri(media_type: str, data: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"
