"""What a run of the odometry leaves for its figures and its report."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from epivot.frame import Sensors
from epivot.geometry import Array, Pose, distance_m, invert
from epivot.odometry import Estimate
from epivot.trajectory import Trajectory


@dataclass
class TrackLog:
    """One entry a frame."""

    poses: list[tuple[int, Pose]] = field(default_factory=list)
    sensors: list[Sensors] = field(default_factory=list)
    states: list[str] = field(default_factory=list)
    milliseconds: list[float] = field(default_factory=list)
    # Only `add_estimate` fills the rest.
    covariances: list[Array] = field(default_factory=list)
    masked: list[float] = field(default_factory=list)
    reasons: Counter[tuple[str, str]] = field(default_factory=Counter)  # frames, by state and reason
    rejected: Counter[str] = field(default_factory=Counter)  # frames in which a source was frozen or outvoted

    def add(self, stamp_ns: int, pose: Pose, sensors: Sensors, state: str, milliseconds: float) -> None:
        self.poses.append((stamp_ns, pose))
        self.sensors.append(sensors)
        self.states.append(state)
        self.milliseconds.append(milliseconds)

    def add_estimate(self, estimate: Estimate, milliseconds: float) -> None:
        state = estimate.state.value
        self.add(estimate.stamp_ns, estimate.odom_T_camera, estimate.sensors, state, milliseconds)
        self.covariances.append(estimate.covariance)
        self.masked.append(estimate.masked)
        self.reasons[state, estimate.reason.value] += 1
        self.rejected.update(source.value for source in estimate.rejected)

    @property
    def position_sigmas_cm(self) -> Array:
        return 100 * np.sqrt(np.trace(np.array(self.covariances)[:, :3, :3], axis1=1, axis2=2))

    @property
    def trajectory(self) -> Trajectory:
        return Trajectory.from_poses(self.poses)

    @property
    def length_m(self) -> float:
        """In the order of tracking, which is not that of the stamps if the clock was set back."""
        return sum(distance_m(invert(start) @ end) for (_, start), (_, end) in pairwise(self.poses))

    def account(self, state: str) -> str:
        """How many frames were in a state, and why."""
        reasons = [f"{count} {why}" for (each, why), count in self.reasons.most_common() if each == state]
        return f"{self.states.count(state)}" + (f" ({', '.join(reasons)})" if reasons else "")
