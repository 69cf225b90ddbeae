"""A run as a file for the Rerun viewer: images, masks, path, cloud, loops and objects on one time line.

Everything hangs under `world`, whose z is up. `world/odom` is the frame of the odometry's poses.
"""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np
import rerun as rr
import rerun.blueprint as rrb
from matplotlib.colors import to_rgb

from epivot import geometry
from epivot.errors import InputError
from epivot.frame import Frame
from epivot.geometry import BODY_T_OPTICAL, Pose, invert
from epivot.odometry import Estimate, State
from epivot.report import charts
from epivot.report.views import MASK_RGB, mask_over, small_view
from epivot.trajectory import Trajectory, compare

if TYPE_CHECKING:
    from epivot.mapping import Map

_CAMERA = "world/odom/camera"
_CLOUD_STEP_PX, _CLOUD_RANGE_M = 4, 6.0
_CLOUD_SPACING_M, _CLOUD_SPACING_RAD = 0.25, 0.3  # between the keyframes whose depth makes up the cloud


class RerunFile:
    """Call `add_frame` for each frame, then `add_path` or `add_map`. It opens no connection."""

    def __init__(self, path: Path, odometry_cloud: bool = True) -> None:
        self._stream = rr.RecordingStream("epivot")
        self._stream.save(path, _layout())
        self._odometry_cloud, self._cloud_pose = odometry_cloud, np.full((4, 4), np.nan)
        self._poses: list[tuple[int, Pose]] = []
        self._degraded: list[int] = []
        self._status = ""
        classes = [(0, "used", (0, 0, 0, 0)), (1, "ignored", MASK_RGB)]
        self._stream.log("world", rr.ViewCoordinates.RIGHT_HAND_Z_UP, static=True)
        self._stream.log(f"{_CAMERA}/mask", rr.AnnotationContext(classes), static=True)

    def __enter__(self) -> "RerunFile":
        return self

    def __exit__(self, *_: object) -> None:
        self._stream.disconnect()

    def add_frame(self, frame: Frame, estimate: Estimate) -> None:
        view, pose, log = small_view(frame), estimate.odom_T_camera, self._stream.log
        if estimate.state is not State.TRACKING:
            self._degraded.append(len(self._poses))
        self._poses.append((frame.stamp_ns, pose))
        self._set_time(frame.stamp_ns)
        self._add_images(view, estimate)
        log(_CAMERA, _transform(pose))
        log("sigma_cm", rr.Scalars(100 * np.sqrt(np.trace(estimate.covariance[:3, :3]))))
        log("masked_percent", rr.Scalars(100 * estimate.masked))
        if (status := _status(estimate)) != self._status:
            self._status = status
            log("state", rr.TextLog(status, level="INFO" if estimate.state is State.TRACKING else "WARN"))
        step = invert(self._cloud_pose) @ pose
        near = geometry.distance_m(step) < _CLOUD_SPACING_M and geometry.angle_rad(step) < _CLOUD_SPACING_RAD
        if self._odometry_cloud and estimate.keyframe and not near and (cloud := _cloud(view, pose)):
            self._cloud_pose = pose
            log(f"world/odom/cloud/{len(self._poses)}", cloud)

    def add_path(self, base_T_camera: Pose | None, truth: Trajectory | None) -> None:
        """After `track`. The world is where the robot, or else the camera, started."""
        world_T_odom = BODY_T_OPTICAL if base_T_camera is None else base_T_camera
        self._stream.log("world/odom", _transform(world_T_odom), static=True)
        path = Trajectory.from_poses((stamp_ns, world_T_odom @ pose) for stamp_ns, pose in self._poses)
        self._add_paths(path, truth)

    def add_map(self, map_: "Map", path: Trajectory, truth: Trajectory | None) -> None:
        """After `map`. The world is the map's frame, and `path` the optimised poses in it."""
        from epivot.mapping.objects import ObjectPlaces

        for stamp_ns, odom_T_camera in self._poses:
            if (map_T_camera := path.at(stamp_ns)) is not None:
                self._set_time(stamp_ns)
                self._stream.log("world/odom", _transform(map_T_camera @ invert(odom_T_camera)))
        self._add_paths(path, truth)
        stamps_ns = {}
        for number in np.flatnonzero(map_.joined).tolist():
            frame = map_.keyframe(number).frame
            stamps_ns[number] = frame.stamp_ns
            if cloud := _cloud(frame, map_.poses[number]):
                self._add_at(frame.stamp_ns, f"world/cloud/{number}", cloud)
        for number, edge in enumerate(map_.loops):
            if edge.a in stamps_ns:
                ends = map_.poses[[edge.a, edge.b], :3, 3]
                line = rr.LineStrips3D([ends], colors=to_rgb(charts.RED), radii=rr.Radius.ui_points(2))
                self._add_at(stamps_ns[max(edge.a, edge.b)], f"world/loops/{number}", line)
        for one in ObjectPlaces(map_.file).objects():
            box = rr.Boxes3D(
                centers=one.position_m,
                sizes=one.placement.extents_m,
                quaternions=geometry.quaternion(geometry.make_pose(one.rotation, np.zeros(3))),
                labels=one.name,
                colors=to_rgb(charts.GREEN),
            )
            self._add_at(one.stamp_ns, f"world/objects/{one.id}", box)

    def _add_images(self, view: Frame, estimate: Estimate) -> None:
        camera, log = view.camera, self._stream.log
        size = camera.width, camera.height
        log(_CAMERA, rr.Pinhole(image_from_camera=camera.matrix, resolution=size, image_plane_distance=0.2))
        colour: rr.AsComponents = rr.Clear(recursive=False)
        depth = colour
        if view.rgb is not None:
            jpeg = cv2.imencode(".jpg", view.rgb[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 80])[1]
            colour = rr.EncodedImage(contents=jpeg.tobytes(), media_type="image/jpeg")
        if view.depth_m is not None:
            png = cv2.imencode(".png", (1e3 * view.depth_m).clip(0, 65535).astype(np.uint16))[1]
            depth = rr.EncodedDepthImage(png.tobytes(), media_type="image/png", meter=1e3)
        log(f"{_CAMERA}/colour", colour)
        log(f"{_CAMERA}/depth", depth)
        log(f"{_CAMERA}/mask", rr.SegmentationImage(mask_over(view, estimate.mask), opacity=0.5))

    def _add_paths(self, path: Trajectory, truth: Trajectory | None) -> None:
        """The ground truth is moved onto the path by least squares."""
        lines = {"path": (path.positions, charts.BLUE)}
        with suppress(InputError):  # it covers none of the run
            if truth:
                covered = compare(path, truth).truth
                lines["ground_truth"] = compare(covered, path).estimate.positions, charts.GREY
        for name, (positions, colour) in lines.items():
            line = rr.LineStrips3D([positions], colors=to_rgb(colour), radii=rr.Radius.ui_points(1))
            self._stream.log(f"world/{name}", line, static=True)
        poses = (path.at(self._poses[index][0]) for index in self._degraded)
        if places := [pose[:3, 3] for pose in poses if pose is not None]:
            points = rr.Points3D(places, colors=to_rgb(charts.RED), radii=rr.Radius.ui_points(3))
            self._stream.log("world/not_tracking", points, static=True)

    def _add_at(self, stamp_ns: int, entity: str, thing: rr.AsComponents) -> None:
        """What an earlier recording put into the map is there from the start."""
        first_ns, last_ns = self._poses[0][0], self._poses[-1][0]
        self._set_time(stamp_ns if first_ns <= stamp_ns <= last_ns else first_ns)
        self._stream.log(entity, thing)

    def _set_time(self, stamp_ns: int) -> None:
        self._stream.set_time("time", duration=np.timedelta64(stamp_ns - self._poses[0][0], "ns"))


def _layout() -> rrb.Blueprint:
    images = [
        rrb.Spatial2DView(name=name, origin=_CAMERA, contents=[f"$origin/{name}", "$origin/mask"])
        for name in ("colour", "depth")
    ]
    plots = [rrb.TimeSeriesView(origin=name) for name in ("sigma_cm", "masked_percent")]
    world = rrb.Spatial3DView(origin="world", contents=["$origin/**", f"- {_CAMERA}/depth"])
    return rrb.Blueprint(
        rrb.Vertical(
            rrb.Horizontal(world, rrb.Vertical(*images), column_shares=[2, 1]),
            rrb.Horizontal(*plots, rrb.TextLogView(origin="state")),
            row_shares=[3, 1],
        ),
        rrb.TimePanel(timeline="time", state="collapsed"),
        rrb.BlueprintPanel(state="collapsed"),
        rrb.SelectionPanel(state="collapsed"),
    )


def _status(estimate: Estimate) -> str:
    parts = [estimate.state.value, estimate.reason.value, estimate.sensors.value]
    parts += [f"{source.value} frozen or outvoted" for source in estimate.rejected]
    return ", ".join(filter(None, parts))


def _transform(pose: Pose) -> rr.Transform3D:
    return rr.Transform3D(translation=pose[:3, 3], mat3x3=pose[:3, :3])


def _cloud(view: Frame, world_T_camera: Pose) -> rr.Points3D | None:
    """`view` is undistorted."""
    if view.depth_m is None:
        return None
    camera = view.camera.resized(
        *(max(1, side // _CLOUD_STEP_PX) for side in (view.camera.width, view.camera.height))
    )
    size = camera.width, camera.height
    depth_m = cv2.resize(view.depth_m, size, interpolation=cv2.INTER_NEAREST_EXACT)
    rows, columns = np.nonzero((depth_m > 0) & (depth_m < _CLOUD_RANGE_M))
    points = camera.rays(np.c_[columns, rows]) * depth_m[rows, columns, None]
    colours = (
        None if view.rgb is None else cv2.resize(view.rgb, size, interpolation=cv2.INTER_AREA)[rows, columns]
    )
    return rr.Points3D(geometry.transform(world_T_camera, points), colors=colours)
