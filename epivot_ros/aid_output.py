"""Wheel odometry and an IMU, as their drivers publish them."""

import numpy as np
from nav_msgs.msg import Odometry
from rclpy.node import Node
from sensor_msgs.msg import Imu as ImuMessage

from epivot.geometry import Array, Pose
from epivot.sensors.imu import Imu
from epivot_ros import messages, qos
from epivot_ros.frames import beside


class AidOutput:
    def __init__(self, node: Node, base: str, lockstep: bool, *, wheels: bool, imu: bool) -> None:
        self._base, self._odom, self.imu_frame = (
            beside(base, name) for name in (base, "wheel_odom", "imu_link")
        )
        profile = qos.aid(lockstep, reliable=True)
        if wheels:
            self._wheels = node.create_publisher(Odometry, "wheel_odom", profile)
        if imu:
            self._imu = node.create_publisher(ImuMessage, "imu", profile)

    def publish_wheels(
        self, stamp_ns: int, odom_T_base: Pose, twist: Array, covariance: Array | None
    ) -> None:
        message = Odometry(header=messages.header(stamp_ns, self._odom), child_frame_id=self._base)
        message.pose.pose, message.twist.twist = messages.pose(odom_T_base), messages.twist(twist)
        if covariance is not None:
            message.twist.covariance = covariance.ravel()
        self._wheels.publish(message)

    def publish_imu(self, samples: Imu) -> None:
        for stamp_ns, gyro, accel in zip(samples.stamps_ns, samples.gyro, samples.accel, strict=True):
            message = ImuMessage(
                header=messages.header(stamp_ns, self.imu_frame), angular_velocity=messages.vector(gyro)
            )
            message.orientation_covariance[0] = -1  # not measured
            if np.isfinite(accel).all():
                message.linear_acceleration = messages.vector(accel)
            else:
                message.linear_acceleration_covariance[0] = -1
            self._imu.publish(message)
