"""Keeps moving things out of the views, and knows when one may have swayed the pose all the same."""

from epivot.odometry.atlas import Atlas
from epivot.odometry.movers import Movers
from epivot.odometry.prediction import Expectation
from epivot.odometry.search import is_vague
from epivot.odometry.view import View

_NOTABLE, _LARGE = 0.15, 0.25  # of the image
_LARGEST = 0.5  # when more than this seems to move, it is the pose that is wrong
_WARY_S, _SWAYED_S = 3.0, 1.0  # how long each lasts


class Lookout:
    """Depth shows a moving thing at once. Colour shows it only by its flow, after it has had time to pull."""

    def __init__(self, atlas: Atlas) -> None:
        self._atlas, self._movers = atlas, Movers()
        self._watched: View | None = None
        self._hidden = 0.0  # the share of the previous view that depth cut out
        self._wary_s = self._swayed_s = 0.0  # the time left of each

    @property
    def swayed(self) -> bool:
        return self._swayed_s > 0

    def cleared(self, view: View, expected: Expectation, elapsed_s: float, commanded: bool) -> View:
        view = self._atlas.cleared(view, expected)
        # A large thing does not vanish from one frame to the next, so depth has lost sight of it.
        escaped, self._hidden = self._hidden > max(_LARGE, 2 * view.hidden), view.hidden
        self._wary_s = _WARY_S if view.hidden > _NOTABLE else self._wary_s - elapsed_s
        # With depth, the flow is worth its cost only while something is about that may slip through.
        wanted = view.contrast and (not view.inverse_depth or self._wary_s > 0 or self.swayed)
        if wanted and not commanded and not is_vague(expected.step, view):
            self._watched, moving = view, self._movers.expected(elapsed_s)
        else:
            self._watched, moving = None, None
            self._movers.forget()
        escaped = escaped or (moving is not None and moving.mean() > _NOTABLE)
        self._swayed_s = _SWAYED_S if escaped else self._swayed_s - elapsed_s
        return view if moving is None or moving.mean() > _LARGEST else view.without(moving)

    def look_back(self) -> None:
        """Once the atlas has moved, see what moved otherwise."""
        if self._watched and (key := self._atlas.key):
            self._movers.look(self._watched, self._atlas.map_T_camera, key.typical_inverse_depth)
