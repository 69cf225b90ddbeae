"""Plays a recording as a robot, and writes down the odometry that comes back."""

import logging
import time
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray
from msgspec import Meta
from nav_msgs.msg import Odometry
from rclpy.node import Node

from epivot.errors import InputError
from epivot.frame import Frame
from epivot.geometry import BODY_T_OPTICAL, Pose, invert
from epivot.recordings import Recording, open_recording
from epivot.recordings.decoding import stamp_ns
from epivot.recordings.further_frames import FurtherFrames
from epivot.settings import Settings
from epivot.trajectory import Trajectory, compare
from epivot_ros import messages, qos
from epivot_ros.camera_output import CameraOutput
from epivot_ros.diagnostics import Diagnostics, Status, restart, steady_timer
from epivot_ros.lockstep import Leader, Step
from epivot_ros.odom_info import read_start
from epivot_ros.parameters import Parameters
from epivot_ros.process import Finished, log_to_ros, run
from epivot_ros.recorded_aids import RecordedAids

log = logging.getLogger("epivot_ros.player")

_LAST_POSE_PATIENCE_S = 5.0
_BLIND_PERIOD_NS = 50_000_000


class PlayerSettings(Settings, frozen=True):
    recording: Annotated[str, Meta(description="A folder, a video, or a ROS 1 or ROS 2 bag.")] = ""
    calibration: Annotated[str, Meta(description="A calibration file, to replace the recording's.")] = ""
    fov: Annotated[
        float, Meta(ge=0, description="Degrees from left to right, in place of a calibration.")
    ] = 0.0
    time_unit: Annotated[Literal["", "s", "ms", "us", "ns"], Meta(description="Of a folder's stamps.")] = ""
    depth_scale: Annotated[float, Meta(ge=0, description="Depth units a metre; 0 for the recording's.")] = 0.0
    colour_topic: Annotated[str, Meta(description="For a bag with several.")] = ""
    depth_topic: Annotated[str, Meta(description="For a bag with several.")] = ""
    right_topic: Annotated[str, Meta(description="For a stereo pair whose names do not tell.")] = ""
    right_calibration: Annotated[str, Meta(description="A calibration file for the right camera.")] = ""
    base_frame: Annotated[str, Meta(description="The robot's base in a bag's TF; empty to find it.")] = ""
    frame_id: Annotated[str, Meta(min_length=1, description="The name to publish that base by.")] = (
        "base_link"
    )
    output: Annotated[
        str, Meta(description="A TUM file for the camera's trajectory, as `odom` gives it; empty for none.")
    ] = ""
    rate: Annotated[
        float, Meta(ge=0, description="The speed: 1 is as recorded, 0 as fast as lock-step allows.")
    ] = 1.0
    followers: Annotated[
        int, Meta(ge=0, description="How many nodes in lock-step to wait for. 0 plays like a live camera.")
    ] = 0


class Player(Node):
    def __init__(self) -> None:
        super().__init__("epivot_player")
        log_to_ros(self)
        self._settings = settings = Parameters(self, PlayerSettings(), lambda _: "restart the player").read()
        if not settings.recording:
            raise InputError("name a recording: recording:=PATH")
        self._recording = open_recording(
            Path(settings.recording).expanduser(),
            calibration=_path(settings.calibration),
            depth_scale=settings.depth_scale or None,
            colour_topic=settings.colour_topic or None,
            depth_topic=settings.depth_topic or None,
            right_topic=settings.right_topic or None,
            right_calibration=_path(settings.right_calibration),
            fov_deg=settings.fov or None,
            time_unit=settings.time_unit or None,
            base_frame=settings.base_frame or None,
        )
        self._cameras = {"": self._recording, **self._recording.other_cameras}
        self._frames = _in_order(self._recording)
        self._next = next(self._frames, None)
        self._output = _path(settings.output)
        if self._output:
            self._output.touch()  # a bad path should fail now, not after the whole recording
        self._poses: list[tuple[int, Pose]] = []
        self._starts: defaultdict[int, deque[Pose]] = defaultdict(deque)  # `odom_T_start`, by stamp
        self._played, self._played_ns, self._clock_ns = 0, 0, 0
        self._due_s = 0.0

        lockstep = settings.followers > 0
        self._moves = any(one.mount_moves for one in self._cameras.values())
        self._camera = CameraOutput(
            self, None if self._moves else self._mount(0), lockstep, settings.frame_id
        )
        self._aids = RecordedAids(self, self._recording, settings.frame_id, lockstep)
        if calibration := self._recording.imu_calibration:
            noise = ", ".join(f"{name} {value:g}" for name, value in calibration.noise.items())
            log.warning("vot_node takes the IMU's noise from odometry.rig. The recording states %s", noise)
        if not self._moves:
            self._camera.fix(self._mounts(0))
        self._leader = Leader(self, settings.followers, self._schedule)
        self._timer = steady_timer(self, 0.1, self._play)
        self.create_subscription(Odometry, "odom", self._on_odometry, qos.output(lockstep))
        self.create_subscription(DiagnosticArray, "odom_info", self._on_info, qos.output(lockstep))
        Diagnostics(self, self._statuses)

    def destroy_node(self) -> None:
        """Ctrl-C keeps what was tracked so far."""
        if self._output and self._poses:
            self._trajectory().write(self._output)
        super().destroy_node()

    def _play(self) -> None:
        frame = self._next
        if frame is None:
            raise self._finish()
        if not self._played and not self._settings.followers and not self._camera.has_audience:
            return
        self._timer.cancel()
        if self._played and (at_ns := self._next_tick_ns()) < frame.stamp_ns:
            self._clock_ns = at_ns
            self._camera.publish_clock(at_ns)
            self._publish_mounts()
            self._aids.publish(Step(at_ns, None, None, None))
            self._schedule()
            return
        self._played_ns = self._clock_ns = frame.stamp_ns
        self._leader.expect(frame.stamp_ns)
        self._publish_mounts()
        step = Step.of(frame)._replace(camera=list(self._cameras).index(frame.source))
        self._camera.publish(frame, self._aids.publish(step))
        self._played += 1
        self._next = next(self._frames, None)  # decoded while the followers work
        if not self._leader.missing:
            self._schedule()

    def _next_tick_ns(self) -> int:
        """Played like a live robot, the wheels and the IMU go on through a gap in the images."""
        assert self._next
        fills = self._aids.exist and not self._settings.followers
        is_far = self._next.stamp_ns - self._clock_ns > 2 * _BLIND_PERIOD_NS
        return self._clock_ns + _BLIND_PERIOD_NS if fills and is_far else self._next.stamp_ns

    def _mount(self, at_ns: int, camera: str = "") -> Pose:
        """A camera that is on no robot stands level, and is its own base."""
        mount = self._cameras[camera].base_T_camera(at_ns)
        return BODY_T_OPTICAL if mount is None else mount

    def _mounts(self, at_ns: int) -> dict[str, Pose]:
        cameras = {self._camera.frame_id(k): self._mount(at_ns, name) for k, name in enumerate(self._cameras)}
        return cameras | self._aids.mounts(at_ns, self._mount(at_ns))

    def _publish_mounts(self) -> None:
        if self._moves:
            self._camera.publish_mounts(self._clock_ns, self._mounts(self._clock_ns))

    def _schedule(self) -> None:
        now_s = time.monotonic()
        if self._next is None:
            restart(self._timer, 0 if self._has_last_pose() else _LAST_POSE_PATIENCE_S)
            return
        gap_s = max(self._next_tick_ns() - self._clock_ns, 0) / 1e9
        # A short delay is made up for; after a long one, such as a node's start, the pace starts afresh.
        self._due_s = self._due_s if now_s - self._due_s < 1 else now_s
        self._due_s += gap_s / self._settings.rate if self._settings.rate else 0
        restart(self._timer, self._due_s - now_s)

    def _on_odometry(self, message: Odometry) -> None:
        if (odom_T_base := messages.read_pose(message.pose.pose)) is not None:
            self._poses.append((stamp_ns(message), odom_T_base))
        self._finish_if_done()

    def _on_info(self, message: DiagnosticArray) -> None:
        self._starts[stamp_ns(message)].append(read_start(message))
        self._finish_if_done()

    def _finish_if_done(self) -> None:
        if self._next is None and self._has_last_pose():
            raise self._finish()

    def _has_last_pose(self) -> bool:
        has_info = not self._starts or self._played_ns in self._starts
        return bool(self._poses) and self._poses[-1][0] == self._played_ns and has_info

    def _trajectory(self) -> Trajectory:
        """The camera in its own first frame, as `epivot track` gives it, though `odom` may be level."""
        starts = {at_ns: some.copy() for at_ns, some in self._starts.items()}
        first_T_base, odom_T_start, poses = invert(self._mount(self._poses[0][0])), np.eye(4), []
        for at_ns, odom_T_base in self._poses:
            odom_T_start = starts[at_ns].popleft() if starts.get(at_ns) else odom_T_start
            poses.append((at_ns, first_T_base @ invert(odom_T_start) @ odom_T_base @ self._mount(at_ns)))
        return Trajectory.from_poses(poses)

    def _finish(self) -> Finished:
        summary = f"Played {self._played} frames and received {len(self._poses)} poses"
        if self._poses and (truth := self._recording.ground_truth):
            with suppress(InputError):  # ground truth of another time
                summary += f"; ATE {100 * compare(self._trajectory(), truth).ate_m:.2f} cm"
        for name, fact in self._recording.facts.items():
            log.info("%s: %s", name, fact)
        log.info("%s", summary)
        return Finished()

    def _statuses(self) -> list[Status]:
        status = Status("recording", "playing", {"frames": self._played, "poses": len(self._poses)})
        if not self._played:
            status.problems.append("waiting for a subscriber to the images")
        elif self._leader.missing:  # /tf is not latched, and a node reads it only once it has found the need
            self._publish_mounts()
        status.problems += self._leader.problems()
        return [status]


def _in_order(recording: Recording) -> Iterator[Frame]:
    further = FurtherFrames(recording)
    for frame in recording.frames():
        yield from further.before(frame.stamp_ns)
        yield frame


def _path(text: str) -> Path | None:
    return Path(text).expanduser() if text else None


def main() -> int:
    return run(Player)


if __name__ == "__main__":
    raise SystemExit(main())
