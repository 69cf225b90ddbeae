import array
import gzip
import itertools
import json
import struct
import subprocess
import zlib
from contextlib import suppress
from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from epivot.calibration import Calibration
from epivot.camera import Camera
from epivot.errors import InputError
from epivot.recordings.decoding import (
    COLOUR_ENCODINGS,
    DEPTH_ENCODINGS,
    decode_camera,
    decode_colour,
    decode_depth,
    is_rectified,
)
from epivot.recordings.storage import Storage
from epivot.recordings.zstd import zstd

RGB = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
ORANGE = np.full((16, 16, 3), (240, 120, 20), np.uint8)
MILLIMETRES = np.array([[0, 500, 1000], [65535, 0, 1234]], np.uint16)
depth_images = arrays(np.uint16, array_shapes(min_dims=2, max_dims=2, max_side=12))


def rvl(image):
    """An encoder written from the format's description."""
    numbers, previous, flat = [], 0, image.ravel().tolist()
    runs = [list(run) for _, run in itertools.groupby(flat, bool)]
    runs = [[]] * bool(flat[0]) + runs + [[]] * (not flat[-1])
    for zeros, readings in zip(runs[::2], runs[1::2], strict=True):
        numbers += [len(zeros), len(readings)]
        for reading in readings:
            step, previous = reading - previous, reading
            numbers.append(2 * step if step >= 0 else -2 * step - 1)
    nibbles = ""
    for number in numbers:
        *more, last = (int(digit) for digit in f"{number:o}"[::-1])
        nibbles += "".join(f"{digit + 8:x}" for digit in more) + str(last)
    words = [int(nibbles[start : start + 8].ljust(8, "0"), 16) for start in range(0, len(nibbles), 8)]
    return struct.pack(f"<{2 + len(words)}I", *image.shape[::-1], *words)


def test_rvl_as_compressed_depth_image_transport_writes_it(messages):
    """The bytes came from that package's `CompressRVL`. They also vouch for the encoder above."""
    image = np.array([[0, 0, 1000, 1003, 998], [0, 65535, 1, 40000, 0]], np.uint16)
    written = bytes.fromhex("050000000200000069f38a23cfe83a113effff3b0021cbf9")
    depth_m = decode_depth(messages.compressed(bytes(12) + written, "16UC1; compressedDepth rvl"), 1)
    assert np.array_equal(depth_m, image)
    assert rvl(image) == written


def png(image):
    return cv2.imencode(".png", image)[1].tobytes()


@given(
    st.sampled_from(["rgb", "bgr", "rgba", "bgra"]),
    st.sampled_from([8, 16]),
    st.integers(0, 5),
    st.booleans(),
)
def test_channel_orders_padding_and_byte_order(messages, order, bits, padding, big_endian):
    stored = np.dstack([RGB, RGB[..., 0]])[..., ["rgba".index(channel) for channel in order]]
    stored = stored if bits == 8 else stored.astype(np.uint16) * 257
    message = messages.image(stored, f"{order}{bits}", padding=padding, big_endian=big_endian)
    assert np.array_equal(decode_colour(message), RGB)


@pytest.mark.parametrize("pattern", ["rggb", "bggr", "gbrg", "grbg"])
def test_bayer_mosaics_keep_their_colour(messages, pattern):
    mosaic = np.tile(ORANGE[0, 0, ["rgb".index(channel) for channel in pattern]].reshape(2, 2), (8, 8))
    assert np.array_equal(decode_colour(messages.image(mosaic, f"bayer_{pattern}8")), ORANGE)
    packed = messages.compressed(png(mosaic), f"bayer_{pattern}8; png compressed ")
    assert np.array_equal(decode_colour(packed), ORANGE)


def test_yuv_keeps_its_colour(messages):
    y, u, v = 140, 66, 184  # the orange in BT.601, studio range
    for name, samples in {"yuv422": [u, y, v, y], "yuv422_yuy2": [y, u, y, v]}.items():
        image = np.tile(np.array(samples, np.uint8).reshape(2, 2), (16, 8, 1))
        assert decode_colour(messages.image(image, name)) == pytest.approx(ORANGE, abs=8)
    for name, chroma in {"nv12": [u, v], "nv21": [v, u]}.items():
        planes = np.vstack([np.full((16, 16), y), np.tile(chroma, (8, 8))]).astype(np.uint8)
        assert decode_colour(replace(messages.image(planes, name), height=16)) == pytest.approx(ORANGE, abs=8)


@pytest.mark.parametrize("format", ["png", "rgb8; png compressed bgr8", "bgra8; png compressed bgr8"])
def test_compressed_colour_is_stored_as_bgr(messages, format):
    assert np.array_equal(decode_colour(messages.compressed(png(RGB[..., ::-1]), format)), RGB)


def test_rclpy_buffers_are_read_and_not_aliased(messages):
    message = replace(messages.image(RGB, "rgb8"), data=array.array("B", RGB.tobytes()))
    decode_colour(message)[:] = 0
    assert np.array_equal(decode_colour(message), RGB)


@given(depth_images, st.integers(0, 5), st.booleans())
def test_whole_numbers_are_millimetres_in_every_transport(messages, image, padding, big_endian):
    header = struct.pack("<iff", 0, 123.0, 4.0)  # says "inverse depth", as real ones do
    for message in (
        messages.image(image, "16UC1", padding=padding, big_endian=big_endian),
        messages.image(image, "mono16"),
        messages.compressed(png(image), "16UC1; png compressed "),
        messages.compressed(header + png(image), "16UC1; compressedDepth"),
        messages.compressed(header + rvl(image), "16UC1; compressedDepth rvl"),
    ):
        depth_m = decode_depth(message)
        assert depth_m.dtype == np.float32
        np.testing.assert_allclose(depth_m, image / 1000, rtol=1e-6)


@pytest.mark.parametrize("big_endian", [False, True])
def test_floats_are_metres_and_special_values_are_no_reading(messages, big_endian):
    image = np.array([[1.5, np.nan, np.inf], [-np.inf, 0, -1]], np.float32)
    depth_m = decode_depth(messages.image(image, "32FC1", padding=3, big_endian=big_endian))
    assert depth_m.tolist() == [[1.5, 0, 0], [0, 0, 0]]


@pytest.mark.parametrize(("codec", "encode"), [("png", png), ("rvl", rvl)])
def test_inverse_depth(messages, codec, encode):
    data = struct.pack("<iff", 0, 10100.0, -1009.0) + encode(np.array([[0, 4041, 9091]], np.uint16))
    depth_m = decode_depth(messages.compressed(data, f"32FC1; compressedDepth {codec}"))
    assert depth_m[0] == pytest.approx([0, 2, 1])


def test_the_depth_scale_can_be_set(messages):
    assert decode_depth(messages.image(MILLIMETRES, "16UC1"), 5000)[0, 2] == pytest.approx(0.2)


def test_refusals_name_the_cause(messages):
    jpeg = cv2.imencode(".jpg", np.tile(RGB, (8, 8, 1)))[1].tobytes()
    header = b"IHDR" + struct.pack(">II", 9000, 9000) + png(RGB)[24:29]
    huge = png(RGB)[:12] + header + struct.pack(">I", zlib.crc32(header)) + png(RGB)[33:]
    for decode, message, cause in [
        (decode_depth, messages.image(RGB, "rgb8"), "'rgb8'; accepted: 16UC1"),
        (decode_depth, messages.compressed(jpeg, "16UC1; jpeg compressed "), "3 of uint8"),
        (decode_depth, messages.compressed(b"", "16UC1; compressedDepth"), "empty"),
        (decode_colour, messages.image(MILLIMETRES, "16UC1"), "'16UC1'; accepted: rgb"),
        (decode_colour, replace(messages.image(RGB, "rgb8"), height=7), "cannot hold"),
        (decode_colour, replace(messages.image(RGB, "rgb8"), width=10**6), "outside 1 to 8192"),
        (decode_colour, messages.compressed(huge, "png"), "outside 1 to 8192"),
        (decode_colour, messages.compressed(jpeg[: len(jpeg) // 2], "jpeg"), "damaged"),
    ]:
        with pytest.raises(InputError, match=cause):
            decode(message)


@given(st.sampled_from([*COLOUR_ENCODINGS, *DEPTH_ENCODINGS]), *[st.integers(0, 9)] * 2, st.integers(0, 80))
def test_any_layout_gives_an_image_of_its_size_or_a_refusal(messages, encoding, width, height, step):
    message = replace(
        messages.image(np.tile(RGB, (3, 1, 1)), encoding), width=width, height=height, step=step
    )
    for decode in (decode_colour, decode_depth):
        with suppress(InputError):
            assert decode(message).shape[:2] == (height, width)


@given(depth_images, st.integers(0, 400), st.binary(max_size=8))
def test_damaged_rvl_gives_an_image_of_its_size_or_a_refusal(messages, image, place, damage):
    data = rvl(image)[: 8 + place] + damage
    with suppress(InputError):
        assert (
            decode_depth(messages.compressed(bytes(12) + data, "16UC1; compressedDepth rvl")).shape
            == image.shape
        )


def test_camera_info_raw_rectified_cropped_and_empty(messages):
    raw, rectified = Camera(64, 48, 50, 51, 31, 23, (0.1, 0, 0, 0, 0)), Camera(64, 48, 45, 46, 30, 22)
    info = messages.info(raw, rectified=rectified)
    assert (decode_camera(info), decode_camera(info, rectified=True)) == (raw, rectified)
    cropped = replace(
        info, roi=replace(info.roi, x_offset=10, y_offset=4, width=40, height=20), binning_x=2, binning_y=2
    )
    assert decode_camera(cropped, rectified=True) == Camera(20, 10, 22.5, 23, 9.75, 8.75)
    with pytest.raises(InputError, match="empty"):
        decode_camera(replace(info, k=np.zeros(9), p=np.zeros(12)))


@pytest.mark.parametrize(
    ("topic", "own_projection", "rectified"),
    [
        ("/zed/rgb/image_rect_color/compressed", True, True),
        ("/zed/rgb/color/rect/image", True, True),
        ("/rgb/image_rect_color", False, True),  # image_proc, after a driver whose P is its K
        ("/camera/color/image_rect_raw", False, False),  # a D405
        ("/camera/color/image_rect_raw", True, True),
        ("/direct/colour_corrected/image_raw", True, False),
        ("/rect_robot/camera/image", True, False),
        ("/rect/image_raw", True, False),
    ],
)
def test_which_images_still_have_their_distortion(messages, topic, own_projection, rectified):
    raw = Camera(64, 48, 50, 51, 31, 23, (0.1, 0, 0, 0, 0))
    info = messages.info(raw, rectified=Camera(64, 48, 45, 46, 30, 22) if own_projection else None)
    calibration = Calibration.from_message(info)
    assert is_rectified(topic, calibration) == rectified
    assert [is_rectified(topic, calibration, said) for said in ("present", "removed")] == [False, True]


@pytest.mark.parametrize("pack", [zstd.compress, gzip.compress])
def test_the_zstd_transport_is_lossless_with_either_of_its_codecs(messages, pack):
    assert np.array_equal(decode_colour(messages.packed(messages.image(RGB, "rgb8", padding=3), pack)), RGB)
    depth = messages.packed(messages.image(MILLIMETRES, "16UC1", big_endian=True), pack)
    np.testing.assert_allclose(decode_depth(depth), MILLIMETRES / 1000, rtol=1e-6)
    for kept in (5, 21, 30):
        with pytest.raises(InputError):
            decode_depth(replace(depth, data=depth.data[:kept]))


@pytest.mark.parametrize("top", [100, 1000, 4095, 16383])
def test_sixteen_bit_images_that_fill_only_the_low_bits_keep_their_contrast(messages, top):
    ramp = np.tile(np.linspace(0, 1, 128), (96, 1))
    pixels = np.uint16(ramp * top)
    pixels[:4, :4] = 65535  # a reflector
    grey = decode_colour(messages.image(pixels, "mono16"))[4:, :, 0]
    np.testing.assert_allclose(grey, 173 * ramp[4:], atol=4)


def test_a_real_robots_compressed_images_match_its_raw_ones(data):
    raw = Storage(data / "bags/ctu_raw.bag")
    compared = 0
    for storage in (Storage(data / f"bags/ctu_{name}.bag") for name in ("compressed", "compressedDepth")):
        for topic in storage.topics:
            decode, tolerance = (decode_depth, 0) if "depth" in topic else (decode_colour, 1.5)
            expected = decode(next(raw.messages([topic.rpartition("/")[0]])))
            error = decode(next(storage.messages([topic]))) - expected.astype(float)
            assert np.abs(cv2.blur(error, (8, 8))).mean() <= tolerance  # blurred, to see past JPEG's noise
            compared += 1
    assert compared == 5


CV_BRIDGE = """
import json, sys
from cv_bridge import CvBridge
from sensor_msgs.msg import Image
results = []
for wanted, fields in json.load(sys.stdin):
    message = Image(**{**fields, "data": bytes(fields["data"])})
    results.append(CvBridge().imgmsg_to_cv2(message, wanted).tolist())
print(json.dumps(results))
"""


def test_decoding_agrees_with_cv_bridge(messages):
    """cv_bridge runs under the system's Python, whose NumPy it was built for."""
    python = ["/usr/bin/python3", "-I", "-c"]
    try:
        subprocess.run(
            [*python, "import cv_bridge, sensor_msgs.msg"], check=True, capture_output=True, env={}
        )
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("needs Debian's python3-cv-bridge and python3-sensor-msgs")
    random = np.random.default_rng(1)
    names = ["rgb8", "bgr8", "rgba8", "bgra8", "mono8", "mono16", "rgb16", "yuv422", "16UC1", "32FC1"]
    cases = []
    for name in names + [f"bayer_{pattern}8" for pattern in ("rggb", "bggr", "gbrg", "grbg")]:
        sample, channels = (COLOUR_ENCODINGS | DEPTH_ENCODINGS)[name]
        pixels = random.uniform(0, 255 if sample == "u1" else 65535, (6, 8, channels)).astype(sample)
        cases += [messages.image(pixels, name, big_endian=big_endian) for big_endian in (False, True)]
    layout = ("height", "width", "encoding", "is_bigendian", "step")
    request = [
        (
            "rgb8" if m.encoding in COLOUR_ENCODINGS else "passthrough",
            {k: getattr(m, k) for k in layout} | {"data": m.data.tolist()},
        )
        for m in cases
    ]
    answer = subprocess.check_output([*python, CV_BRIDGE], input=json.dumps(request), text=True, env={})
    for message, expected in zip(cases, json.loads(answer), strict=True):
        if message.encoding in COLOUR_ENCODINGS:
            np.testing.assert_allclose(decode_colour(message), expected, atol=1, err_msg=message.encoding)
        else:
            np.testing.assert_allclose(decode_depth(message, 1), expected, err_msg=message.encoding)
