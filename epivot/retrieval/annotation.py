"""Draws boxes and names on an image."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from epivot.retrieval.finder import Sighting

NAMED_COLOUR, UNKNOWN_COLOUR = (40, 200, 120), (170, 170, 170)


def annotated(
    rgb: NDArray[np.uint8], sightings: Iterable[Sighting], longest_side_px: int | None = None
) -> NDArray[np.uint8]:
    canvas = Image.fromarray(rgb)
    if longest_side_px:
        canvas.thumbnail((longest_side_px, longest_side_px))
    draw = ImageDraw.Draw(canvas)
    for one in sightings:
        x0, y0, x1, y1 = np.clip(
            np.multiply(one.box, canvas.width / rgb.shape[1]), 0, canvas.size * 2
        ).tolist()
        name, score = one.identification.object, one.identification.score
        colour = UNKNOWN_COLOUR if name is None else NAMED_COLOUR
        draw.rectangle((x0, y0, max(x0, x1), max(y0, y1)), outline=colour, width=2)
        corner, label = (x0, max(y0 - 12, 0)), f"{name or 'unknown'} {score:.2f}"
        draw.rectangle(draw.textbbox(corner, label), fill=colour)
        draw.text(corner, label, fill="black")
    return np.asarray(canvas)
