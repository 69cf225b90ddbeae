"""The other systems, near their defaults. `peers.py` starts this in their environment, which has no epivot.

python benchmarks/peers_run.py NAME FOLDER

Each system takes the camera's matrix, and returns a function from the next frame to the camera's pose.
"""

import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from peers_orb_slam import Frame, Tracker, orb_slam3

FARTHEST_M = 4.0  # OpenCV's default, for all but ORB-SLAM3
RESULT = np.dtype([("stamp_ns", np.int64), ("pose", float, (4, 4)), ("cpu_ms", float)])


def chained(prepare: Callable[[Frame], Any], old_T_new: Callable[[Any, Any], np.ndarray | None]) -> Tracker:
    """From a system that only compares two frames. Where it fails, the camera is taken to stand still."""
    pose, old = np.eye(4), None

    def track(frame: Frame) -> np.ndarray:
        nonlocal pose, old
        new = prepare(frame)
        if old is not None and (step := old_T_new(old, new)) is not None and np.isfinite(step).all():
            pose = pose @ step
        old = new
        return pose

    return track


def lifted(frame: Frame, u: np.ndarray, v: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The points at whole pixels, and which of them are in range."""
    (fx, _, cx), (_, fy, cy), _ = frame["matrix"]
    z = frame["depth_m"][v, u]
    return np.stack([(u - cx) / fx * z, (v - cy) / fy * z, z], -1), (z > 0) & (z < FARTHEST_M)


def cloud(frame: Frame) -> np.ndarray:
    height, width = frame["depth_m"].shape
    points, in_range = lifted(frame, np.arange(0, width, 2), np.arange(0, height, 2)[:, None])
    return points[in_range]


def sift_pnp(matrix: np.ndarray) -> Tracker:
    sift, matcher = cv2.SIFT.create(2000, contrastThreshold=0.02), cv2.BFMatcher()

    def prepare(frame: Frame) -> tuple:
        keypoints, descriptors = sift.detectAndCompute(cv2.cvtColor(frame["rgb"], cv2.COLOR_RGB2GRAY), None)
        return frame, cv2.KeyPoint.convert(keypoints), descriptors

    def old_T_new(old: tuple, new: tuple) -> np.ndarray | None:
        if old[2] is None or new[2] is None or len(old[2]) < 2:
            return None
        clear = [a for a, b in matcher.knnMatch(new[2], old[2], 2) if a.distance < 0.8 * b.distance]
        points, in_range = lifted(old[0], *old[1][[match.trainIdx for match in clear]].astype(int).T)
        if in_range.sum() < 10:
            return None
        pixels = new[1][[match.queryIdx for match in clear]]
        found, spin, position, inliers = cv2.solvePnPRansac(
            points[in_range],
            pixels[in_range],
            matrix,
            None,
            None,
            None,
            False,
            1000,
            3.0,
            flags=cv2.SOLVEPNP_SQPNP,
        )
        if not found or len(inliers) < 10:
            return None
        return np.linalg.inv(np.block([[cv2.Rodrigues(spin)[0], position], [0, 0, 0, 1]]))

    return chained(prepare, old_T_new)


def opencv_rgbd_icp(matrix: np.ndarray) -> Tracker:
    odometry = cv2.rgbd.RgbdICPOdometry_create(matrix.astype(np.float32))
    odometry.setMaxTranslation(1.0)  # its own limits refuse every wide step
    odometry.setMaxRotation(60.0)

    def prepare(frame: Frame) -> Any:
        depth_m = np.where(frame["depth_m"] > 0, frame["depth_m"], np.float32(np.nan))
        return cv2.rgbd.OdometryFrame_create(cv2.cvtColor(frame["rgb"], cv2.COLOR_RGB2GRAY), depth_m)

    def old_T_new(old: Any, new: Any) -> np.ndarray | None:
        found, step = odometry.compute2(new, old)
        return step if found else None

    return chained(prepare, old_T_new)


def open3d_hybrid(matrix: np.ndarray) -> Tracker:
    import open3d

    tensor, geometry, odometry = open3d.core.Tensor, open3d.t.geometry, open3d.t.pipelines.odometry

    def prepare(frame: Frame) -> Any:
        return geometry.RGBDImage(*(geometry.Image(tensor(frame[name])) for name in ("rgb", "depth_m")))

    def old_T_new(old: Any, new: Any) -> np.ndarray | None:
        try:
            found = odometry.rgbd_odometry_multi_scale(
                new, old, tensor(matrix), depth_scale=1.0, depth_max=FARTHEST_M
            )
        except RuntimeError:  # how it says that nothing fits
            return None
        return found.transformation.numpy()

    return chained(prepare, old_T_new)


def open3d_icp(matrix: np.ndarray) -> Tracker:
    import open3d

    def prepare(frame: Frame) -> Any:
        return open3d.geometry.PointCloud(open3d.utility.Vector3dVector(cloud(frame))).voxel_down_sample(0.03)

    return chained(
        prepare, lambda old, new: open3d.pipelines.registration.registration_icp(new, old, 0.1).transformation
    )


def kiss_icp(matrix: np.ndarray) -> Tracker:
    from kiss_icp.config import KISSConfig
    from kiss_icp.kiss_icp import KissICP

    room_sized = KISSConfig(
        data={"max_range": 5.0, "deskew": False},
        mapping={"voxel_size": 0.05},
        adaptive_threshold={"initial_threshold": 0.1, "min_motion_th": 0.005},
        registration={"max_num_threads": 1},
    )
    odometry = KissICP(room_sized)

    def track(frame: Frame) -> np.ndarray:
        odometry.register_frame(cloud(frame), np.zeros(0))
        return odometry.last_pose

    return track


def main(name: str, folder: Path) -> None:
    files = sorted(folder.glob("*.npz"))
    systems = {
        "ORB-SLAM3": lambda matrix: orb_slam3(matrix, files),
        "ORB-SLAM3 with loops": lambda matrix: orb_slam3(matrix, files, loop_closing=True),
        "SIFT-PnP": sift_pnp,
        "OpenCV-RgbdICP": opencv_rgbd_icp,
        "Open3D-hybrid": open3d_hybrid,
        "Open3D-ICP": open3d_icp,
        "KISS-ICP": kiss_icp,
    }
    track, result = systems[name](np.load(files[0])["matrix"]), np.zeros(len(files), RESULT)
    for number, file in enumerate(files):
        frame = dict(np.load(file))
        started_s = time.process_time()
        pose = track(frame)
        result[number] = frame["stamp_ns"], pose, 1e3 * (time.process_time() - started_s)
    np.save(folder / "result.npy", result)
    os._exit(0)  # ORB-SLAM3's threads do not survive Python's tidying up


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
