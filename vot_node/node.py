"""Colour and depth in; odometry and TF out."""

import time
from collections import Counter, deque
from itertools import chain
from statistics import median

from epivot.geometry import Pose
from epivot.odometry import Estimate, Odometry, Reason, Source, State
from epivot_ros.camera_input import Arrival, CameraInput
from epivot_ros.diagnostics import Status, engine_status, steady_timer
from epivot_ros.lifecycle import ManagedNode
from epivot_ros.process import run, serve
from vot_node.aids import Aids
from vot_node.base_motion import BaseMotion
from vot_node.outputs import Outputs
from vot_node.settings import VotSettings
from vot_node.tf_output import TfOutput

_OFTEN = 15  # frames


class VotNode(ManagedNode[VotSettings]):
    _motion: BaseMotion | None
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
        base_T_camera = self._mount(arrival.stamp_ns)
        if frame is None or base_T_camera is None:
            return  # guessing the mount would give a wrong pose that looks right
        self._motion = motion = self._motion or BaseMotion(base_T_camera, frame.stamp_ns)
        started_s = time.perf_counter()
        self._odometry.base_T_camera = base_T_camera
        wheels, gyro = self._aids.at(frame.stamp_ns, base_T_camera)
        self._estimate = estimate = self._odometry.track(frame, wheels=wheels, gyro=gyro)
        self._spent_ms.append(1e3 * (time.perf_counter() - started_s))
        # A camera that is frozen as a whole is one problem, which the state names, and not one a stream.
        self._rejected.append(() if estimate.reason is Reason.FROZEN else estimate.rejected)
        self._frames += 1
        motion.update(estimate, base_T_camera)
        self._outputs.publish(estimate, motion, base_T_camera, self._spent_ms[-1])
        if self._tf:
            self._tf.publish(frame.stamp_ns, motion.odom_T_base)
        if self.settings.publish_cloud and estimate.keyframe:
            self._outputs.publish_cloud(frame, motion.odom_T_camera)

    def _mount(self, at_ns: int | None = None) -> Pose | None:
        return self._camera.mount(self.settings.base_frame, at_ns)

    def _reset(self) -> None:
        self._odometry.reset()
        self._outputs.start_afresh()
        self._motion = self._estimate = None
        self._rejected: deque[tuple[Source, ...]] = deque(maxlen=2 * _OFTEN)

    def _odometry_status(self) -> Status:
        status = Status("odometry", "waiting for the first frame", {"frames": self._frames})
        if estimate := self._estimate:
            status.summary, status.values["sensors"] = estimate.state.value, estimate.sensors.value
            status.values["median time (ms)"] = f"{median(self._spent_ms):.1f}"
            status.values["longest time (ms)"] = f"{max(self._spent_ms):.1f}"
            if estimate.state is State.LOST:
                frozen = estimate.reason is Reason.FROZEN
                cause = "the camera's driver repeats one image" if frozen else "the images give no motion"
                status.problems.append(f"lost ({estimate.reason.value}): {cause}, so the covariance grows")
            status.values["masked (%)"] = f"{100 * estimate.masked:.0f}"
            status.problems += [
                f"{source.value} was frozen or outvoted in {count} of the last {len(self._rejected)} frames"
                for source, count in Counter(chain(*self._rejected)).items()
                if source is not Source.NETWORK and count > _OFTEN
            ]
            status.problems += self._odometry.problems
            if not (estimate.scale_measured or self._odometry.problems):
                status.problems.append("no depth has been seen, so distances rest on a guess")
        status.problems += self._aids.problems() + (self._tf.problems() if self._tf else [])
        if self._paused:
            status.problems.append("paused: call resume_odom")
        base, optical, mount = self.settings.base_frame, self._camera.optical_frame, self._mount()
        if optical is not None and mount is None:
            self._camera.mounts.follow_tf()
            root = self._camera.mounts.robot_base(optical)
            choice = f", or set frame_id:={root}" if root else ""
            status.problems.append(f"no TF from {base!r} to {optical!r}: publish the camera's mount{choice}")
            status.failed = True
        elif mount is not None and "optical" in base.lower():
            status.problems.append(f"{base!r} is an optical frame: frame_id must be a body frame, with z up")
        if self._motion and (climb_deg := self._motion.climb_deg):
            status.problems.append(
                f"{base!r} {'climbs' if climb_deg > 0 else 'sinks'} as it moves ahead: unless it flies or is "
                f"carried, the camera looks {5 * round(abs(climb_deg) / 5)}° further "
                f"{'down' if climb_deg > 0 else 'up'} than TF says"
            )
        return status


def main() -> int:
    return run(VotNode)
