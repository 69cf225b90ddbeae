"""Colour and depth in; odometry and TF out."""

import time
from collections import deque
from statistics import median

from epivot.geometry import Pose, invert
from epivot.odometry import Estimate, Odometry, State
from epivot_ros.camera_input import Arrival, CameraInput
from epivot_ros.diagnostics import Status, engine_status, steady_timer
from epivot_ros.lifecycle import ManagedNode
from epivot_ros.process import run, serve
from vot_node.aids import Aids
from vot_node.outputs import Outputs
from vot_node.settings import VotSettings
from vot_node.tf_output import TfOutput


class VotNode(ManagedNode[VotSettings]):
    _odom_T_start: Pose | None  # the camera at the first frame: odom is where the base was then
    _estimate: Estimate | None

    def __init__(self) -> None:
        super().__init__("vot_node", VotSettings())

    def configure(self) -> None:
        self._odometry = Odometry(self.settings.odometry)
        self._outputs = Outputs(self, self.settings)
        self._spent_ms: deque[float] = deque(maxlen=100)
        self._paused, self._frames = False, 0
        self._reset()
        serve(self, "reset_odom", self._reset)
        serve(self, "pause_odom", lambda: setattr(self, "_paused", True))
        serve(self, "resume_odom", lambda: setattr(self, "_paused", False))

    def activate(self) -> None:
        self._camera = CameraInput(
            self, self.settings, self._track, catches_up=True, ready=lambda _: self._mount() is not None
        )
        self._aids = Aids(self, self.settings, self._camera.mounts)
        self._tf = TfOutput(self, self.settings, self._camera.mounts) if self.settings.publish_tf else None
        steady_timer(self, 1.0, self._outputs.publish_path)

    def release(self) -> None:
        vars(self).pop("_odometry", None)

    def statuses(self) -> list[Status]:
        return [self._camera.status(), self._odometry_status(), engine_status(self._odometry.engines)]

    def _track(self, arrival: Arrival) -> None:
        frame = None if self._paused else arrival.load()
        base_T_camera = self._mount()
        if frame is None or base_T_camera is None:
            return  # guessing the mount would give a wrong pose that looks right
        if self._odom_T_start is None:
            self._odom_T_start = base_T_camera
        started_s = time.perf_counter()
        self._odometry.base_T_camera = base_T_camera
        wheels, gyro = self._aids.at(frame.stamp_ns, base_T_camera)
        self._estimate = estimate = self._odometry.track(frame, wheels=wheels, gyro=gyro)
        self._spent_ms.append(1e3 * (time.perf_counter() - started_s))
        self._frames += 1
        odom_T_camera = self._odom_T_start @ estimate.odom_T_camera
        odom_T_base = odom_T_camera @ invert(base_T_camera)
        self._outputs.publish(estimate, odom_T_base, base_T_camera, self._spent_ms[-1])
        if self._tf:
            self._tf.publish(frame.stamp_ns, odom_T_base)
        if self.settings.publish_cloud and estimate.keyframe:
            self._outputs.publish_cloud(frame, odom_T_camera)

    def _mount(self) -> Pose | None:
        optical = self._camera.optical_frame
        return None if optical is None else self._camera.mounts.lookup(self.settings.frame_id, optical)

    def _reset(self) -> None:
        self._odometry.reset()
        self._outputs.start_afresh()
        self._odom_T_start = self._estimate = None

    def _odometry_status(self) -> Status:
        status = Status("odometry", "waiting for the first frame", {"frames": self._frames})
        if estimate := self._estimate:
            status.summary, status.values["sensors"] = estimate.state.value, estimate.sensors.value
            status.values["median time (ms)"] = f"{median(self._spent_ms):.1f}"
            status.values["longest time (ms)"] = f"{max(self._spent_ms):.1f}"
            if estimate.state is State.LOST:
                status.problems.append("lost: the images show no motion that fits, so the covariance grows")
            if not estimate.scale_measured:
                status.problems.append("no depth has been seen, so distances rest on a guess")
        status.problems += self._aids.problems() + (self._tf.problems() if self._tf else [])
        if self._paused:
            status.problems.append("paused: call resume_odom")
        base, optical, mount = self.settings.frame_id, self._camera.optical_frame, self._mount()
        if optical is not None and mount is None:
            self._camera.mounts.follow_tf()
            root = [*self._camera.mounts.ancestors(optical)][-1]
            choice = f", or set frame_id:={root}" if root != optical else ""
            status.problems.append(f"no TF from {base!r} to {optical!r}: publish the camera's mount{choice}")
            status.failed = True
        elif mount is not None and mount[2, 2] > 0.99:
            status.problems.append(
                f"by TF the camera looks straight up from {base!r}: {optical!r} must be an optical frame, "
                "with z forward, and frame_id a body frame, with z up"
            )
        return status


def main() -> int:
    return run(VotNode)
