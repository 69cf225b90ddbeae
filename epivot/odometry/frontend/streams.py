"""Tells a frozen stream from a camera at rest.

A real sensor never repeats an image exactly, because of its noise. A simulator without noise does, at rest.
"""

from collections import deque

import numpy as np
from numpy.typing import NDArray

from epivot.frame import Frame, Sensors
from epivot.odometry import tuning
from epivot.odometry.estimate import Source

_SPARSE = np.s_[8::16, 8::16]  # enough pixels for any noise to show


class Streams:
    def __init__(self) -> None:
        # The last few distinct images of each stream.
        self._seen: dict[Source, deque[NDArray]] = {
            source: deque(maxlen=tuning.CLOCK_FRAMES) for source in (Source.COLOUR, Source.DEPTH)
        }

    def live(self, frame: Frame) -> tuple[Frame | None, tuple[Source, ...]]:
        """What is left of a frame without its frozen streams, and which those are."""
        images = {Source.COLOUR: frame.rgb, Source.DEPTH: frame.depth_m}
        sparse = {source: image[_SPARSE].copy() for source, image in images.items() if image is not None}
        repeated = tuple(source for source, image in sparse.items() if self._repeats(source, image))
        if not repeated:
            return frame, ()
        if any(source not in repeated for source in sparse):
            return frame.only(Sensors.DEPTH if Source.COLOUR in repeated else Sensors.RGB), repeated
        # Depth tells noise more surely than colour, whose texture looks like it.
        if frame.depth_m is not None and frame.depth_m.any():
            at_rest = _is_exact(frame.depth_m)
        else:
            at_rest = _are_exact(self._seen[Source.COLOUR])
        return (frame, ()) if at_rest else (None, repeated)

    def _repeats(self, source: Source, image: NDArray) -> bool:
        seen = self._seen[source]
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
    stack = np.array(images, np.int16)
    coloured, steady = np.ptp(stack[1:], axis=3) > 2, np.ptp(np.diff(stack, axis=0), axis=3) <= 1
    return bool(np.sum(steady & coloured) > tuning.EXACT_COLOUR_SHARE * np.sum(coloured))
