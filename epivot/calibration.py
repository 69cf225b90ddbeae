"""A camera's calibration, with the fields of a `CameraInfo`. Messages and files both become one of these."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from epivot.camera import Camera
from epivot.documents import read_calibration_fields
from epivot.errors import InputError

_USUAL_OFFSET, _LARGEST_OFFSET = 0.1, 0.15  # of the principal point from the middle, in image sides
_LEAST_FOCAL = 0.05  # in image widths: a view of 169° for a pinhole

# The names that ROS, OpenCV's samples and `topic echo` use, in lower case.
_WIDTH, _HEIGHT = ("image_width", "width"), ("image_height", "height")
_MATRIX = ("camera_matrix", "cameramatrix", "k", "intrinsic_matrix", "mtx")
_LENS = (
    "distortion_coefficients",
    "distortion_coeffs",
    "distcoeffs",
    "dist_coeffs",
    "dist_coeff",
    "d",
    "dist",
)
_FORMATS = "a ROS, OpenCV, ORB-SLAM, Kalibr or EuRoC calibration, or the output of `ros2 topic echo`"


@dataclass(frozen=True)
class Calibration:
    width: int  # 0 where a file leaves the size to the images
    height: int
    k: tuple[float, ...]
    model: str = "plumb_bob"
    d: tuple[float, ...] = ()
    p: tuple[float, ...] = ()  # the rectified images' projection
    binning: tuple[int, int] = (0, 0)
    roi: tuple[int, int, int, int] = (0, 0, 0, 0)  # x, y, width, height
    r: tuple[float, ...] = ()  # the rotation into a stereo pair's rectified frame

    @classmethod
    def from_message(cls, message: Any) -> "Calibration":
        k, d, p, r = (_numbers(getattr(message, n if hasattr(message, n) else n.upper())) for n in "kdpr")
        if not (message.width and message.height and (k[0] or p[0])):
            raise InputError("the camera info is empty: calibrate the camera")
        roi, binning = message.roi, (message.binning_x, message.binning_y)
        crop = (roi.x_offset, roi.y_offset, roi.width, roi.height)
        return cls(message.width, message.height, k, message.distortion_model, d, p, binning, crop, r)

    @classmethod
    def from_camera(cls, camera: Camera) -> "Calibration":
        model = "equidistant" if camera.fisheye else "plumb_bob"
        return cls(camera.width, camera.height, _numbers(camera.matrix), model, camera.distortion)

    @classmethod
    def read(cls, path: Path, name: str = "cam0") -> "Calibration":
        """Of the camera of that name, where the file has several."""
        fields = _lowered(read_calibration_fields(path))
        try:
            fields = _lowered(fields.get(name) or fields)
            prefix = next((each for each in ("camera1.", "camera.") if f"{each}fx" in fields), None)
            calibration = _from_orb_slam(fields, prefix) if prefix else _from_fields(fields)
            if calibration.width or calibration.height:
                calibration.camera()
        except (AttributeError, InputError, OverflowError, TypeError, ValueError) as error:
            raise InputError(f"{path}: {error}") from error
        return calibration

    def sized(self, width: int, height: int) -> "Calibration":
        """With that size, if it states none."""
        return self if self.width else replace(self, width=width, height=height)

    @property
    def has_own_projection(self) -> bool:
        """Whether P differs from K, as it does when the calibration was made for rectifying."""
        return any(self.p) and not np.allclose(np.reshape(self.p, (3, 4))[:, :3].ravel(), self.k, atol=1e-3)

    def camera(self, rectified: bool = False) -> Camera:
        """That of the images as they are published: rectified or raw, cropped and binned."""
        return _camera(self, rectified)

    @property
    def doubt(self) -> str | None:
        """Why it may not be this camera's, short of being impossible."""
        whole = _whole_sensor(self, rectified=False)
        if np.abs(_offsets(whole)).max() <= _USUAL_OFFSET:
            return None
        return (
            f"{_off_centre(whole)}: unless the images are cropped, the calibration is for another resolution"
        )


@lru_cache(maxsize=16)  # drivers repeat their camera info with every image
def _camera(calibration: Calibration, rectified: bool) -> Camera:
    camera = _whole_sensor(calibration, rectified)
    if max(camera.fx, camera.fy) < _LEAST_FOCAL * camera.width:
        raise InputError(
            f"a focal length of {camera.fx:g} cannot be in pixels of a {camera.width}×{camera.height} image: "
            "give K in pixels"
        )
    # A crop moves the principal point along one axis as a rule; another resolution moves it along both.
    offsets = _offsets(_whole_sensor(calibration, rectified=False))
    if np.abs(offsets).max() > 0.5 or offsets.min() > _LARGEST_OFFSET or offsets.max() < -_LARGEST_OFFSET:
        raise InputError(
            f"{_off_centre(camera)}: give the calibrated size, and any crop as the region of interest"
        )
    x, y, width, height = calibration.roi
    if width and height:
        camera = replace(camera, width=width, height=height, cx=camera.cx - x, cy=camera.cy - y)
    across, down = (max(factor, 1) for factor in calibration.binning)
    return camera if across == down == 1 else camera.resized(camera.width // across, camera.height // down)


def _whole_sensor(calibration: Calibration, rectified: bool) -> Camera:
    k, p = calibration.k, calibration.p
    matrix = np.reshape(p, (3, 4))[:, :3] if any(p) and (rectified or not k[0]) else np.reshape(k, (3, 3))
    model, lens = ("plumb_bob", ()) if rectified else (calibration.model, calibration.d)
    return Camera.from_calibration(calibration.width, calibration.height, matrix, model, lens)


def _offsets(camera: Camera) -> np.ndarray:
    return np.array([(camera.cx + 0.5) / camera.width, (camera.cy + 0.5) / camera.height]) - 0.5


def _off_centre(camera: Camera) -> str:
    return (
        f"the principal point ({camera.cx:g}, {camera.cy:g}) is far from the middle of the "
        f"{camera.width}×{camera.height} image"
    )


def _from_fields(fields: Mapping[str, Any]) -> Calibration:
    def first(names: tuple[str, ...], default: Any = ()) -> Any:
        return next((fields[name] for name in names if fields.get(name) is not None), default)

    if "intrinsics" in fields:  # Kalibr and EuRoC
        if (kind := str(fields.get("camera_model") or "pinhole")).lower() != "pinhole":
            raise InputError(f"the camera model {kind!r} is not supported: calibrate as `pinhole`")
        fx, fy, cx, cy = _numbers(fields["intrinsics"], "intrinsics", 4)
        k: tuple[float, ...] = (fx, 0, cx, 0, fy, cy, 0, 0, 1)
    elif matrix := first(_MATRIX):
        k = _numbers(matrix, "the camera matrix", 9)
    else:
        raise InputError(f"it has no 'camera_matrix', so it is not {_FORMATS}")
    size = first(("resolution", "image_size", "imagesize"), (first(_WIDTH, 0), first(_HEIGHT, 0)))
    width, height = _numbers(size, "the image size", 2)
    if bool(width) != bool(height):
        raise InputError(f"it has no {'image_height' if width else 'image_width'!r}")
    model = "equidistant" if fields.get("fisheye_model") else fields.get("distortion_model") or "plumb_bob"
    projection = first(("projection_matrix", "p"))
    p = _numbers(projection, "the projection matrix", 12) if projection else ()
    rotation = first(("rectification_matrix", "r"))
    r = _numbers(rotation, "the rectification matrix") if rotation else ()
    roi = fields.get("roi") or {}
    x, y, columns, rows = (int(roi.get(name, 0)) for name in ("x_offset", "y_offset", "width", "height"))
    binning = int(fields.get("binning_x", 0)), int(fields.get("binning_y", 0))
    d = _numbers(first(_LENS), "the distortion coefficients")
    return Calibration(
        int(width), int(height), k, str(model), d, p, binning, (x, y, columns, rows), r * (len(r) == 9)
    )


def _from_orb_slam(fields: Mapping[str, Any], prefix: str) -> Calibration:
    fisheye = fields.get("camera.type") == "KannalaBrandt8"
    lens = ("k1", "k2", "k3", "k4") if fisheye else ("k1", "k2", "p1", "p2", "k3")
    if absent := [name for name in ("fy", "cx", "cy") if prefix + name not in fields]:
        raise InputError(f"it has no {prefix.capitalize() + absent[0]!r}")
    fx, fy, cx, cy, *d = _numbers([fields.get(prefix + name, 0) for name in ("fx", "fy", "cx", "cy", *lens)])
    width, height = (int(fields.get(f"camera.{name}", 0)) for name in ("width", "height"))
    model = "equidistant" if fisheye else "plumb_bob"
    return Calibration(width, height, (fx, 0, cx, 0, fy, cy, 0, 0, 1), model, tuple(d))


def _lowered(fields: Mapping[Any, Any]) -> dict[str, Any]:
    return {str(name).lower(): value for name, value in fields.items()}


def _numbers(value: Any, what: str = "the calibration", count: int | None = None) -> tuple[float, ...]:
    """From a list, a list of rows, or a matrix as ROS and OpenCV write one."""
    try:
        numbers = np.asarray(value["data"] if isinstance(value, Mapping) else value, float).ravel().tolist()
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{what} must be numbers, not {value!s:.80}") from error
    if count not in (None, len(numbers)):
        raise InputError(f"{what} must be {count} numbers, not {len(numbers)}")
    return tuple(numbers)
