"""Scale for colour alone, from a camera's known height: some landmarks lie on the floor, and none below."""

import numpy as np

from epivot.geometry import Array

_ROUGHNESS = 0.015  # relative error of the depth at which a ray meets the floor
_ON, _BELOW = 0.25, 0.1  # the odds of a landmark being there, against being above it
_BEST = 0.02  # the floor never gives the scale more exactly
_DOUBT = 0.08, 0.4  # the least and the most that the scale is called into question


def floor_weights(landmarks: np.ndarray, nearer: float, nearer_spread: float) -> Array:
    """How firmly to hold each landmark to the floor: in all, as firmly as their vote on the scale is clear.

    Other evidence says that the logarithms of their inverse depths should all grow by `nearer`.
    """
    seen, variance = landmarks["triangulated"].T
    voters = (landmarks["floor"] > 0.1) & (variance < 0.1**2)
    doubt = float(np.clip(nearer_spread, *_DOUBT))
    changes = nearer + doubt * np.linspace(-3, 3, 81)
    spread = np.sqrt(_ROUGHNESS**2 + (0.04 * doubt) ** 2 + variance[voters] / 2)
    above = (seen[voters] + changes[:, None] - np.log(landmarks["floor"][voters])) / spread
    on, off = _ON * np.exp(-(above**2) / 2) / (2.5 * spread), np.where(above > 0, 1.0, _BELOW)
    # Neighbours and repeats of one landmark are not independent witnesses.
    belief = np.log(on + off).sum(1) / (3 + len(spread) / 20) - ((changes - nearer) / doubt) ** 2 / 2
    best, weights = belief.argmax(), np.zeros(len(landmarks))
    unclear = np.average((changes - changes[best]) ** 2, weights=np.exp(belief - belief[best]))
    shares = on[best] / (on[best] + off[best]) / spread**2
    weights[voters] = shares / (shares.sum() + 100) * max(1 / (unclear + _BEST**2) - doubt**-2, 0)
    return weights
