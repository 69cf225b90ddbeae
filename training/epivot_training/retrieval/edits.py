"""Turns two aligned views of one object into look-alikes, and says where they then differ."""

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from epivot.retrieval import colour
from epivot.retrieval.alignment import SIDE_PX
from epivot_training.retrieval.augment import relight, shaken, with_sheen

_ROWS, _COLUMNS = np.indices((SIDE_PX, SIDE_PX), np.float32)
_FROM_OPPONENTS = np.linalg.inv(colour.OPPONENTS)
_VISIBLE = 0.09  # a smaller change in a colour from 0 to 1 is no difference


def edited(pair: NDArray, donor: NDArray, rng: Generator) -> tuple[NDArray, NDArray]:
    """`pair` is (2, side, side, 4), from 0 to 1. Gives it with one part changed, and a mask of the change.

    Some edits are made in both views, so that the traces of editing prove nothing.
    """
    shared, rgb = pair[0, ..., 3] * pair[1, ..., 3], pair[..., :3]
    logs = np.log(rgb + np.float32(0.04)) @ colour.OPPONENTS
    hues, recoloured = logs[..., 1] + 1j * logs[..., 2], rng.random() < 0.55
    chances = (
        cv2.blur(shared, (9, 9)) ** 4 * (np.abs(hues).min(axis=0) ** 2 if recoloured else 1) + 1e-12
    ).cumsum(dtype=float)
    y, x = divmod(int(np.searchsorted(chances, rng.random() * chances[-1])), SIDE_PX)
    least, most = np.log((9, 50) if recoloured else (5, 22))
    radii = np.exp(rng.uniform(least, most, 2)).tolist()
    share = np.clip(5 * (1 - np.hypot((_COLUMNS - x) / radii[0], (_ROWS - y) / radii[1])), 0, 1) * np.clip(
        3 * shared, 0, 1
    )
    if recoloured:
        chosen = hues[:, y, x, None, None] + np.float32(1e-3)
        shares = share * np.exp(-((np.abs(hues - chosen) / (0.75 * np.abs(chosen))) ** 4))
        turn = rng.choice([-1, 1]) * np.exp(rng.uniform(np.log(0.25), np.log(3)))
        hues = hues * np.complex64(np.exp(1j * turn + rng.normal(0, 0.25)))
        lightness = logs[..., 0] + np.float32(rng.normal(0, 0.25))
        changed = np.exp(np.stack([lightness, hues.real, hues.imag], -1) @ _FROM_OPPONENTS) - np.float32(0.04)
    else:  # another object's print, or another part of its own
        source = donor[..., :3] if rng.random() < 0.6 else rgb[:, ::-1]
        changed = np.roll(
            source, (np.array([y, x]) - rng.integers(SIDE_PX // 3, 2 * SIDE_PX // 3, 2)).tolist(), (1, 2)
        )
        weights = (share / (share.sum() + 1e-6)).ravel()
        offsets = weights @ (rgb - changed).reshape(2, -1, 3)
        changed, shares = (
            changed + np.float32(rng.uniform(0.5, 1)) * offsets[:, None, None],
            np.stack([share, share]),
        )
    change = shares[..., None] * (np.clip(changed, 0, 1) - rgb)
    visible = cv2.blur(np.abs(change[0]).max(axis=2), (3, 3)) * (shared > 0.3) > _VISIBLE
    pair = pair.copy()
    if rng.random() < 0.25:
        pair[..., :3] += change
        return pair, np.zeros_like(visible)
    if visible.sum() >= 30:
        pair[0, ..., :3] += change[0]
    return pair, visible & (visible.sum() >= 30)


def disturbed(rgba: NDArray, rng: Generator) -> NDArray:
    """One view in other light, and sometimes with sheen, from a moving camera or from further off."""
    rgb = np.ascontiguousarray(rgba[..., :3])
    rgb = relight(with_sheen(rgb, rng) if rng.random() < 0.5 else rgb, rng, rng.choice([0.2, 0.7]))
    if (chance := rng.random()) > 0.75:
        rgb = shaken(rgb, rng, 10)
    elif chance < 0.12:
        rgb = np.asarray(
            cv2.GaussianBlur(rgb, (0, 0), rng.uniform(0.5, 2), sigmaY=rng.uniform(0.5, 2)), np.float32
        )
    return np.dstack([rgb, rgba[..., 3]])
