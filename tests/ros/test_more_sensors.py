"""vot_node on a live robot with an IMU, wheels, a stereo pair and a second camera, any of which may stop."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from diagnostic_msgs.msg import DiagnosticArray
from nav_msgs.msg import Odometry
from sensor_msgs.msg import Imu
from tf2_msgs.msg import TFMessage

from epivot.geometry import angle_rad, distance_m, exp, invert
from epivot.recordings.decoding import stamp_ns
from epivot.settings import updated
from epivot.sim import BuiltinSimulator, SimulatorSettings, Tour
from epivot_ros import messages
from epivot_ros.aid_output import AidOutput
from epivot_ros.camera_output import CameraOutput
from epivot_ros.lockstep import Step
from epivot_ros.odom_info import read_start, start_entry
from map_node.odometry_feed import OdometryFeed

PERIOD_S = 0.05
EVERYTHING = ("rgb", "depth_m", "right", "second")


@pytest.fixture(scope="module")
def simulator(home):
    sensors = {name: {"enabled": True, "noise": 0.3} for name in ("imu", "wheels", "stereo", "second_camera")}
    values = {**sensors, "camera": "challenge", "width_px": 240, "colour.noise": 0.2, "stereo.noise": 0.2}
    simulator = BuiltinSimulator(updated(SimulatorSettings(), values), home.scene)
    simulator.start = Tour(home, 0.1).start
    return simulator


class Robot:
    """Once `moving` it reverses 30 cm. Its base frame is turned by `tilt`, as if held in a hand."""

    def __init__(self, graph, simulator, tilt=None):
        self.graph, self.simulator, self.moving, self._moves = graph, simulator, False, 0
        self.tilt = np.eye(4) if tilt is None else tilt
        simulator.reset(simulator.start)
        self.node = graph.own_tf_node()
        mount = invert(self.tilt) @ simulator.base_T_camera
        self.camera = CameraOutput(self.node, mount, lockstep=False)
        self.aids = AidOutput(self.node, "base_link", lockstep=False, wheels=True, imu=True)
        second = invert(self.tilt) @ simulator.settings.second_camera.base_T_camera
        self.camera.fix({"imu_link": mount @ simulator.imu.camera_T_imu, self.camera.frame_id(1): second})
        self.publish_imu = self.aids.publish_imu
        self.poses, self.infos = graph.listen(Odometry, "odom"), graph.listen(DiagnosticArray, "odom_info")

    def send(self, images=("rgb", "depth_m")):
        self._moves += self.moving
        phase = min(self._moves / 10, math.pi)
        self.simulator.drive(-0.3 * math.sin(phase), 0.3 * math.sin(2 * phase), PERIOD_S)
        seen = self.simulator.observe()
        self.truth[seen.uncut.stamp_ns] = self.simulator.world_T_base @ self.tilt
        self.publish_imu(seen.imu)
        self.aids.publish_wheels(*seen.wheels)
        if "second" in images:
            self.truth[seen.second.stamp_ns] = self.simulator.path([seen.second.stamp_ns])[0] @ self.tilt
            self.camera.publish(seen.second, Step.of(seen.second)._replace(camera=1))
        if set(images) - {"second"}:
            self.camera.publish(replace(seen.uncut, **dict.fromkeys(set(EVERYTHING[:3]) - set(images))))

    def start(self, images=("rgb", "depth_m"), parts=("odometry",)):
        """At rest until every topic is connected."""
        self.truth = {}
        for part in parts:
            self.graph.status(
                part,
                lambda status: status.level == status.OK and len(self.poses) > 3,
                lambda: self.send(images),
                every_s=0.1,
            )
        self.drive(1, images)
        self.moving = True
        return self.poses[-1]

    def drive(self, frames, images=("rgb", "depth_m")):
        """Sends each frame when the last has a pose, so that the machine's speed plays no part."""
        for _ in range(frames):
            before_ns = self.simulator.stamp_ns
            self.graph.until(
                lambda at=before_ns: at < stamp_ns(self.poses[-1]) > self.simulator.stamp_ns - 4e7,
                lambda: self.send(images),
                every_s=3,
            )

    def error_since(self, first):
        """Metres and radians, at the last pose."""
        last = self.poses[-1]
        true = invert(self.truth[stamp_ns(first)]) @ self.truth[stamp_ns(last)]
        miss = invert(true) @ invert(pose_of(first)) @ pose_of(last)
        assert distance_m(true) > 0.1
        return distance_m(miss), angle_rad(miss)

    def info(self):
        self.graph.until(lambda: stamp_ns(self.infos[-1]) >= stamp_ns(self.poses[-1]))
        return {pair.key: pair.value for pair in self.infos[-1].status[0].values}


def pose_of(message):
    return messages.read_pose(message.pose.pose)


def ascends(stamped):
    return np.diff([stamp_ns(one) for one in stamped]).min() > 0


@pytest.mark.slow
@pytest.mark.parametrize("topics", ["imu", "gyro and accel"])
def test_with_an_imu_odom_is_level_though_the_base_starts_tilted(vot, simulator, topics):
    graph = vot(subscribe_imu=True)
    robot = Robot(graph, simulator, tilt=exp([0, 0, 0, 0.2, -0.3, 0]))
    if topics != "imu":  # as a RealSense sends them: each with zeros for the other, and at its own rate
        gyro, accel = (graph.publisher(Imu, name, 100) for name in ("gyro", "accel"))

        def publish_apart(samples):
            for index, (at_ns, rate, force) in enumerate(zip(*samples[:3], strict=True)):
                header = messages.header(at_ns, "imu_link")
                gyro.publish(Imu(header=header, angular_velocity=messages.vector(rate)))
                if index % 3 == 0:
                    accel.publish(Imu(header=header, linear_acceleration=messages.vector(force)))

        robot.publish_imu = publish_apart
    first = robot.start()
    robot.drive(25)
    up = [pose[2, :3] for pose in (pose_of(robot.poses[-1]), robot.truth[stamp_ns(robot.poses[-1])])]
    assert math.degrees(math.dist(*up)) < 0.7
    assert abs(pose_of(robot.poses[-1])[2, 3]) < 0.01 and robot.error_since(first)[0] < 0.015
    assert robot.info()["rejected"] == ""
    np.testing.assert_allclose(read_start(robot.infos[-1])[2], robot.tilt[2], atol=0.015)


@pytest.mark.parametrize("aid", ["subscribe_imu", "subscribe_wheels"])
def test_poses_go_on_while_both_images_stop(vot, simulator, aid):
    graph = vot(**{aid: True})
    robot = Robot(graph, simulator)
    first = robot.start()
    robot.drive(8)
    seeing, until_ns = robot.poses[-1], simulator.stamp_ns + 7 * 10**8
    graph.until(lambda: stamp_ns(robot.poses[-1]) > until_ns, lambda: robot.send(()), every_s=0.1)
    blind = robot.poses[-1]
    assert robot.info()["reason"] == "no images" and blind.pose.covariance[0] > seeing.pose.covariance[0]
    at_ns = min(robot.truth, key=lambda at_ns: abs(at_ns - stamp_ns(blind)))
    true = invert(robot.truth[stamp_ns(seeing)]) @ robot.truth[at_ns]
    assert distance_m(invert(true) @ invert(pose_of(seeing)) @ pose_of(blind)) < 0.04 < distance_m(true)
    robot.drive(6)
    assert robot.info()["reason"] == "" and robot.error_since(first)[0] < 0.03 and ascends(robot.poses)


def test_poses_and_tf_come_at_the_imus_rate_on_request(vot, simulator):
    graph = vot(subscribe_imu=True, publish_fast_odom=True)
    robot, fast, tf = (
        Robot(graph, simulator),
        graph.listen(Odometry, "odom_fast"),
        graph.listen(TFMessage, "tf"),
    )
    robot.start()
    robot.drive(12)
    seen, batches = robot.poses[-1], []
    robot.publish_imu = batches.append
    robot.send(())
    (samples,) = batches
    for at_ns in samples.stamps_ns.tolist():
        graph.until(  # again if need be, since a sample that finds the node busy gets no pose of its own
            lambda at=at_ns: fast and tf and stamp_ns(fast[-1]) == stamp_ns(tf[-1].transforms[0]) == at,
            partial(robot.aids.publish_imu, samples.between(at_ns - 1, at_ns)),
            every_s=0.5,
        )
    true = invert(robot.truth[stamp_ns(seen)]) @ robot.truth[stamp_ns(fast[-1])]
    assert distance_m(invert(true) @ invert(pose_of(seen)) @ pose_of(fast[-1])) < 0.3 * distance_m(true)
    assert ascends(fast) and ascends(message.transforms[0] for message in tf)


@pytest.mark.slow
def test_a_stereo_pair_gives_lengths_and_either_side_may_stop(vot, simulator):
    graph = vot(sensors="rgb", subscribe_stereo=True)
    robot, both = Robot(graph, simulator), ("rgb", "right")
    first = robot.start(both, ("camera", "odometry"))
    for images, sensors in [
        (both, "rgbd"),
        (["rgb"], "rgb"),
        (both, "rgbd"),
        (["right"], "rgb"),
        (both, "rgbd"),
    ]:
        robot.drive(5, images)
        graph.until(lambda s=sensors: robot.info()["sensors"] == s, lambda i=images: robot.drive(1, i))
    assert robot.info()["scale_measured"] == "True" and robot.error_since(first)[0] < 0.04
    robot.moving = False
    graph.problem("camera", "right/image has a publisher", lambda: robot.send(["rgb"]))


@pytest.mark.slow
def test_a_second_camera_carries_the_pose_while_the_first_is_silent(vot, simulator):
    graph = vot(cameras=2)
    graph.problem("camera2", "nothing publishes " + graph.namespace + "/camera2/rgb/image")
    robot, all_images = Robot(graph, simulator), ("rgb", "depth_m", "second")
    first = robot.start(all_images, ("camera2", "odometry"))
    robot.drive(5, all_images)
    for _ in range(4):  # until then the first camera may only be late
        robot.send(["second"])
    robot.drive(12, ["second"])
    assert (
        simulator.stamp_ns - stamp_ns(robot.poses[-1])
    ) / 1e9 == simulator.settings.second_camera.earlier_s
    assert robot.info()["reason"] == "" and robot.error_since(first)[0] < 0.02
    robot.drive(4, all_images)
    graph.until(lambda: stamp_ns(robot.poses[-1]) == simulator.stamp_ns, lambda: robot.send(all_images), 1)
    assert ascends(robot.poses)


def test_the_mapper_sees_no_motion_while_odom_is_being_levelled(graph):
    woken, mount = [], exp([0.1, 0, 0.5, 0, 1, 0])
    feed = OdometryFeed(graph.node, lockstep=False, on_message=lambda: woken.append(True))
    infos = graph.publisher(DiagnosticArray, "odom_info")
    step, estimates = exp([0.3, 0, 0, 0, 0, 0.1]), []
    for index, pitch_rad in enumerate([0.2, 0.25, 0.22]):
        header, odom_T_start = messages.header(10**9 + index, "odom"), exp([0, 0, 0, 0, pitch_rad, 0])
        message = Odometry(header=header)
        message.pose.pose = messages.pose(odom_T_start @ np.linalg.matrix_power(step, index))
        infos.publish(messages.info(header, "odometry", "tracking", start_entry(odom_T_start)))
        graph.until(lambda count=index: len(woken) > count)
        estimates.append(feed.estimate(message, mount).odom_T_camera @ invert(mount))
    np.testing.assert_allclose(estimates[2], exp([0, 0, 0, 0, 0.2, 0]) @ step @ step, atol=1e-9)
    np.testing.assert_allclose(feed.steady_T_odom @ pose_of(message), estimates[2], atol=1e-9)
