"""Finds moving things by colour: whatever flows across the image as nothing that stands still could."""

from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from epivot.geometry import Pose, invert
from epivot.odometry.kernels import Image
from epivot.odometry.view import View

_INTERVAL_S = 0.05  # between looks, at least: less leaves a slow thing's flow within the noise
_WINDOW_PX = 7, 7
# Inverse depths that an unmeasured scene may have, over its typical one. Few things are that near and still.
_PLANES, _NEAR_PLANES = (0.3, 1.0, 1.8), (2.8, 4.0)
_ALIKE, _UNLIKE = 0.5, 0.3  # misfits, as shares of the contrast's energy
_NOISE = 0.1  # and one that is too small to mean anything
_FOR, _ODD, _UNCLEAR, _AGAINST = 1.0, 0.6, -0.4, -1.5  # one look's votes that a pixel moves
_SUSPECT, _PROVEN, _SURE = 0.5, 1.05, 3.0  # their sums: it takes two looks to prove it
_TRUSTED = 4  # looks for which a pixel must have stood still to speak for the scene
_MISLED = 0.15  # of the image: when the pose cannot explain this much of the scene, it is wrong
_SMALLEST = 0.005  # of the image


class _Look(NamedTuple):
    map_T_view: Pose
    contrast: Image
    belief: Image  # the summed votes
    age: Image  # the number of looks for which it has stood still
    flow: Image  # pixels a second, back in time


class Movers:
    def __init__(self) -> None:
        self._optical_flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
        self._optical_flow.setFinestScale(0)
        self._last: _Look | None = None
        self._since_s = 0.0

    def forget(self) -> None:
        self._last = None

    def expected(self, elapsed_s: float) -> np.ndarray | None:
        """The rough pixels that moving things cover when this much more time has passed, if any."""
        last, self._since_s = self._last, self._since_s + elapsed_s
        if last is None or np.mean(last.belief > _PROVEN) < _SMALLEST:
            return None
        return _carried(last.belief, last.flow * self._since_s) > _SUSPECT

    def look(self, view: View, map_T_view: Pose, typical_inverse_depth: float) -> None:
        last = self._last
        if last and self._since_s < _INTERVAL_S:
            return
        contrast = np.where(np.isnan(view.contrast[view.rough]), np.float32(0), view.contrast[view.rough])
        belief, flow = np.zeros_like(contrast), np.zeros((*contrast.shape, 2), np.float32)
        age = belief
        if last:
            flow = self._optical_flow.calc(_bytes(contrast), _bytes(last.contrast), None)  # type: ignore[call-overload]
            belief = _carried(last.belief, flow)
            age = np.nan_to_num(_sampled(last.age, _pixels(contrast.shape) + flow, cv2.BORDER_CONSTANT))
            trusted = (belief < _SUSPECT) & (age >= min(_TRUSTED, age.max() / 2))
            still = _if_still(
                last.contrast, view, invert(last.map_T_view) @ map_T_view, typical_inverse_depth
            )
            votes = _votes(contrast, last.contrast, flow, trusted, still)
            belief = (belief + votes).clip(0, _SURE)
            age = np.where(votes > _UNCLEAR / 2, np.float32(0), age + (votes < _AGAINST / 2))
        self._last, self._since_s = _Look(map_T_view, contrast, belief, age, flow / self._since_s), 0.0


def _votes(contrast: Image, earlier: Image, flow: Image, trusted: np.ndarray, still: list[Image]) -> Image:
    """A pixel moves if the earlier image fits there once it has flowed, but not if it stood still."""

    def misfit(image: Image | float) -> np.ndarray:
        return cv2.blur(np.fmax((image - contrast) ** 2, np.float32(0)), _WINDOW_PX)

    energy, flowing, planes = misfit(0.0), misfit(_carried(earlier, flow)), np.array(list(map(misfit, still)))
    followed, astray = flowing < _ALIKE * energy, 2 * flowing + _UNLIKE * energy + _NOISE
    far, anywhere = planes[: len(_PLANES)].min(0), planes.min(0)
    # The pose may be rough, or be following the very thing. The scene's own flow does not depend on it.
    if (scenery := _main_flow(flow, followed & trusted & (energy > _NOISE))) is not None:
        along = misfit(_sampled(earlier, scenery, cv2.BORDER_CONSTANT))
        misled = np.mean(followed & (anywhere > astray) & (along < astray)) > _MISLED
        far, anywhere = (along if misled else np.minimum(each, along) for each in (far, anywhere))
    stands = far < np.where(far < _ALIKE * energy, 2.0, 1.3) * flowing
    cases = [followed & (anywhere > astray), followed & (far > astray), stands]
    votes = np.select(cases, [_FOR, _ODD, _AGAINST], _UNCLEAR).astype(np.float32)
    return np.asarray(cv2.blur(votes, _WINDOW_PX), np.float32)


def _main_flow(flow: Image, trusted: np.ndarray) -> Image | None:
    """Where each pixel came from if it lies on the plane that most of the trusted ones flow with."""
    pixels, grid = _pixels(trusted.shape), np.s_[2::4, 2::4]
    ends = pixels[grid][trusted[grid]]
    if len(ends) < 20:
        return None
    plane = cv2.findHomography(ends, ends + flow[grid][trusted[grid]], cv2.RANSAC, 0.5, maxIters=50)[0]
    return None if plane is None else np.asarray(cv2.perspectiveTransform(pixels, plane), np.float32)


def _if_still(image: Image, view: View, image_T_view: Pose, typical_inverse_depth: float) -> list[Image]:
    """How an earlier image would look from the view, for each depth that the scene may have."""
    fx, fy, cx, cy = view.lenses[view.rough]
    lens = np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])
    turn, parallax = lens @ image_T_view[:3, :3] @ np.linalg.inv(lens), lens @ image_T_view[:3, 3]
    projection, points = np.insert(turn, 2, parallax, axis=1), np.dstack([_pixels(image.shape), image])

    def seen_at(inverse_depth: Image | float) -> Image:
        points[..., 2] = inverse_depth
        return _sampled(image, cv2.perspectiveTransform(points, projection), cv2.BORDER_CONSTANT)

    if view.inverse_depth:
        return [seen_at(np.nan_to_num(view.inverse_depth[view.rough], nan=typical_inverse_depth))]
    return [seen_at(plane * typical_inverse_depth) for plane in _PLANES + _NEAR_PLANES]


def _carried(image: Image, flow: Image) -> Image:
    """What enters at the edge continues what was there."""
    return _sampled(image, _pixels(image.shape) + flow, cv2.BORDER_REPLICATE)


def _sampled(image: Image, places: np.ndarray, border: int) -> Image:
    return np.asarray(cv2.remap(image, places, None, cv2.INTER_LINEAR, None, border, np.nan), np.float32)


@lru_cache(maxsize=4)
def _pixels(shape: tuple[int, ...]) -> Image:
    return np.stack(list(np.indices(shape, np.float32)[::-1]), axis=2)


def _bytes(contrast: Image) -> np.ndarray:
    return (50 * contrast + 128).clip(0, 255).astype(np.uint8)
