"""Real message classes and real bag files, from rosbags."""

import struct

import numpy as np
import pytest
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from epivot.geometry import quaternion


class Messages:
    def __init__(self, ros1=False):
        self.ros1 = ros1
        self.store = get_typestore(Stores.ROS1_NOETIC if ros1 else Stores.ROS2_JAZZY)
        if ros1:
            definition = "geometry_msgs/TransformStamped[] transforms"
            self.store.register(get_types_from_msg(definition, "tf2_msgs/msg/TFMessage"))

    def make(self, name, *fields):
        return self.store.types[name.replace("/", "/msg/")](*fields)

    def header(self, stamp_ns, frame):
        stamp = self.make("builtin_interfaces/Time", *divmod(stamp_ns, 10**9))
        return self.make("std_msgs/Header", *[0] * self.ros1, stamp, frame)

    def image(self, pixels, encoding, stamp_ns=1, frame="colour", padding=0, big_endian=False):
        stored = np.ascontiguousarray(pixels, pixels.dtype.newbyteorder(">" if big_endian else "<"))
        rows = np.pad(
            stored.reshape(len(pixels), -1).view(np.uint8), ((0, 0), (0, padding)), constant_values=7
        )
        fields = (*pixels.shape[:2], encoding, int(big_endian), rows.shape[1], rows.reshape(-1))
        return self.make("sensor_msgs/Image", self.header(stamp_ns, frame), *fields)

    def compressed(self, data, format, stamp_ns=1, frame="colour"):
        data = np.frombuffer(bytes(data), np.uint8)
        return self.make("sensor_msgs/CompressedImage", self.header(stamp_ns, frame), format, data)

    def packed(self, image, pack):
        """As image_transport's `zstd` sends it."""
        layout = (image.height, image.width, image.is_bigendian, image.step, len(image.encoding))
        data = struct.pack("<IIBII", *layout) + image.encoding.encode() + pack(image.data.tobytes())
        return self.make("sensor_msgs/CompressedImage", image.header, "zstd", np.frombuffer(data, np.uint8))

    def imu(self, gyro, accel, stamp_ns, frame="imu"):
        level, none = self.make("geometry_msgs/Quaternion", 0, 0, 0, 1), np.zeros(9)
        gyro, accel = (self.make("geometry_msgs/Vector3", *vector) for vector in (gyro, accel))
        return self.make(
            "sensor_msgs/Imu", self.header(stamp_ns, frame), level, none, gyro, none, accel, none
        )

    def info(self, camera, frame="colour", rectified=None):
        projection = np.c_[(rectified or camera).matrix, np.zeros(3)].ravel()
        lens = ("equidistant" if camera.fisheye else "plumb_bob", np.array(camera.distortion, float))
        fields = (camera.height, camera.width, *lens, camera.matrix.ravel(), np.eye(3).ravel(), projection)
        roi = self.make("sensor_msgs/RegionOfInterest", 0, 0, 0, 0, False)
        return self.make("sensor_msgs/CameraInfo", self.header(1, frame), *fields, 0, 0, roi)

    def tf(self, parent, child, pose, stamp_ns=1):
        edge = self.make("geometry_msgs/Transform", *self._pose("Vector3", pose))
        stamped = self.make("geometry_msgs/TransformStamped", self.header(stamp_ns, parent), child, edge)
        return self.make("tf2_msgs/TFMessage", [stamped])

    def odometry(self, child, pose, stamp_ns):
        place = self.make("geometry_msgs/Pose", *self._pose("Point", pose))
        still = self.make("geometry_msgs/Twist", *[self.make("geometry_msgs/Vector3", 0, 0, 0)] * 2)
        place = self.make("geometry_msgs/PoseWithCovariance", place, np.zeros(36))
        still = self.make("geometry_msgs/TwistWithCovariance", still, np.zeros(36))
        return self.make("nav_msgs/Odometry", self.header(stamp_ns, "odom"), child, place, still)

    def _pose(self, kind, pose):
        rotation = self.make("geometry_msgs/Quaternion", *quaternion(pose))
        return self.make(f"geometry_msgs/{kind}", *pose[:3, 3]), rotation


class BagWriter(Messages):
    def __init__(self, storage, folder):
        super().__init__(ros1=storage == "bag")
        self.storage, self.path = storage, folder / ("run.bag" if self.ros1 else "run")

    @property
    def file(self):
        return self.path if self.ros1 else next(self.path.glob(f"*.{self.storage}"))

    def write(self, entries, compression=None, tail=b""):
        """(topic, message) in the order of arrival, 1 ms apart. `tail` is appended to each raw image."""
        if self.ros1:
            writer, serialize = rosbag1.Writer(self.path), self.store.serialize_ros1
            writer.chunk_threshold = 50_000
        else:
            plugin = rosbag2.StoragePlugin["MCAP" if self.storage == "mcap" else "SQLITE3"]
            writer, serialize = (
                rosbag2.Writer(self.path, version=9, storage_plugin=plugin),
                self.store.serialize_cdr,
            )
            if compression:
                writer.set_compression(rosbag2.CompressionMode[compression], rosbag2.CompressionFormat.ZSTD)
        connections = {}
        with writer:
            for index, (topic, message) in enumerate(entries):
                if topic not in connections:
                    connections[topic] = writer.add_connection(
                        topic, message.__msgtype__, typestore=self.store
                    )
                data = bytes(serialize(message, message.__msgtype__)) + tail * hasattr(message, "step")
                writer.write(connections[topic], 10**12 + index * 10**6, data)
        return self.path


@pytest.fixture(scope="session")
def messages():
    return Messages()


@pytest.fixture(params=["bag", "db3", "mcap"])
def any_bag(request, tmp_path):
    return BagWriter(request.param, tmp_path)


@pytest.fixture
def bag(tmp_path):
    return BagWriter("mcap", tmp_path)
