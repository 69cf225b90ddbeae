"""The simulated IMU, wheels and further cameras against the poses at which the images are rendered."""

import numpy as np
import pytest

from epivot.frame import Action
from epivot.geometry import angle_rad, distance_m, exp, invert
from epivot.sensors.imu import GRAVITY_M_S2
from epivot.sim import inertial, on_floor

START = on_floor((1.5, 4.5, 0), 0.1)
PERIOD_S = 1 / 15
COMMANDS = [(0.0, 0.0)] * 3 + [(0.6, 0.0)] * 10 + [(0.5, -0.9)] * 12 + [(0.2, 1.2)] * 15 + [(0.0, 0.0)] * 5


def drive(simulator, commands=COMMANDS, seed=0):
    simulator.reset(START, seed)
    seen = [simulator.observe()]
    for command in commands:
        simulator.drive(*command, PERIOD_S)
        seen.append(simulator.observe())
    return seen


def samples(seen):
    return [np.concatenate([one.imu[field] for one in seen if one.imu]) for field in range(3)]


def integrated(world_T_imu, stamps_ns, gyro, accel):
    """The midpoint rule, from rest."""
    pose, velocity = world_T_imu, np.zeros(3)
    for k, step_s in enumerate(np.diff(stamps_ns) / 1e9):
        after = pose @ exp([0, 0, 0, *(gyro[k] + gyro[k + 1]) / 2 * step_s])
        change = (
            (pose[:3, :3] @ accel[k] + after[:3, :3] @ accel[k + 1]) / 2 - (0, 0, GRAVITY_M_S2)
        ) * step_s
        after[:3, 3] += (velocity + change / 2) * step_s
        pose, velocity = after, velocity + change
    return pose


@pytest.mark.parametrize("mount", ["camera", "base"])
def test_a_perfect_imu_integrates_to_the_true_pose(simulate, mount):
    simulator = simulate(width_px=32, imu={"enabled": True, "noise": 0, "mount": mount})
    seen = drive(simulator)
    simulator.step(Action.FORWARD)
    seen.append(simulator.observe())
    stamps_ns, gyro, accel = samples(seen)
    assert set(np.diff(stamps_ns)) == {5_000_000}
    assert 1 < np.linalg.norm(accel, axis=1).max() - GRAVITY_M_S2 < 5
    camera_T_imu = seen[0].imu.camera_T_imu
    end = integrated(START @ simulator.base_T_camera @ camera_T_imu, stamps_ns, gyro, accel)
    miss = invert(end) @ simulator.world_T_camera @ camera_T_imu
    assert distance_m(invert(START) @ simulator.world_T_base) > 1
    assert distance_m(miss) < 2e-3 and angle_rad(miss) < 1e-4


def test_with_an_imu_the_robot_comes_to_rest_where_it_does_without(simulate):
    drive(plain := simulate(width_px=32))
    expected = plain.world_T_base
    drive(smooth := simulate(width_px=32, imu={"enabled": True}))
    assert np.allclose(smooth.world_T_base, expected, atol=1e-9)


def test_the_imus_noise_is_as_stated_and_depends_on_the_seed_alone(simulate):
    simulator = simulate(width_px=32, imu={"enabled": True})
    _, gyro, accel = samples(drive(simulator, [(0, 0)] * 75))
    assert np.allclose([gyro.std(0), accel.std(0)], inertial.NOISE_DENSITY[:, None] * 200**0.5, rtol=0.1)
    assert np.allclose(gyro.mean(0), simulator.imu.bias[0], atol=5e-4) and abs(gyro.mean(0)).max() > 1e-3
    simulator.reset(START, 0)
    simulator.drive(0, 0, 5)
    assert np.allclose(simulator.observe().imu.gyro, gyro)
    assert not np.allclose(samples(drive(simulator, [(0, 0)] * 75, seed=1))[1], gyro)


def test_the_imu_has_a_time_offset_and_cuts(simulate):
    simulator = simulate(width_px=32, imu={"enabled": True, "time_offset_s": 0.012, "cut_during_s": "1-2"})
    seen = drive(simulator)
    elapsed_s = (samples(seen)[0] - seen[0].uncut.stamp_ns) / 1e9
    assert elapsed_s[0] == 0.012 and np.diff(elapsed_s).max() == pytest.approx(1.005)
    assert seen[20].imu is None


def test_perfect_wheels_follow_the_robot_and_real_ones_err_by_their_scale(simulate):
    simulator = simulate(width_px=32, wheels={"enabled": True, "noise": 0}, imu={"enabled": True})
    miss = invert(START @ drive(simulator)[-1].wheels.odom_T_base) @ simulator.world_T_base
    assert distance_m(miss) < 5e-3 and angle_rad(miss) < 1e-6
    simulator = simulate(width_px=32, wheels={"enabled": True, "cut_during_s": "1-2"})
    scales = []
    for seed in range(5):
        seen = drive(simulator, [(1.0, 0.0)] * 60, seed)
        scales.append(simulator.wheels.scale)
        assert distance_m(seen[-1].wheels.odom_T_base) == pytest.approx(4 * scales[-1], abs=0.025)
    assert 0.005 < np.std(scales) < 0.05
    assert seen[20].wheels is None and seen[-1].wheels.twist[0] == pytest.approx(1, abs=0.15)
    between = simulator.wheels.at(simulator.stamp_ns - 50_000_000).odom_T_base
    assert distance_m(invert(between) @ seen[-1].wheels.odom_T_base) == pytest.approx(0.05, abs=0.005)


def test_the_second_camera_sees_from_its_own_mount_at_its_own_time(simulate):
    simulator = simulate(width_px=64, second_camera={"enabled": True, "noise": 0, "earlier_s": 0.05})
    seen = drive(simulator, [(1.0, 0.0)] * 3)
    second, mount = seen[-1].second, simulator.settings.second_camera.base_T_camera
    assert seen[0].second is None
    assert second.source and second.stamp_ns == seen[-1].frame.stamp_ns - 50_000_000
    expected = simulator.render(START @ exp([0.15, 0, 0, 0, 0, 0]) @ mount)
    assert np.allclose(second.depth_m, expected.depth_m, atol=1e-3)


def test_the_right_image_is_the_left_one_shifted_by_the_disparity_and_is_cut_alone(simulate):
    stereo = {"enabled": True, "noise": 0, "baseline_m": 0.15, "cut_during_s": "0.1-1"}
    simulator = simulate(stereo=stereo, colour={"noise": 0}, depth={"noise": 0, "cut_probability": 1})
    simulator.reset(on_floor((2, 3, 0), 0))
    frame = simulator.observe().frame
    assert frame.depth_m is None and frame.stereo.baseline_m == 0.15
    edges = [np.argmax(image[frame.camera.height // 2, :, 2] > 128) for image in (frame.rgb, frame.right)]
    assert edges[0] - edges[1] == pytest.approx(frame.camera.fx * 0.15 / 2, abs=2)  # of the screen, 2 m away
    simulator.drive(0, 0, 0.2)
    seen = simulator.observe()
    assert seen.frame.right is None and seen.frame.rgb is not None and seen.uncut.right is not None
