"""Images, wheels and an IMU in; odometry and TF out."""

import time
from collections import Counter, deque
from collections.abc import Callable
from functools import partial
from itertools import chain
from statistics import median

from epivot.odometry import Estimate, Odometry, Reason, Source, State
from epivot_ros.camera_input import Arrival
from epivot_ros.diagnostics import Status, engine_status, steady_timer
from epivot_ros.lifecycle import ManagedNode
from epivot_ros.mounts import Mounts
from epivot_ros.process import run, serve
from vot_node.aids import Aids
from vot_node.base_motion import BaseMotion
from vot_node.cameras import Cameras
from vot_node.outputs import Outputs
from vot_node.sequence import Turn
from vot_node.settings import VotSettings
from vot_node.tf_output import TfOutput

_OFTEN = 15  # frames
_IMU_PATIENCE_NS = _CLOCK_JUMP_NS = 1_000_000_000
_CAUSES = {
    Reason.FROZEN: "the camera's driver repeats one image",
    Reason.NO_IMAGES: "only the wheels or the IMU go on",
}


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
        self._carried = False  # by other sensors than the first camera, since the last diagnostics
        self._first_frame_ns, self._fast_ns = 0, -1
        self._reset()
        serve(self, "reset_odom", self._reset)
        serve(self, "pause_odom", lambda: setattr(self, "_paused", True))
        serve(self, "resume_odom", lambda: setattr(self, "_paused", False))

    def activate(self) -> None:
        self._mounts = Mounts(self)
        self._aids = Aids(self, self.settings, self._mounts, self._on_imu)
        self._cameras = Cameras(self, self.settings, self._mounts, self._aids, self._track, self._coast)
        self._tf = TfOutput(self, self.settings, self._mounts) if self.settings.publish_tf else None
        steady_timer(self, 1.0, self._outputs.publish_path)

    def release(self) -> None:
        vars(self).pop("_odometry", None)

    def statuses(self) -> list[Status]:
        cameras = self._cameras.statuses()
        cameras[0].failed &= not self._carried  # an error means that no pose is published
        self._carried = False
        return [*cameras, self._odometry_status(), engine_status(self._odometry.engines)]

    def _track(self, turn: Turn, arrival: Arrival) -> None:
        if self._paused or self._awaits_imu(turn.stamp_ns):
            return
        frame, own_mount = arrival.load(), self._cameras.mount(turn.camera, turn.stamp_ns)
        if frame is None or own_mount is None:
            return  # guessing the mount would give a wrong pose that looks right
        if frame.source:
            self._odometry.mounts[frame.source] = own_mount
        estimate = self._step(turn, partial(self._odometry.track, frame))
        self._frames += estimate is not None
        if estimate and self._motion and estimate.keyframe and self.settings.publish_cloud:
            self._outputs.publish_cloud(frame, self._motion.odom_T_base @ own_mount)

    def _coast(self, stamp_ns: int) -> None:
        if self._estimate and not self._paused:
            self._carried = True
            self._step(Turn(0, stamp_ns, is_output=True), partial(self._odometry.coast, stamp_ns))

    def _step(self, turn: Turn, advance: Callable[..., Estimate]) -> Estimate | None:
        at_ns, started_s = turn.stamp_ns, time.perf_counter()
        if (base_T_camera := self._cameras.mount(0, at_ns)) is None:
            return None
        self._odometry.base_T_camera = base_T_camera
        if (samples := self._aids.new_samples(at_ns, base_T_camera)) is not None:
            self._odometry.add_imu(samples)
        wheels, covariance = self._aids.wheels_at(at_ns)
        if (step := self._cameras.step(turn.camera)) and step.wheels_ns is None:
            wheels = covariance = None  # what has arrived by now must not decide
        self._estimate = estimate = advance(wheels=wheels, wheel_covariance=covariance)
        self._spent_ms.append(1e3 * (time.perf_counter() - started_s))
        # A camera that is frozen as a whole is one problem, which the state names, and not one a stream.
        self._rejected.append(() if estimate.reason is Reason.FROZEN else estimate.rejected)
        self._motion = motion = self._motion or BaseMotion(base_T_camera, at_ns)
        motion.update(estimate, base_T_camera)
        if turn.is_output:
            self._carried |= turn.camera > 0
            self._outputs.publish(estimate, motion, self._spent_ms[-1])
            if self._tf and not 0 <= self._fast_ns - at_ns < _CLOCK_JUMP_NS:
                self._tf.publish(at_ns, motion.odom_T_base)
        return estimate

    def _on_imu(self) -> None:
        """Of the samples that came while a frame was tracked, only the newest gets a pose."""
        self._aids.collect()
        if not (self._estimate and self._motion) or self._paused:
            return
        mount = self._motion.base_T_camera
        if (samples := self._aids.new_samples(self._estimate.stamp_ns, mount)) is None:
            return
        self._odometry.add_imu(samples)
        at_ns = int(samples.stamps_ns[-1]) if len(samples.stamps_ns) else 0
        is_new = at_ns > self._estimate.stamp_ns and not 0 <= self._fast_ns - at_ns < _CLOCK_JUMP_NS
        if is_new and (estimate := self._odometry.extrapolate(at_ns)):
            self._fast_ns, (odom_T_base, twist) = at_ns, self._motion.of(estimate)
            self._outputs.publish_fast(estimate, odom_T_base, twist, mount)
            if self._tf:
                self._tf.publish(at_ns, odom_T_base)

    def _awaits_imu(self, frame_ns: int) -> bool:
        """Starting without it would make the pose jump when `odom` is levelled."""
        if self._estimate or self.settings.lockstep or not self._aids.expects_imu:
            return False
        self._first_frame_ns = self._first_frame_ns or frame_ns
        return 0 <= frame_ns - self._first_frame_ns < _IMU_PATIENCE_NS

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
                cause = _CAUSES.get(estimate.reason, "the images give no motion")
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
        base, optical, mount = (
            self.settings.base_frame,
            self._cameras.first.optical_frame,
            self._cameras.mount(),
        )
        if optical is not None and mount is None:
            self._mounts.follow_tf()
            root = self._mounts.robot_base(optical)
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
