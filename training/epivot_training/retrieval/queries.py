"""Harder queries made from a photograph: as a robot would see the object, and a look-alike of it."""

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from epivot.retrieval.boxes import crop
from epivot.retrieval.foreground import object_box
from epivot_training.retrieval import staging
from epivot_training.retrieval.augment import shaken, with_sheen

_GLOSSY = 0.3  # the share of a video's frames with sheen


def from_a_robot(
    rgb: NDArray, mask: NDArray, background: NDArray | None, rng: Generator
) -> NDArray[np.uint8]:
    """Small, blurred and loosely boxed. Before another `background` it is also in other light."""
    picture = rgb / np.float32(255)
    if background is not None:
        coverage = cv2.erode(mask, np.ones((3, 3), np.uint8))[..., None] / np.float32(255)
        picture = coverage * picture + (1 - coverage) * cv2.resize(background, mask.shape[::-1]) / np.float32(
            255
        )
    corners = np.array(object_box(mask), float).reshape(2, 2)
    corners += (corners[1] - corners[0]) * rng.normal(0, 0.06, (2, 2))
    x0, y0, x1, y1 = corners.ravel().tolist()
    picture = crop(picture, (x0, y0, max(x1, 16), max(y1, 16)))
    side = round(np.exp(rng.uniform(np.log(36), np.log(160))))
    square = cv2.resize(picture, (side, side), interpolation=cv2.INTER_AREA)
    square = cv2.blur(square, rng.choice([1, 1, 2, 3], 2).tolist())
    square = staging.through_a_camera(square, rng, 0.1 if background is None else 1.0)
    stretch = np.sqrt(picture.shape[1] / picture.shape[0])
    return np.asarray(
        cv2.resize(square, (max(round(side * stretch), 8), max(round(side / stretch), 8))), np.uint8
    )


def video_frame(
    rgb: NDArray, mask: NDArray, side_px: float, rng: Generator, shake: float
) -> NDArray[np.uint8]:
    """The object's box in a video's frame. `shake` is the longest blur and the box's error, as shares."""
    first, last = np.reshape(object_box(mask), (2, 2))
    centre, extent = (first + last) / 2, (last - first) * np.exp(rng.normal(0, 0.03 + shake, 2))
    warp = cv2.getRotationMatrix2D(centre.tolist(), rng.normal(0, 4), 1) + rng.normal(
        0, (0.02, 0.02, 0), (2, 3)
    )
    warp[:, 2] = extent * rng.normal(0.5, 0.04, 2) - warp[:, :2] @ centre
    picture = cv2.warpAffine(
        rgb, warp, np.maximum(extent, 8).astype(int).tolist(), borderMode=cv2.BORDER_REPLICATE
    )
    size = np.maximum(extent * side_px / np.sqrt(extent.prod()) * np.exp(rng.normal(0, 0.15)), 8).astype(int)
    picture = cv2.resize(picture, size.tolist(), interpolation=cv2.INTER_AREA) / np.float32(255)
    picture = with_sheen(picture, rng) if rng.random() < _GLOSSY else picture
    return np.rint(255 * shaken(picture, rng, shake * side_px)).astype(np.uint8)


def a_corner(rgb: NDArray, rng: Generator) -> NDArray[np.uint8]:
    """Mostly background, since objects are in the middle."""
    height, width = (round(side * rng.uniform(0.2, 0.35)) for side in rgb.shape[:2])
    top, left = rng.choice([0, len(rgb) - height]), rng.choice([0, rgb.shape[1] - width])
    return np.ascontiguousarray(rgb[top : top + height, left : left + width])


def another_flavour(rgb: NDArray, mask: NDArray, other: NDArray, rng: Generator) -> NDArray[np.uint8]:
    """One part of the object in another colour, or with a part of `other` printed over it."""
    lab = cv2.cvtColor(rgb / np.float32(255), cv2.COLOR_RGB2Lab)
    inside = cv2.distanceTransform((mask > 0.6 * mask.max()).astype(np.uint8), cv2.DIST_L2, 3)
    recoloured = rng.random() < 0.6
    chances = (
        np.minimum(inside, inside.max() / 2) * (np.hypot(lab[..., 1], lab[..., 2]) ** 2 if recoloured else 1)
        + 1e-9
    )
    y, x = divmod(
        int(rng.choice(inside.size, p=chances.ravel().astype(float) / chances.sum(dtype=float))), rgb.shape[1]
    )
    rows, columns = np.indices(inside.shape)
    radii = inside.max() * (rng.uniform(0.8, 2.5, 2) if recoloured else rng.uniform(0.3, 0.8, 2)) + 2
    share = np.clip(4 * (1 - np.hypot((columns - x) / radii[0], (rows - y) / radii[1])), 0, 1) * np.minimum(
        inside / 3, 1
    )
    if recoloured:
        hues = lab[..., 1] + 1j * lab[..., 2]
        chosen = hues[y, x] + 1e-3
        share *= np.exp(-((np.abs(hues - chosen) / (0.7 * abs(chosen))) ** 4))
        hues *= np.exp(1j * rng.choice([-1, 1]) * np.exp(rng.uniform(np.log(0.5), np.log(3))))
        changed = np.dstack([lab[..., 0], hues.real, hues.imag])
    else:
        source = cv2.cvtColor(cv2.resize(other, mask.shape[::-1]) / np.float32(255), cv2.COLOR_RGB2Lab)
        changed = np.roll(source, (y - len(rgb) // 2, x - rgb.shape[1] // 2), (0, 1))
        changed = changed + np.average(lab - changed, (0, 1), np.dstack([share + 1e-9] * 3)) * rng.uniform(
            0.3, 1
        )
    blended = (lab + share[..., None] * (changed - lab)).astype(np.float32)
    return np.rint(255 * np.clip(cv2.cvtColor(blended, cv2.COLOR_Lab2RGB), 0, 1)).astype(np.uint8)
