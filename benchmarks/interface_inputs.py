"""Generates one input of interfaces.py.

python benchmarks/interface_inputs.py FOLDER NAME

NAME is `photos-COUNT-WIDTHxHEIGHT`, or `KIND-FRAMES-WIDTHxHEIGHT` where KIND is folder, bag, db3, mcap or
compressed. A bag is converted from the folder of the same size.
"""

import argparse
import shutil
import struct
from collections.abc import Iterator
from functools import cache
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import yaml
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore

from epivot.camera import Camera
from epivot.recordings import open_recording
from epivot.sim import BuiltinSimulator, Renderer, SimulatorSettings, Tour, noise, photograph
from epivot.sim.homes.objects import OBJECTS
from epivot.trajectory import Trajectory

HOME = 4711
RATE_HZ = 30
DISTINCT_FRAMES = 100  # played back and forth
DISTINCT_PIXELS = 3e8  # of a set of photographs; beyond them, the same files stand for other objects


def made(root: Path, name: str) -> Path:
    """An input that is there is whole."""
    if not (root / name).exists():
        kind, count, size = name.split("-")
        width, height = map(int, size.split("x"))
        partial = root / "partial" / name
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        if kind == "photos":
            write_photos(partial, int(count), (width, height))
        elif kind == "folder":
            write_folder(partial, int(count), Camera.from_fov(width, height, 70))
        else:
            write_bag(partial, kind, made(root, f"folder-{count}-{size}"))
        partial.rename(root / name)
    return root / name


def write_photos(folder: Path, count: int, size: tuple[int, int]) -> None:
    """Ten of each object, with a camera's grain: a smooth JPEG would decode too fast."""
    rng, sides, files = np.random.default_rng(0), cache(lambda name: photograph(name, 10)), []
    grain = rng.integers(0, 12, (size[1], size[0], 3), np.uint8)
    for index in range(count):
        number, side = divmod(index, 10)
        path = folder / f"object {number}" / f"{side}.jpg"
        path.parent.mkdir(exist_ok=True)
        if len(files) * size[0] * size[1] > DISTINCT_PIXELS:
            path.hardlink_to(files[index % len(files)])
            continue
        tint = np.random.default_rng(number).uniform(0.5, 1, 3)
        view = (sides(list(OBJECTS)[number % len(OBJECTS)])[side] * tint).astype(np.uint8)
        cv2.imwrite(str(path), cv2.add(cv2.resize(view, size), grain), [cv2.IMWRITE_JPEG_QUALITY, 92])
        files.append(path)


def write_folder(folder: Path, count: int, camera: Camera) -> None:
    simulator = BuiltinSimulator(SimulatorSettings(home=HOME, camera="challenge"))
    tour, renderer, rng = Tour(simulator, 1 / RATE_HZ), Renderer(simulator.scene), np.random.default_rng(0)
    simulator.reset(tour.start)
    poses = []
    for index, command in enumerate(tour.commands[: min(count, DISTINCT_FRAMES)]):
        simulator.drive(*command, 1 / RATE_HZ)
        poses.append(simulator.world_T_camera)
        rgb, depth_m, _ = renderer.render(camera, poses[-1])
        cv2.imwrite(str(folder / f"rgb{index}.png"), noise.noisy_colour(rgb, rng, 0.1)[..., ::-1])
        depth_mm = np.rint(1000 * noise.noisy_depth(depth_m, rng, 1.0)).astype(np.uint16)
        cv2.imwrite(str(folder / f"depth{index}.png"), depth_mm)
    order = list(islice(cycle([*range(len(poses)), *range(len(poses) - 2, 0, -1)]), count))
    stamps_ns = [10**9 + frame * 10**9 // RATE_HZ for frame in range(count)]
    for stream in ("rgb", "depth"):
        lines = (f"{ns / 1e9:.9f} {stream}{index}.png\n" for ns, index in zip(stamps_ns, order, strict=True))
        (folder / f"{stream}.txt").write_text("".join(lines))
    Trajectory(np.array(stamps_ns), np.array(poses)[order]).write(folder / "groundtruth.txt")
    size = {"image_width": camera.width, "image_height": camera.height}
    calibration = {**size, "camera_matrix": {"data": camera.matrix.ravel().tolist()}, "depth_scale": 1000}
    (folder / "camera.yaml").write_text(yaml.dump(calibration))


def write_bag(folder: Path, kind: str, source: Path) -> None:
    ros1 = kind == "bag"
    store = get_typestore(Stores.ROS1_NOETIC if ros1 else Stores.ROS2_JAZZY)
    serialize = store.serialize_ros1 if ros1 else store.serialize_cdr
    plugin = rosbag2.StoragePlugin["SQLITE3" if kind == "db3" else "MCAP"]
    path, connections = folder / ("run.bag" if ros1 else "run"), {}

    def make(name: str, *fields: object) -> Any:
        return store.types[name.replace("/", "/msg/")](*fields)

    with rosbag1.Writer(path) if ros1 else rosbag2.Writer(path, version=9, storage_plugin=plugin) as writer:
        for stamp_ns, topic, name, fields in _messages(source, kind == "compressed", make):
            stamp = make("builtin_interfaces/Time", *divmod(stamp_ns, 10**9))
            message = make(f"sensor_msgs/{name}", make("std_msgs/Header", *[0] * ros1, stamp, "eye"), *fields)
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, message.__msgtype__, typestore=store)
            writer.write(connections[topic], stamp_ns, serialize(message, message.__msgtype__))


def _messages(source: Path, compressed: bool, make: Any) -> Iterator[tuple[int, str, str, tuple]]:
    """Each one's stamp, topic, type and fields after the header."""

    @cache
    def image(file: str) -> tuple[str, str, tuple]:
        pixels, colour = cv2.imread(str(source / file), cv2.IMREAD_UNCHANGED), file.startswith("rgb")
        if not compressed:
            fields = (*pixels.shape[:2], "bgr8" if colour else "16UC1", 0, pixels.strides[0])
            return "image", "Image", (*fields, pixels.view(np.uint8).ravel())
        if colour:
            jpeg = cv2.imencode(".jpg", pixels)[1].ravel()
            return "image/compressed", "CompressedImage", ("bgr8; jpeg compressed bgr8", jpeg)
        png = np.frombuffer(struct.pack("<iff", 0, 0, 0) + (source / file).read_bytes(), np.uint8)
        return "image/compressedDepth", "CompressedImage", ("16UC1; compressedDepth png", png)

    camera = next(open_recording(source).frames()).camera
    matrices = camera.matrix.ravel(), np.eye(3).ravel(), np.c_[camera.matrix, np.zeros(3)].ravel()
    whole = make("sensor_msgs/RegionOfInterest", 0, 0, 0, 0, False)
    info = (camera.height, camera.width, "plumb_bob", np.zeros(5), *matrices, 0, 0, whole)
    lists = [(source / f"{stream}.txt").read_text().splitlines() for stream in ("rgb", "depth")]
    for lines in zip(*lists, strict=True):
        for stream, (seconds, file) in zip(("rgb", "depth"), map(str.split, lines), strict=True):
            stamp_ns, (topic, name, fields) = round(float(seconds) * 1e9), image(file)
            yield stamp_ns, f"/{stream}/camera_info", "CameraInfo", info
            yield stamp_ns, f"/{stream}/{topic}", name, fields


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("name")
    options = parser.parse_args()
    made(options.folder, options.name)
