"""`Image`, `CompressedImage` and `CameraInfo` messages, from rclpy or from a ROS 1 or ROS 2 bag."""

import re
import struct
from typing import Any, Literal, TypeAlias

import cv2
import numpy as np
from numpy.typing import NDArray

from epivot.calibration import Calibration
from epivot.camera import Camera
from epivot.errors import InputError
from epivot.recordings import zstd
from epivot.recordings.pixels import MAX_IMAGE_BYTES, check_size, decompress, to_metres, to_rgb

Distortion: TypeAlias = Literal["auto", "present", "removed"]

# OpenCV names a mosaic by its second row and column, ROS by its first.
_BAYER = {
    "rggb": cv2.COLOR_BayerBG2RGB,
    "bggr": cv2.COLOR_BayerRG2RGB,
    "gbrg": cv2.COLOR_BayerGR2RGB,
    "grbg": cv2.COLOR_BayerGB2RGB,
}
_YUV_PACKED = {
    **dict.fromkeys(("yuv422", "uyvy"), cv2.COLOR_YUV2RGB_UYVY),
    **dict.fromkeys(("yuv422_yuy2", "yuyv"), cv2.COLOR_YUV2RGB_YUY2),
}
_YUV_PLANAR = {"nv12": cv2.COLOR_YUV2RGB_NV12, "nv21": cv2.COLOR_YUV2RGB_NV21}
_CHANNELS = {"rgb": 3, "bgr": 3, "rgba": 4, "bgra": 4, "mono": 1} | {f"bayer_{name}": 1 for name in _BAYER}

# Each encoding's sample type and channels.
COLOUR_ENCODINGS = {
    **{f"{name}{bits}": (f"u{bits // 8}", count) for name, count in _CHANNELS.items() for bits in (8, 16)},
    **{f"8UC{count}": ("u1", count) for count in (1, 3, 4)},
    **dict.fromkeys(_YUV_PACKED, ("u1", 2)),
    **dict.fromkeys(_YUV_PLANAR, ("u1", 1)),
}
DEPTH_ENCODINGS = {"16UC1": ("u2", 1), "mono16": ("u2", 1), "32FC1": ("f4", 1), "64FC1": ("f8", 1)}
_DEPTH_HEADER = struct.Struct("<iff")


def nanoseconds(time: Any) -> int:
    return int(time.sec) * 1_000_000_000 + int(time.nanosec)


def stamp_ns(message: Any) -> int:
    return nanoseconds(message.header.stamp)


def frame_id(message: Any) -> str:
    return str(message.header.frame_id).lstrip("/")


def encoding(message: Any) -> str:
    """Of a raw image, or of the image that a compressed one was made from (else its codec's name)."""
    if _is_zstd(message):
        return zstd.peek(message).encoding
    return str(message.format.partition(";")[0].strip() if hasattr(message, "format") else message.encoding)


def says_rectified(topic: str) -> bool:
    return bool({"rect", "rectified"} & _last_words(topic))


def is_rectified(topic: str, calibration: Calibration, distortion: Distortion = "auto") -> bool:
    """Whether the lens distortion is already removed from a topic's images.

    Raw and rectified images share one camera info, so only the name tells them apart. But RealSense says
    `image_rect_raw` of images that still have their distortion, and its P is then just K.
    """
    if distortion != "auto":
        return distortion == "removed"
    return says_rectified(topic) and ("raw" not in _last_words(topic) or calibration.has_own_projection)


def decode_colour(message: Any) -> NDArray[np.uint8]:
    """(H, W, 3) RGB, in memory of its own."""
    message = zstd.unpack(message) if _is_zstd(message) else message
    name = encoding(message)
    compressed = hasattr(message, "format")
    if name not in COLOUR_ENCODINGS and (not compressed or name in DEPTH_ENCODINGS):
        raise InputError(
            f"colour has encoding {name!r}; accepted: rgb, bgr, rgba, bgra, mono and bayer (8 or 16 bits), "
            + ", ".join([*_YUV_PACKED, *_YUV_PLANAR])
        )
    image = decompress(_data(message)) if compressed else _raw(message, *COLOUR_ENCODINGS[name])
    if name in COLOUR_ENCODINGS and name.startswith("bayer_") and image.ndim == 2:
        return to_rgb(_convert(image, _BAYER[name[6:10]], name), "rgb")
    if not compressed and (code := (_YUV_PACKED | _YUV_PLANAR).get(name)):
        return _convert(image, code, name)
    stored = message.format.partition("compressed")[2].strip() if compressed else name
    return to_rgb(image, "rgb" if stored.startswith("rgb") else "bgr")


def decode_depth(message: Any, units_per_m: float = 0.0) -> NDArray[np.float32]:
    """(H, W) metres, 0 where there is no reading. Without `units_per_m`, units follow REP 118."""
    message = zstd.unpack(message) if _is_zstd(message) else message
    name = encoding(message)
    if "compressedDepth" in getattr(message, "format", ""):
        return to_metres(_compressed_depth(message), units_per_m)
    if hasattr(message, "format"):
        return to_metres(decompress(_data(message)), units_per_m)
    if name not in DEPTH_ENCODINGS:
        raise InputError(f"depth has encoding {name!r}; accepted: {', '.join(DEPTH_ENCODINGS)}")
    return to_metres(_raw(message, *DEPTH_ENCODINGS[name]), units_per_m)


def decode_camera(message: Any, rectified: bool = False) -> Camera:
    return Calibration.from_message(message).camera(rectified)


def _last_words(topic: str) -> set[str]:
    """Of the image's own name, as in `image_rect_color` or `rect/image`. The rest names the camera."""
    *_, place, last = ["", *re.sub("/(compressed|compressedDepth|zstd)$", "", topic).split("/")]
    return set(last.split("_")) | ({place} if "raw" not in last else set())


def _is_zstd(message: Any) -> bool:
    return getattr(message, "format", "") == "zstd"


def _data(message: Any) -> memoryview:
    if len(message.data) > MAX_IMAGE_BYTES:
        raise InputError(f"the image is larger than the limit of {MAX_IMAGE_BYTES >> 20} MiB")
    return memoryview(message.data)


def _raw(message: Any, sample: str, channels: int) -> NDArray:
    width, height, data = message.width, message.height, _data(message)
    check_size(width, height)
    dtype = np.dtype(("<", ">")[bool(message.is_bigendian)] + sample)
    rows = height * 3 // 2 if message.encoding in _YUV_PLANAR else height
    row_bytes = width * channels * dtype.itemsize
    step = message.step or row_bytes
    if step < row_bytes or len(data) < step * (rows - 1) + row_bytes:
        raise InputError(
            f"{len(data)} bytes in rows of {step} cannot hold a {width}×{height} {message.encoding} image"
        )
    strides = (step, channels * dtype.itemsize, dtype.itemsize)
    image = np.ndarray((rows, width, channels), dtype, data, strides=strides)
    return np.require(image[..., 0] if channels == 1 else image, sample, ["C", "A"])


def _convert(image: NDArray, code: int, name: str) -> NDArray:
    try:
        return cv2.cvtColor(image, code)
    except cv2.error as error:
        raise InputError(f"an image of encoding {name} cannot be {image.shape[1]} px wide") from error


def _compressed_depth(message: Any) -> NDArray:
    from epivot.recordings.rvl import decode_rvl  # compiled, which a folder need not wait for

    data = _data(message)
    if len(data) <= _DEPTH_HEADER.size:
        raise InputError("the compressedDepth image is empty")
    payload = data[_DEPTH_HEADER.size :]
    image = decode_rvl(payload) if message.format.rstrip().endswith("rvl") else decompress(payload)
    # The header always claims inverse depth; only the format string tells.
    if encoding(message) != "32FC1":
        return image
    _, scale, offset = _DEPTH_HEADER.unpack_from(data)
    with np.errstate(all="ignore"):
        return np.where(image > 0, np.float32(scale) / (image - np.float32(offset)), np.float32(0))
