"""How an enrolled object stands among the others that a query resembles."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, log_expit

from epivot.retrieval.describe import Description

MOST_OBJECTS = 4  # that are held against each other
_SHAPE_WEIGHT, _COLOUR_WEIGHT = 4.0, 1.7  # of the logarithms of the two squared distances
_LARGEST_MARGIN = 4.0


class Summary(NamedTuple):
    """Unit vectors of one view."""

    category: NDArray[np.float32]  # it hardly sees colours or print
    shape: NDArray[np.float32]
    colours: NDArray[np.uint8]  # times 255

    @classmethod
    def of(cls, view: Description) -> "Summary":
        return cls(view.whitened_token, view.whitened_shape, view.histograms[1])


class Standing(NamedTuple):
    nearest: float  # the log probability that the query is nearer to this object than to its best rival
    isolated: float  # from 0 to 1. An object with enrolled look-alikes is likelier to have others too


def standings(query: Summary, objects: Sequence[Sequence[Summary]]) -> list[Standing]:
    """For each object, from its views."""
    categories, shapes, colours = (
        [np.array([view[field] for view in views], np.float32) for views in objects] for field in range(3)
    )
    nearness = -_SHAPE_WEIGHT * np.log(distances(query.shape, shapes) + 0.01) - _COLOUR_WEIGHT * np.log(
        distances(query.colours.astype(np.float32), colours) / 255**2 + 0.01
    )
    found = []
    for own in range(len(objects)):
        margin = nearness[own] - np.delete(nearness, own).max(initial=nearness[own] - _LARGEST_MARGIN)
        isolated = _isolation(query.category, categories[own], categories[:own] + categories[own + 1 :])
        found.append(Standing(float(log_expit(margin)), isolated))
    return found


def distances(query: NDArray, objects: Sequence[NDArray]) -> NDArray:
    """Squared, to the mean of each object's rows, as in linear discriminant analysis.

    A direction counts for less the more the objects' own views vary along it, as with the side or the light.
    """
    deviations = np.concatenate([views - views.mean(axis=0) for views in objects]).astype(float)
    offsets = query - np.stack([views.mean(axis=0) for views in objects])
    gram, along = deviations @ deviations.T, deviations @ offsets.T
    gram += (gram.trace() / len(gram) + 1e-4) * np.eye(len(gram))
    return np.square(offsets).sum(axis=1) - (along * np.linalg.solve(gram, along)).sum(axis=0)


def _isolation(query: NDArray, own: NDArray, rivals: Sequence[NDArray]) -> float:
    """Judged from the query, whose box may hold a neighbour, and from the object's views."""
    to_query = max((float((views @ query).max()) for views in rivals), default=0) / max(
        (own @ query).max(), 0.2
    )
    to_views = max((float((own @ views.T).max(axis=1).mean()) for views in rivals), default=0)
    return float(expit(np.array([0.7 - to_query, 0.4 - to_views]) / 0.08).mean())
