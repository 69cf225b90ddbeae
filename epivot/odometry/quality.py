"""Whether the images fix a frame's motion, and if they do not, why."""

from epivot.geometry import Array
from epivot.odometry import tuning
from epivot.odometry.estimate import Reason, Source
from epivot.odometry.factors.relative_pose import RelativePose
from epivot.odometry.frontend.observation import Observation
from epivot.odometry.gaussian import is_degenerate

VISUAL = Source.COLOUR, Source.DEPTH, Source.NETWORK


def why_not_tracking(seen: Observation, accepted: list[RelativePose], ambiguity: Array) -> Reason:
    if not seen.unmasked.sensors:
        return Reason.FROZEN if seen.frozen else Reason.BLANK
    if not any(factor.source in VISUAL for factor in accepted):
        return Reason.OUTVOTED if seen.factors else Reason.NO_MATCH
    if seen.cut:
        return Reason.NO_MATCH
    if is_degenerate([each.information for each in accepted if each.source in (*VISUAL, Source.FLOOR)]):
        return Reason.DEGENERATE
    return Reason.AMBIGUOUS if ambiguity.trace() > (tuning.DEGENERATE_SIGMA / 2) ** 2 else Reason.NONE
