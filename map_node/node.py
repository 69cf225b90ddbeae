"""Colour, depth and odometry in; the robot's place in a map, an occupancy grid and a scan out."""

import logging
import os
from collections import deque
from itertools import takewhile

import numpy as np
from geometry_msgs.msg import PoseWithCovarianceStamped
from nav_msgs.msg import Odometry

from epivot import geometry
from epivot.errors import EpivotError
from epivot.geometry import Pose, invert
from epivot.mapping import Location, Map, Mapper, OccupancyMapper
from epivot.mapping.obstacles import Scanner
from epivot.recordings.decoding import frame_id, stamp_ns
from epivot_ros import messages
from epivot_ros.camera_input import Arrival, CameraInput
from epivot_ros.diagnostics import Status, engine_status, restart, steady_timer
from epivot_ros.graph import why_silent
from epivot_ros.lifecycle import ManagedNode
from epivot_ros.process import run, serve
from map_node.odometry_feed import OdometryFeed, starts_afresh
from map_node.outputs import Outputs
from map_node.settings import MapSettings

log = logging.getLogger(__name__)

_NICENESS = 5
_KEPT_FRAMES = 30  # undecoded, for the poses that come after their image
_STOPPED_NS = 3_000_000_000
_TF_LAG_NS = 200_000_000  # by then TF has the odometry's pose too
_GRID_PERIOD_S, _KEYFRAMES_AT_ONCE = 1.0, 40


class MapNode(ManagedNode[MapSettings]):
    def __init__(self) -> None:
        super().__init__("map_node", MapSettings())

    def configure(self) -> None:
        if not self.settings.lockstep:  # on a busy machine the odometry comes first
            os.nice(max(_NICENESS - os.nice(0), 0))
        self._map = Map(self.settings.map, self.settings.library, growing=self.settings.mapping)
        self._mapper, self._occupancy = Mapper(self._map), OccupancyMapper(self._map)
        self._scanner, self._outputs = Scanner(self.settings.grid), Outputs(self, self.settings)
        self._initial: PoseWithCovarianceStamped | None = None
        self._failure, self._grid_revision = "", -1
        serve(self, "reinitialize_global_localization", self._mapper.forget_place)

    def activate(self) -> None:
        self._frames: deque[Arrival] = deque(maxlen=_KEPT_FRAMES)
        self._recent: deque[Odometry] = deque(maxlen=_KEPT_FRAMES)
        self._scanned_ns, self._followed_ns = 0, 0
        self._mapper.restart()  # the robot may have been anywhere while the node was inactive
        self._odometry = OdometryFeed(self, self.settings.lockstep, self._on_odometry)
        self._camera = CameraInput(
            self, self.settings, self._on_frame, catches_up=True, ready=self._has_inputs
        )
        self._camera.mounts.follow_tf()
        self.create_subscription(PoseWithCovarianceStamped, "initialpose", self._on_initial_pose, 1)
        self._grid_timer = steady_timer(self, 0.01, self._update_grid)

    def release(self) -> None:
        if (map_ := vars(self).pop("_map", None)) is not None:
            try:
                with map_:
                    self._mapper.finish()
            except EpivotError as error:
                log.error("%s", error)

    def destroy_node(self) -> None:
        self.release()
        super().destroy_node()

    def statuses(self) -> list[Status]:
        return [self._camera.status(), self._map_status(), engine_status(self._map.network.engines)]

    def _on_frame(self, arrival: Arrival) -> None:
        if self._frames and arrival.stamp_ns <= self._frames[-1].stamp_ns:  # the clock jumped back
            self._frames.clear()
        self._frames.append(arrival)
        self._scan(arrival)
        self._follow()

    def _on_odometry(self) -> None:
        if self.settings.lockstep:
            self._camera.update()
        else:
            self._follow()

    def _has_inputs(self, frame_ns: int) -> bool:
        return self._odometry.has(frame_ns) and self._mount(frame_ns) is not None

    def _follow(self) -> None:
        """Takes every pose whose image has come. Only the last one's image can be looked at."""
        last = None
        for message in self._odometry.take(self._frames[-1].stamp_ns if self._frames else 0):
            if (mount := self._mount(stamp_ns(message))) is not None and self._move(message, mount):
                last = message, mount
        if last is not None:
            self._look(*last)
            if location := self._mapper.location:
                self._publish(*last, location)

    def _move(self, message: Odometry, base_T_camera: Pose) -> bool:
        if (estimate := self._odometry.estimate(message, base_T_camera)) is None:
            return False
        if starts_afresh(message):
            self._mapper.restart()
        self._mapper.base_T_camera, self._followed_ns = base_T_camera, estimate.stamp_ns
        self._mapper.move(estimate)
        if self._mapper.unbroken_since_ns == estimate.stamp_ns:
            self._recent.clear()
        self._recent.append(message)
        return True

    def _look(self, message: Odometry, base_T_camera: Pose) -> None:
        if self._initial is not None:
            self._place(self._initial, base_T_camera)
        arrival = next((one for one in reversed(self._frames) if one.stamp_ns == stamp_ns(message)), None)
        if arrival and self._mapper.due and (frame := arrival.load_rgbd()):
            try:
                self._mapper.look(frame)
                self._map.save()  # retrieval_node must never get a transform that is newer than the file
                self._failure = ""
            except EpivotError as error:  # such as a full disk
                self._failure = str(error)

    def _publish(self, message: Odometry, base_T_camera: Pose, location: Location) -> None:
        at_ns, top = stamp_ns(message), self._top_frame(message)
        covariance = geometry.transform_covariance(base_T_camera, location.covariance)
        self._outputs.publish_pose(at_ns, location.map_T_camera @ invert(base_T_camera), covariance)
        map_T_odom = location.map_T_odom @ self._odometry.steady_T_odom
        self._outputs.publish_transform(at_ns, top, map_T_odom @ self._odom_T_top(top, at_ns))

    def _top_frame(self, odometry: Odometry) -> str:
        """Usually `odom`. A frame has one parent, so the map goes above the top of the robot's TF."""
        above = self._camera.mounts.ancestors(odometry.child_frame_id)[1:]
        return [frame_id(odometry), *takewhile(lambda name: name != self.settings.map_frame_id, above)][-1]

    def _odom_T_top(self, top: str, now_ns: int) -> Pose:
        """Even TF's `odom` is not the messages' frame when a filter or the wheels publish it."""
        earlier = (one for one in reversed(self._recent) if stamp_ns(one) <= now_ns - _TF_LAG_NS)
        past = next(earlier, self._recent[0])
        odom_T_base = messages.read_pose(past.pose.pose)
        base_T_top = self._camera.mounts.lookup(past.child_frame_id, top, stamp_ns(past))
        return np.eye(4) if odom_T_base is None or base_T_top is None else odom_T_base @ base_T_top

    def _scan(self, arrival: Arrival) -> None:
        # A tenth of slack, or a camera at that very rate would lose every other frame to jitter.
        if (
            abs(arrival.stamp_ns - self._scanned_ns) < 0.9e9 / self.settings.scan_rate
            or not self._outputs.wants_scan
        ):
            return
        odometry, mount = self._odometry.newest, self._mount(arrival.stamp_ns)
        if odometry and mount is not None and (frame := arrival.load_rgbd()) and frame.depth_m is not None:
            self._scanned_ns = frame.stamp_ns
            self._outputs.publish_scan(
                frame.stamp_ns, odometry.child_frame_id, self._scanner.scan(frame, mount)
            )

    def _update_grid(self) -> None:
        """A few keyframes at a time, so that a closed loop does not hold up the transform."""
        left = 0
        try:
            left = self._occupancy.update(_KEYFRAMES_AT_ONCE)
            if not left and len(self._map) and self._grid_revision != self._map.revision:
                self._grid_revision = self._map.revision
                self._outputs.publish_grid(self._followed_ns, self._occupancy.grid())
        except EpivotError as error:
            self._failure = str(error)
        restart(self._grid_timer, 0.01 if left else _GRID_PERIOD_S)

    def _on_initial_pose(self, message: PoseWithCovarianceStamped) -> None:
        if frame_id(message) not in ("", self.settings.map_frame_id):
            log.error(
                "initialpose is in %r, and must be in %r", frame_id(message), self.settings.map_frame_id
            )
        elif messages.read_pose(message.pose.pose) is None or not np.isfinite(message.pose.covariance).all():
            log.error("initialpose holds no valid pose")
        else:
            self._initial = message  # it applies to the next frame, since the odometry may not have begun

    def _place(self, message: PoseWithCovarianceStamped, base_T_camera: Pose) -> None:
        self._initial, map_T_base = None, messages.read_pose(message.pose.pose)
        assert map_T_base is not None
        camera_T_axes = invert(geometry.rotation_only(map_T_base) @ base_T_camera)
        variances = np.abs(np.reshape(message.pose.covariance, (6, 6)).diagonal())
        self._mapper.place(
            map_T_base @ base_T_camera, geometry.transform_covariance(camera_T_axes, np.diag(variances))
        )

    def _mount(self, at_ns: int | None = None) -> Pose | None:
        odometry = self._odometry.newest
        return None if odometry is None else self._camera.mount(odometry.child_frame_id, at_ns)

    def _map_status(self) -> Status:
        map_, odometry, located = self._map, self._odometry.newest, self._mapper.location is not None
        status = Status("map", "located, and mapping" if map_.growing else "located")
        status.values |= {
            "located": located,
            "file": map_.file.path,
            "keyframes": len(map_),
            "loops": len(map_.loops),
        }
        if odometry is None:
            status.problems.append(f"no odometry: {why_silent(self, self._odometry.subscription)}")
        elif self._frames and self._frames[-1].stamp_ns - stamp_ns(odometry) > _STOPPED_NS:
            status.problems.append("the odometry has stopped, so no transform is published")
        elif self._mount() is None:
            status.problems.append(f"no image, or no TF from {odometry.child_frame_id!r} to the camera")
        elif not len(map_):
            status.problems.append("a map starts with the first image that has depth")
        elif not located:
            status.problems.append(
                "not located: drive or turn the robot in a mapped place, or publish initialpose"
            )
        if self._failure:
            status.problems.append(self._failure)
            status.failed = True
        return status


def main() -> int:
    return run(MapNode)
