"""ORB-SLAM3 with its settings for TUM's or EuRoC's recordings, and its live poses.

By default it closes no loops. With stereo or an IMU it gives no pose while it is lost, or until it has
found gravity and the scale.
"""

import ctypes
import json
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import cv2
import numpy as np

Frame: TypeAlias = dict[str, np.ndarray]  # stamp_ns, matrix, and some of rgb, depth_m, right and imu
Tracker: TypeAlias = Callable[[Frame], np.ndarray]

_BRANCHES, _LEVELS, _IMAGES = 10, 4, 30  # of the vocabulary
_PAUSE_S = 0.005
_JUMP = 0.1  # metres or radians from a constant velocity, in one frame
_M_PERTURB = -6  # glibc's option to fill new memory with a byte's complement
_VIEWER = (  # unused, but it refuses settings without them
    *("KeyFrameSize", "KeyFrameLineWidth", "GraphLineWidth", "PointSize", "CameraSize", "CameraLineWidth"),
    *(f"Viewpoint{axis}" for axis in "XYZF"),
)


def orb_slam3(matrix: np.ndarray, files: list[Path], loop_closing: bool = False) -> Tracker:
    import pyorbslam3

    vocabulary, settings = files[0].with_name("vocabulary.txt"), files[0].with_name("settings.yaml")
    vocabulary.write_text(_vocabulary([np.load(file)["rgb"] for file in files[:: 1 + len(files) // _IMAGES]]))
    settings.write_text(_settings(matrix, files, loop_closing))
    first, has_rig = np.load(files[0]), files[0].with_name("rig.json").exists()
    mode = "rgbd" if "depth_m" in first else "stereo" if "right" in first else "monocular"
    sensor = getattr(pyorbslam3.Sensor, "IMU_" * ("imu" in first) + mode.upper())
    # Without loop closing it follows a pointer that it never sets, so it must be built on zeroed memory.
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_M_PERTURB, 0xFF)
    slam = pyorbslam3.Slam(vocabulary, settings, sensor)
    mallopt(_M_PERTURB, 0)
    pose, step, odom_T_map = np.eye(4), np.eye(4), None

    def track(frame: Frame) -> np.ndarray:
        nonlocal pose, step, odom_T_map
        images = (frame[name] for name in ("rgb", "depth_m", "right") if name in frame)
        # Read before tracking: the other threads turn and scale its map when they initialise the IMU.
        ready = "imu" not in frame or slam.imu_initialized()
        found = getattr(slam, f"track_{mode}")(*images, frame["stamp_ns"] / 1e9, frame.get("imu"))
        _let_it_map()
        if not ready or (has_rig and not (found.ok and found.pose_valid)):
            odom_T_map = None
            return np.full((4, 4), np.nan)
        if found.ok and found.pose_valid:
            if odom_T_map is None:
                odom_T_map = pose @ np.linalg.inv(found.pose_wc) if has_rig else pose
            elif "imu" in frame and _jumps(pose @ step, odom_T_map @ found.pose_wc):
                odom_T_map = pose @ step @ np.linalg.inv(found.pose_wc)
            pose, step = odom_T_map @ found.pose_wc, np.linalg.inv(pose) @ odom_T_map @ found.pose_wc
        elif found.state != pyorbslam3.TrackingState.RECENTLY_LOST:
            odom_T_map = None  # it starts a new map, which is joined to the last pose
        return pose

    return track


def _jumps(expected: np.ndarray, found: np.ndarray) -> bool:
    """It turns its whole map again when it refines gravity. That is not held against it."""
    surprise = np.linalg.inv(expected) @ found
    return bool(
        np.linalg.norm(surprise[:3, 3]) > _JUMP or np.linalg.norm(cv2.Rodrigues(surprise[:3, :3])[0]) > _JUMP
    )


def _let_it_map() -> None:
    """Wait until its other threads rest, as they could between the frames of a live camera."""
    time.sleep(_PAUSE_S)
    while sum("R (running)" in status.read_text() for status in Path("/proc/self/task").glob("*/status")) > 1:
        time.sleep(_PAUSE_S)


def _settings(matrix: np.ndarray, files: list[Path], loop_closing: bool) -> str:
    first, last = np.load(files[0]), np.load(files[-1])
    (fx, _, cx), (_, fy, cy), _ = matrix.tolist()
    height, width = first["rgb"].shape[:2]
    rate_hz = math.ceil(1e9 * len(files) / (last["stamp_ns"] - first["stamp_ns"]))
    groups: dict[str, dict[str, Any]] = {
        "File": {"version": '"1.0"'},
        "Camera": {"type": '"PinHole"', "width": width, "height": height, "fps": rate_hz, "RGB": 1},
        "Camera1": {"fx": fx, "fy": fy, "cx": cx, "cy": cy},
        "Stereo": {"ThDepth": 40.0, "b": 0.07732},
        "RGBD": {"DepthMapFactor": 1.0},
        "ORBextractor": {
            "nFeatures": 1000,
            "scaleFactor": 1.2,
            "nLevels": 8,
            "iniThFAST": 20,
            "minThFAST": 7,
        },
        "Viewer": dict.fromkeys(_VIEWER, 1.0),
    }
    if (rig := files[0].with_name("rig.json")).exists():
        _add_rig(groups, json.loads(rig.read_text()))
    lines = [f"{group}.{key}: {value}" for group, values in groups.items() for key, value in values.items()]
    return "\n".join(["%YAML:1.0", f"loopClosing: {loop_closing:d}", *lines, ""])


def _add_rig(groups: dict[str, dict[str, Any]], rig: dict[str, Any]) -> None:
    def matrix(rows: list[list[float]]) -> str:
        return f"!!opencv-matrix\n  rows: 4\n  cols: 4\n  dt: f\n  data: {np.ravel(rows).tolist()}"

    for number, camera in enumerate(rig["cameras"], 1):
        lens = ("k1", "k2", "k3", "k4") if camera["fisheye"] else ("k1", "k2", "p1", "p2")
        own = {name: camera[name] for name in ("fx", "fy", "cx", "cy")}
        own |= dict(zip(lens, camera["distortion"] or [0.0] * 4, strict=False))
        groups[f"Camera{number}"] = {name: float(value) for name, value in own.items()}
        if camera["fisheye"]:
            groups["Camera"]["type"] = '"KannalaBrandt8"'
            groups[f"Camera{number}"] |= {"overlappingBegin": 0, "overlappingEnd": camera["width"] - 1}
    if "left_T_right" in rig:
        groups["Stereo"] = {"ThDepth": 60.0, "T_c1_c2": matrix(rig["left_T_right"])}
        groups["ORBextractor"]["nFeatures"] = 1200
    if imu := rig.get("imu"):
        groups["IMU"] = {
            "T_b_c1": matrix(imu["imu_T_camera"]),
            "NoiseGyro": f"{imu['gyroscope_noise_density']:.9f}",
            "NoiseAcc": f"{imu['accelerometer_noise_density']:.9f}",
            "GyroWalk": f"{imu['gyroscope_random_walk']:.9f}",
            "AccWalk": f"{imu['accelerometer_random_walk']:.9f}",
            "Frequency": float(round(imu["rate_hz"])),
        }


def _vocabulary(images: list[np.ndarray]) -> str:
    """In DBoW2's text format. The package ships none, so it is learnt from the very scene, in its favour."""
    orb = cv2.ORB.create(1000)
    found = [each for image in images if (each := orb.detectAndCompute(image, None)[1]) is not None]
    everything = np.unpackbits(np.concatenate(found), axis=1).astype(np.float32)
    # The header claims the usual six levels, because features are matched at a fixed height above the last.
    lines, unsplit = [f"{_BRANCHES} 6 0 0"], [(0, 1, everything)]
    while unsplit:
        parent, level, bits = unsplit.pop()
        _, labels, centres = cv2.kmeans(
            bits, _BRANCHES, None, (cv2.TERM_CRITERIA_COUNT, 5, 0), 1, cv2.KMEANS_PP_CENTERS
        )
        for label, centre in enumerate(centres):
            members = bits[labels.ravel() == label]
            is_word = level == _LEVELS or len(members) < 2 * _BRANCHES
            if not is_word:
                unsplit.append((len(lines), level + 1, members))
            rarity = math.log(len(everything) / max(len(members), 1))
            lines.append(" ".join(map(str, [parent, int(is_word), *np.packbits(centre > 0.5), rarity])))
    return "\n".join(lines)
