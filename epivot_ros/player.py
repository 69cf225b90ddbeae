"""Plays a recording as a robot, and writes down the odometry that comes back."""

import logging
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta
from nav_msgs.msg import Odometry
from rclpy.node import Node

from epivot.errors import InputError
from epivot.geometry import BODY_T_OPTICAL, Pose, invert
from epivot.recordings import open_recording
from epivot.recordings.decoding import stamp_ns
from epivot.settings import Settings
from epivot.trajectory import Trajectory, compare
from epivot_ros import messages, qos
from epivot_ros.aid_output import AidOutput
from epivot_ros.camera_output import CameraOutput
from epivot_ros.diagnostics import Diagnostics, Status, restart, steady_timer
from epivot_ros.lockstep import Leader
from epivot_ros.parameters import Parameters
from epivot_ros.process import Finished, log_to_ros, run

log = logging.getLogger("epivot_ros.player")

_LAST_POSE_PATIENCE_S = 5.0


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
            calibration=Path(settings.calibration).expanduser() if settings.calibration else None,
            depth_scale=settings.depth_scale or None,
            colour_topic=settings.colour_topic or None,
            depth_topic=settings.depth_topic or None,
            fov_deg=settings.fov or None,
            time_unit=settings.time_unit or None,
            base_frame=settings.base_frame or None,
        )
        self._frames = self._recording.frames()
        self._next = next(self._frames, None)
        self._output = Path(settings.output).expanduser() if settings.output else None
        if self._output:
            self._output.touch()  # a bad path should fail now, not after the whole recording
        self._poses: list[tuple[int, Pose]] = []
        self._played, self._played_ns = 0, 0
        self._due_s = 0.0

        lockstep = settings.followers > 0
        self._moves = self._recording.mount_moves
        self._camera = CameraOutput(
            self, None if self._moves else self._mount(0), lockstep, settings.frame_id
        )
        self._aids = AidOutput(self, self._recording, self._camera.base, self._camera.optical)
        self._leader = Leader(self, settings.followers, self._schedule)
        self._timer = steady_timer(self, 0.1, self._play)
        self.create_subscription(Odometry, "odom", self._on_odometry, qos.output(lockstep))
        Diagnostics(self, self._statuses)

    def destroy_node(self) -> None:
        """Ctrl-C keeps what was tracked so far."""
        if self._output and self._poses:
            Trajectory.from_poses(self._poses).write(self._output)
        super().destroy_node()

    def _play(self) -> None:
        frame = self._next
        if frame is None:
            raise self._finish()
        if not self._played and not self._settings.followers and not self._camera.has_audience:
            return
        self._timer.cancel()
        self._played_ns = frame.stamp_ns
        self._leader.expect(frame.stamp_ns)
        self._publish_mount()
        self._aids.publish_until(frame.stamp_ns)
        self._camera.publish(frame)
        self._played += 1
        self._next = next(self._frames, None)  # decoded while the followers work
        if not self._leader.missing:
            self._schedule()

    def _mount(self, at_ns: int) -> Pose:
        """A camera that is on no robot stands level, and is its own base."""
        mount = self._recording.base_T_camera(at_ns)
        return BODY_T_OPTICAL if mount is None else mount

    def _publish_mount(self) -> None:
        if self._moves:
            at_ns = self._played_ns
            self._camera.publish_mount(at_ns, self._mount(at_ns), *self._aids.mounts(at_ns))

    def _schedule(self) -> None:
        now_s = time.monotonic()
        if self._next is None:
            restart(self._timer, 0 if self._has_last_pose() else _LAST_POSE_PATIENCE_S)
            return
        gap_s = max(self._next.stamp_ns - self._played_ns, 0) / 1e9
        # A short delay is made up for; after a long one, such as a node's start, the pace starts afresh.
        self._due_s = self._due_s if now_s - self._due_s < 1 else now_s
        self._due_s += gap_s / self._settings.rate if self._settings.rate else 0
        restart(self._timer, self._due_s - now_s)

    def _on_odometry(self, message: Odometry) -> None:
        if (odom_T_base := messages.read_pose(message.pose.pose)) is not None:
            at_ns = stamp_ns(message)
            start_T_odom = invert(self._mount(self._poses[0][0] if self._poses else at_ns))
            self._poses.append((at_ns, start_T_odom @ odom_T_base @ self._mount(at_ns)))
        if self._next is None and self._has_last_pose():
            raise self._finish()

    def _has_last_pose(self) -> bool:
        return bool(self._poses) and self._poses[-1][0] == self._played_ns

    def _finish(self) -> Finished:
        summary = f"Played {self._played} frames and received {len(self._poses)} poses"
        if self._poses and (truth := self._recording.ground_truth):
            with suppress(InputError):  # ground truth of another time
                summary += f"; ATE {100 * compare(Trajectory.from_poses(self._poses), truth).ate_m:.2f} cm"
        for name, fact in self._recording.facts.items():
            log.info("%s: %s", name, fact)
        log.info("%s", summary)
        return Finished()

    def _statuses(self) -> list[Status]:
        status = Status("recording", "playing", {"frames": self._played, "poses": len(self._poses)})
        if not self._played:
            status.problems.append("waiting for a subscriber to the images")
        elif self._leader.missing:  # /tf is not latched, and a node reads it only once it has found the need
            self._publish_mount()
        status.problems += self._leader.problems()
        return [status]


def main() -> int:
    return run(Player)


if __name__ == "__main__":
    raise SystemExit(main())
