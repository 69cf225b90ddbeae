"""What a run of the odometry leaves for its figures and its report."""

from dataclasses import dataclass, field

from epivot.frame import Sensors
from epivot.geometry import Pose
from epivot.trajectory import Trajectory


@dataclass
class TrackLog:
    """One entry a frame."""

    poses: list[tuple[int, Pose]] = field(default_factory=list)
    sensors: list[Sensors] = field(default_factory=list)
    states: list[str] = field(default_factory=list)
    milliseconds: list[float] = field(default_factory=list)

    def add(self, stamp_ns: int, pose: Pose, sensors: Sensors, state: str, milliseconds: float) -> None:
        self.poses.append((stamp_ns, pose))
        self.sensors.append(sensors)
        self.states.append(state)
        self.milliseconds.append(milliseconds)

    @property
    def trajectory(self) -> Trajectory:
        return Trajectory.from_poses(self.poses)
