"""Scale for colour alone, from a camera's known height: some landmarks lie on the floor, and none below."""

import numpy as np

from epivot.geometry import Array

_ROUGHNESS = 0.015  # relative error of the depth at which a ray meets the floor
_SHARE = 0.25
_BELOW = 0.1
_TEMPER = 3.0, 20.0
_BEST = 0.02
_LEAST = 0.08


def floor_weights(landmarks: np.ndarray, nearer: float, nearer_spread: float) -> Array:
    """How firmly to hold each landmark to the floor.

    Other evidence says that the logarithms of their inverse depths should all grow by `nearer`.
    """
    seen, variance = landmarks["triangulated"].T
    chosen = (landmarks["floor"] > 0.1) & (variance < 0.1**2)
    doubt = float(np.clip(nearer_spread, _LEAST, 0.4))
    changes = nearer + doubt * np.linspace(-3, 3, 81)
    spread = np.sqrt(_ROUGHNESS**2 + (0.04 * doubt) ** 2 + variance[chosen] / 2)
    above = (seen[chosen] + changes[:, None] - np.log(landmarks["floor"][chosen])) / spread
    on = _SHARE * np.exp(-(above**2) / 2) / (2.5 * spread)
    off = np.where(above > 0, 1.0, _BELOW)
    # Neighbours and repeats of one landmark are not independent witnesses.
    belief = (
        np.log(on + off).sum(1) / (_TEMPER[0] + len(spread) / _TEMPER[1])
        - ((changes - nearer) / doubt) ** 2 / 2
    )
    best, weights = belief.argmax(), np.zeros(len(landmarks))
    variance = np.average((changes - changes[best]) ** 2, weights=np.exp(belief - belief[best]))
    share = on[best] / (on[best] + off[best]) / spread**2
    weights[chosen] = share / (share.sum() + 100) * max(1 / (variance + _BEST**2) - doubt**-2, 0)
    return weights
