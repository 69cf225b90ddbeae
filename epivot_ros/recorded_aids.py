"""A recording's wheel odometry and IMU, published ahead of the images that need them."""

import numpy as np
from rclpy.node import Node

from epivot.geometry import Pose, between, invert
from epivot.recordings import Recording
from epivot.recordings.inertial import SampleWindow
from epivot_ros.aid_output import AidOutput
from epivot_ros.lockstep import Step


class RecordedAids:
    def __init__(self, node: Node, recording: Recording, base: str, lockstep: bool) -> None:
        self._recording = recording
        self._wheels, self._imu = recording.wheels, recording.imu
        self.exist = bool(self._wheels or self._imu)
        self._output = AidOutput(node, base, lockstep, wheels=bool(self._wheels), imu=bool(self._imu))
        self._window = SampleWindow()
        self._next_pose = 0

    def mounts(self, stamp_ns: int, base_T_camera: Pose) -> dict[str, Pose]:
        """The IMU's place at that time, if there is one. A head may turn the camera without it."""
        if self._imu is None or (imu_T_camera := self._recording.imu_T_camera(stamp_ns)) is None:
            return {}
        return {self._output.imu_frame: base_T_camera @ invert(imu_T_camera)}

    def publish(self, step: Step) -> Step:
        """What `epivot track` gives the odometry by that step. Returns the step with the last stamps."""
        at_ns, window = step.stamp_ns, self._window
        window.advance(at_ns)
        if window.is_first and self._wheels:
            self._next_pose = int(np.searchsorted(self._wheels.stamps_ns, window.after_ns))
        if self._imu:
            samples = self._imu.between(window.after_ns, window.until_ns)
            self._output.publish_imu(samples)
            step = step._replace(imu_ns=int(samples.stamps_ns[-1]) if len(samples.stamps_ns) else None)
        if wheels := self._wheels:
            # One pose more, so that the stamp lies between two, unless a gap lies between them.
            covered = wheels.at(at_ns) is not None
            end = min(int(np.searchsorted(wheels.stamps_ns, at_ns)) + covered, len(wheels))
            for index in range(self._next_pose, end):
                self._publish_pose(index)
            self._next_pose = max(end, self._next_pose)
            step = step._replace(wheels_ns=int(wheels.stamps_ns[self._next_pose - 1]) if covered else None)
        return step

    def _publish_pose(self, index: int) -> None:
        assert self._wheels
        stamps_ns, poses, before = self._wheels.stamps_ns, self._wheels.poses, max(index - 1, 0)
        at_ns, step_s = int(stamps_ns[index]), (stamps_ns[index] - stamps_ns[before]) / 1e9
        if step_s or not index:  # a repeated stamp would look like a clock that starts again
            twist = between(poses[before], poses[index]) / (step_s or 1)
            self._output.publish_wheels(at_ns, poses[index], twist, self._recording.wheel_covariance(at_ns))
