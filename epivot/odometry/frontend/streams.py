"""Tells a frozen stream from a camera at rest.

A real sensor never repeats an image exactly, because of its noise. A simulator without noise does, at rest.
"""

from collections import deque
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from epivot.frame import Frame
from epivot.odometry import tuning
from epivot.odometry.estimate import Source

_SPARSE = np.s_[8::16, 8::16]  # enough pixels for any noise to show
_SOURCES = {"rgb": Source.COLOUR, "depth_m": Source.DEPTH, "right": Source.DEPTH}  # by the field of a frame


class Streams:
    def __init__(self) -> None:
        # The last few distinct images of each stream.
        self._seen: dict[str, deque[NDArray]] = {name: deque(maxlen=tuning.CLOCK_FRAMES) for name in _SOURCES}

    def live(self, frame: Frame) -> tuple[Frame | None, tuple[Source, ...]]:
        """What is left of a frame without its frozen streams, and which those are."""
        sparse = {
            name: image[_SPARSE].copy() for name in _SOURCES if (image := getattr(frame, name)) is not None
        }
        frozen: dict[str, Any] = {name: None for name, image in sparse.items() if self._repeats(name, image)}
        repeated = tuple(dict.fromkeys(_SOURCES[name] for name in frozen))
        if not frozen:
            return frame, ()
        if len(frozen) < len(sparse):
            return replace(frame, **frozen), repeated
        # Depth tells noise more surely than colour, whose texture looks like it.
        if frame.depth_m is not None and frame.depth_m.any():
            at_rest = _is_exact(frame.depth_m)
        else:
            at_rest = _are_exact(
                self._seen["right" if frame.rgb is None and frame.right is not None else "rgb"]
            )
        return (frame, ()) if at_rest else (None, repeated)

    def _repeats(self, name: str, image: NDArray) -> bool:
        seen = self._seen[name]
        if seen and seen[-1].tobytes() == image.tobytes():
            return bool(np.any(image != image.flat[:1]))  # a blank image is missing, and not frozen
        if seen and seen[-1].shape != image.shape:
            seen.clear()
        seen.append(image)
        return False


def _is_exact(depth_m: NDArray) -> bool:
    """Whether sloping surfaces are plane to within rounding. On a plane, inverse depth is linear."""
    columns = depth_m[::4, ::8]
    with np.errstate(divide="ignore", invalid="ignore"):
        above, middle, below = 1 / columns[:-2], 1 / columns[1:-1], 1 / columns[2:]
        bend_m = np.abs(above + below - 2 * middle) / middle**2
    # A real sensor's coarse steps look plane between their edges.
    sloping = np.isfinite(bend_m) & (above != below)
    return not sloping.any() or bool(np.median(bend_m[sloping]) < tuning.EXACT_DEPTH_M)


def _are_exact(images: deque[NDArray]) -> bool:
    """Whether many pixels keep their hue exactly from one image to the next, which noise would not allow."""
    if len(images) < 2:
        return True
    stack = np.array(list(map(np.atleast_3d, images)), np.int16)
    coloured, steady = np.ptp(stack[1:], axis=3) > 2, np.ptp(np.diff(stack, axis=0), axis=3) <= 1
    return bool(np.sum(steady & coloured) > tuning.EXACT_COLOUR_SHARE * np.sum(coloured))
