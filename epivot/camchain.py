"""Kalibr's files: a chain of cameras with their poses, and an IMU's noise. EuRoC's use the same names."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import numpy as np

from epivot.calibration import Calibration
from epivot.documents import read_calibration_fields
from epivot.errors import InputError
from epivot.geometry import Pose, invert

_NOISE = tuple(
    f"{sensor}_{kind}"
    for sensor in ("gyroscope", "accelerometer")
    for kind in ("noise_density", "random_walk")
)


@dataclass(frozen=True, eq=False)
class ChainCamera:
    name: str
    calibration: Calibration
    first_T_camera: Pose
    topic: str = ""
    camera_T_imu: Pose | None = None
    imu_ahead_s: float = 0.0  # an instant's stamp by the IMU, less its stamp by the camera


@dataclass(frozen=True)
class ImuCalibration:
    noise: Mapping[str, float]  # by Kalibr's names, and in its units
    topic: str = ""

    @classmethod
    def read(cls, path: Path) -> "ImuCalibration":
        """From the file that Kalibr takes, the one that it writes, or EuRoC's."""
        fields = read_calibration_fields(path)
        fields = fields["imu0"] if isinstance(fields.get("imu0"), Mapping) else fields
        noise = {name: _number(fields[name], f"{path}: {name}") for name in _NOISE if name in fields}
        if not noise:
            raise InputError(f"{path} is not Kalibr's IMU file: it has none of {', '.join(_NOISE)}")
        if min(noise.values()) <= 0:
            raise InputError(f"{path}: an IMU's noise must be above zero")
        return cls(noise, str(fields.get("rostopic") or ""))


def read_camchain(path: Path) -> list[ChainCamera]:
    """Empty for a calibration file of another kind."""
    fields, cameras = read_calibration_fields(path), list[ChainCamera]()
    for name in takewhile(fields.__contains__, (f"cam{number}" for number in count())):
        calibration, own, place = Calibration.read(path, name), fields[name], f"{path}: {name}"
        camera_T_imu = None
        if "T_cam_imu" in own:
            camera_T_imu = rigid(own["T_cam_imu"], f"{place}: T_cam_imu")
        elif "T_imu_cam" in own:  # OpenVINS
            camera_T_imu = invert(rigid(own["T_imu_cam"], f"{place}: T_imu_cam"))
        if not cameras:
            pose = np.eye(4)
        elif "T_cn_cnm1" in own:
            pose = cameras[-1].first_T_camera @ invert(rigid(own["T_cn_cnm1"], f"{place}: T_cn_cnm1"))
        elif camera_T_imu is not None and cameras[0].camera_T_imu is not None:
            pose = cameras[0].camera_T_imu @ invert(camera_T_imu)
        else:
            raise InputError(f"{place} has no T_cn_cnm1")
        ahead_s = _number(own.get("timeshift_cam_imu", 0), f"{place}: timeshift_cam_imu")
        cameras.append(
            ChainCamera(name, calibration, pose, str(own.get("rostopic") or ""), camera_T_imu, ahead_s)
        )
    return cameras


def rigid(value: Any, place: str) -> Pose:
    """From a list of rows, or a matrix as OpenCV writes one."""
    try:
        pose = np.array(value["data"] if isinstance(value, Mapping) else value, float).reshape(4, 4)
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{place} must be 16 numbers") from error
    rotation = pose[:3, :3]
    if not (
        np.isfinite(pose).all()
        and np.allclose(rotation @ rotation.T, np.eye(3), atol=0.01)
        and np.linalg.det(rotation) > 0
        and np.allclose(pose[3], [0, 0, 0, 1])
    ):
        raise InputError(f"{place} is not a rotation and a translation")
    left, _, right = np.linalg.svd(rotation)  # files round their numbers
    pose[:3, :3] = left @ right
    return pose


def _number(value: Any, place: str) -> float:
    try:
        number = float(value)  # YAML reads 1e-4 as text
    except (OverflowError, TypeError, ValueError):
        number = math.nan
    if not math.isfinite(number):
        raise InputError(f"{place} must be a number, not {value!s:.40}")
    return number
