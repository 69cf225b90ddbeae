"""Image files and depth units, for folders and messages alike."""

import io
import warnings

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from epivot.camera import MAX_SIDE_PX, Camera
from epivot.errors import InputError

MAX_IMAGE_BYTES = 1 << 29
_LARGEST_FLOAT = float(np.finfo(np.float32).max)
_DIMMEST_WHITE = 64  # a darker image is mostly noise


def check_size(width: int, height: int) -> None:
    if not (0 < width <= MAX_SIDE_PX and 0 < height <= MAX_SIDE_PX):
        raise InputError(f"image size {width}×{height} is outside 1 to {MAX_SIDE_PX} px a side")


def fit_camera(camera: Camera, image: NDArray, what: str) -> Camera:
    """The camera at the image's resolution. An image of another shape is another view, and is refused."""
    height, width = image.shape[:2]
    if (width, height) == (camera.width, camera.height):
        return camera
    if abs(width * camera.height / (height * camera.width) - 1) > 0.02:
        raise InputError(f"{what} is {width}×{height}, but its calibration is {camera.width}×{camera.height}")
    return camera.resized(width, height)


def decompress(data: bytes | memoryview) -> NDArray:
    """A PNG, JPEG or TIFF image as it is stored: any bit depth, channels in OpenCV's order."""
    try:
        # Pillow reads the size from the header alone, and checks a PNG's checksums without decoding it.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            with Image.open(
                io.BytesIO(data), formats=("PNG", "JPEG", "TIFF", "BMP", "PPM", "WEBP")
            ) as header:
                check_size(*header.size)
                header.verify()
    except Image.DecompressionBombError as error:
        raise InputError(f"the image is larger than {MAX_SIDE_PX} px a side") from error
    except (OSError, SyntaxError, ValueError, IndexError) as error:
        raise InputError("the image is damaged, or not in a known format") from error
    # OpenCV 4 would fill in the rest of a JPEG that lacks its end marker.
    if header.format == "JPEG" and bytes(data).rfind(b"\xff\xd9") < 0:
        raise InputError("the image is damaged: it is cut off")
    image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if image is None:
        raise InputError("the image is damaged")
    return image


def to_rgb(image: NDArray, order: str = "bgr") -> NDArray[np.uint8]:
    """From grey, or three or four channels in that order, of 8 or 16 bits."""
    if image.dtype == np.uint16:
        image = cv2.convertScaleAbs(image, alpha=255 / _white(image))
    channels = 1 if image.ndim == 2 else image.shape[2]
    if image.dtype != np.uint8 or channels not in (1, 3, 4):
        raise InputError(f"{channels} channels of {image.dtype} are not a colour image")
    if channels == 3 and order == "rgb":
        return np.array(image)
    code = f"COLOR_{'GRAY' if channels == 1 else order.upper() + 'A' * (channels == 4)}2RGB"
    return np.asarray(cv2.cvtColor(image, getattr(cv2, code)), np.uint8)


def _white(image: NDArray[np.uint16]) -> float:
    """Infrared and machine-vision cameras fill only the low bits, so the image is exposed by its content."""
    stride = max(min(image.shape[:2]) // 64, 1)
    bright = np.percentile(image[::stride, ::stride], 98)  # reflectors and lamps may saturate
    return float(np.clip(1.5 * bright, _DIMMEST_WHITE, 65535))


def to_metres(image: NDArray, units_per_m: float = 0.0) -> NDArray[np.float32]:
    """Whole numbers are millimetres and floats are metres, unless told. NaN, ±Inf and negatives become 0."""
    if image.ndim != 2 or (image.dtype != np.uint16 and image.dtype.kind != "f"):
        channels = 1 if image.ndim == 2 else image.shape[2]
        raise InputError(f"depth must be one channel of uint16 or float, not {channels} of {image.dtype}")
    if image.dtype == np.uint16:
        return np.multiply(image, np.float32(1 / (units_per_m or 1000)), dtype=np.float32)
    with np.errstate(over="ignore", invalid="ignore"):
        depth_m = np.multiply(image, 1 / (units_per_m or 1), dtype=np.float32, order="C")
    cv2.patchNaNs(depth_m, 0)
    cv2.threshold(depth_m, 0, 0, cv2.THRESH_TOZERO, depth_m)
    cv2.threshold(depth_m, _LARGEST_FLOAT, 0, cv2.THRESH_TOZERO_INV, depth_m)
    return depth_m
