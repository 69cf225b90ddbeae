"""Keeps moving things out of the views, and knows when one may have swayed the pose all the same."""

from epivot.frame import Sensors
from epivot.geometry import invert
from epivot.odometry.atlas import Atlas
from epivot.odometry.intruders import Intruders
from epivot.odometry.kernels import Image
from epivot.odometry.motion import Fix
from epivot.odometry.movers import Movers
from epivot.odometry.prediction import Expectation
from epivot.odometry.search import is_vague
from epivot.odometry.view import View

_TRACE, _NOTABLE, _LARGE = 0.03, 0.15, 0.25  # of the image
_LARGEST = 0.5  # when more than this seems to move, it may be the pose that is wrong
_NEARLY_ALL = 0.7  # and when this much does, too little is left to align
_WORSE, _LEARNING = 0.72, 0.02  # a share of the usual agreement, and of the way that it follows a frame's
_WARY_S, _SWAYED_S = 3.0, 1.0  # how long each lasts


class Lookout:
    """Depth shows a moving thing at once. Colour shows it only by its flow, after it has had time to pull."""

    def __init__(self, atlas: Atlas) -> None:
        self._atlas, self._intruders, self._movers = atlas, Intruders(), Movers()
        self._watched: View | None = None
        self._inverse_depth: Image | None = None
        self._agreements: dict[Sensors | None, float] = {}  # what is usual
        self._hidden = 0.0  # the share of the previous view that depth found moving
        self._wary_s = self._swayed_s = 0.0  # the time left of each

    @property
    def swayed(self) -> bool:
        return self._swayed_s > 0

    def cleared(self, view: View, expected: Expectation, elapsed_s: float) -> View:
        self._wary_s, self._swayed_s = self._wary_s - elapsed_s, self._swayed_s - elapsed_s
        close = view.in_a_stream and not is_vague(expected.step, view)
        view = self._cleared_by_depth(view, expected, elapsed_s, close)
        return self._cleared_by_colour(view, elapsed_s, close)

    def look_back(self, view: View, fix: Fix | None, placed: bool) -> None:
        """Once the atlas has moved, see what moved otherwise."""
        if self._inverse_depth is not None:
            map_T_depth = self._atlas.map_T_camera @ invert(view.lag.pose)
            self._intruders.remember(self._inverse_depth, map_T_depth, placed)
            if fix and self._fits_worse(view, fix):
                self._wary_s = _WARY_S
                if not view.contrast:  # there is no flow to tell why
                    self._swayed_s = _SWAYED_S
        if fix and fix.obscured:  # too slow to show by its flow, a thing still hides the scene
            self._swayed_s = _SWAYED_S
        if self._watched and (key := self._atlas.key):
            self._movers.look(self._watched, self._atlas.map_T_camera, key.typical_inverse_depth)

    def _fits_worse(self, view: View, fix: Fix) -> bool:
        """Whether the images agree much less than they used to, as when they pull two ways."""
        usual = self._agreements.get(view.sensors, fix.agreement)
        self._agreements[view.sensors] = usual + _LEARNING * (fix.agreement - usual)
        unexplained = view.hidden < _NOTABLE and self._intruders.changed > 2 * _TRACE
        return unexplained and fix.agreement < _WORSE * usual

    def _cleared_by_depth(self, view: View, expected: Expectation, elapsed_s: float, close: bool) -> View:
        if view.inverse_depth and close:
            self._inverse_depth = view.inverse_depth[view.rough]
            map_T_depth = self._atlas.map_T_camera @ expected.step.pose @ invert(view.lag.pose)
            moving = self._intruders.find(
                self._inverse_depth, view.lenses[view.rough], map_T_depth, elapsed_s
            )
        else:
            self._inverse_depth, moving = None, None
            self._intruders.forget()
        hidden = self._intruders.proven
        if hidden > _NOTABLE:
            self._wary_s = _WARY_S
        # A large thing does not vanish from one frame to the next, so depth has lost sight of it.
        if hidden > _LARGEST or self._intruders.misled or self._hidden > max(_LARGE, 2 * hidden):
            self._swayed_s = _SWAYED_S
        elif self.swayed and hidden > _TRACE:  # the pose may be following the rest of it
            self._swayed_s = max(self._swayed_s, _SWAYED_S / 2)
        self._hidden = hidden
        return view if moving is None or moving.mean() > _NEARLY_ALL else view.without(moving)

    def _cleared_by_colour(self, view: View, elapsed_s: float, close: bool) -> View:
        # With depth, the flow is worth its cost only while something is about that may slip through.
        if view.contrast and close and (not view.inverse_depth or self._wary_s > 0 or self.swayed):
            self._watched, moving = view, self._movers.expected(elapsed_s)
        else:
            self._watched, moving = None, None
            self._movers.forget()
        if moving is not None and moving.mean() > _NOTABLE:
            self._swayed_s = _SWAYED_S
        return view if moving is None or moving.mean() > _NEARLY_ALL else view.without(moving)
