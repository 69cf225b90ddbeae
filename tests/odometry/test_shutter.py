import numpy as np
import pytest

from epivot.frame import Frame, Sensors
from epivot.geometry import angle_rad, exp, invert
from epivot.odometry import Odometry, tuning
from epivot.sim.renderer import Renderer

BANDS = 12


def shaken(time_s):
    """A hand that sways and turns at up to 0.9 rad/s."""
    return exp(np.array([0.15, 0.05, 0.1, 0.05, 0.15, 0.04]) * np.sin(np.array([3, 4, 2, 7, 6, 5]) * time_s))


@pytest.fixture(scope="module")
def by_hand(simulator, drive):
    def recorded(readout_s):
        renderer, camera, frames = Renderer(simulator.scene), drive.frames[0].camera, []
        start, times_s = drive.world_T_first @ drive.truth[20], np.arange(50) / 20
        for time_s in times_s:
            rgb, depth_m = np.zeros_like(drive.frames[0].rgb), np.zeros_like(drive.frames[0].depth_m)
            for band, rows in enumerate(np.array_split(np.arange(camera.height), BANDS if readout_s else 1)):
                view = renderer.render(
                    camera, start @ shaken(time_s + readout_s * ((band + 0.5) / BANDS - 0.5))
                )
                rgb[rows], depth_m[rows] = view.rgb[rows], view.depth_m[rows]
            frames.append(Frame(round(time_s * 1e9), camera, rgb, depth_m))
        return drive._replace(frames=frames, truth=[invert(shaken(0)) @ shaken(each) for each in times_s])

    return {readout_s: recorded(readout_s) for readout_s in (0, 0.03)}


def wobble_deg(drive):
    """The mean error of the turns over a quarter of a second, once there has been time to learn."""
    odometry = Odometry()
    poses = [odometry.track(frame).odom_T_camera for frame in drive.frames]
    errors = [pose @ invert(true) for pose, true in zip(poses, drive.truth, strict=True)][20:]
    return np.degrees(np.mean([angle_rad(invert(a) @ b) for a, b in zip(errors, errors[5:], strict=False)]))


@pytest.mark.slow
@pytest.mark.parametrize("sensors", [Sensors.RGBD, Sensors.DEPTH])
def test_a_rolling_shutter_is_learnt_and_a_global_one_is_left_alone(by_hand, monkeypatch, sensors):
    learnt = {readout_s: wobble_deg(drive.only(sensors)) for readout_s, drive in by_hand.items()}
    monkeypatch.setattr(tuning, "READOUT_SIGMA_S", 1e-6)
    ignored = {readout_s: wobble_deg(drive.only(sensors)) for readout_s, drive in by_hand.items()}
    assert learnt[0.03] < ignored[0.03] / 2
    assert learnt[0] < ignored[0] + 0.03
