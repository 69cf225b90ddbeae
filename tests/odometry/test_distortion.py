from dataclasses import replace

import numpy as np

from epivot.frame import Sensors
from epivot.odometry import Odometry, OdometrySettings


def test_what_is_learnt_about_a_bent_depth_camera_outlives_a_reset(drive):
    bend = (0.03 * np.linspace(-1, 1, 341) ** 2 - 0.01).astype(np.float32)  # per metre: thrice a Kinect's
    bent = drive.only(Sensors.DEPTH).changed(
        lambda f, _: replace(f, depth_m=f.depth_m / (1 + bend * f.depth_m))
    )
    odometry, errors_m = Odometry(OdometrySettings(method="geometry")), []
    for _ in range(2):
        odometry.reset()
        errors_m.append(bent.errors([odometry.track(frame) for frame in bent.frames])[0].mean())
    assert errors_m[1] < 0.7 * errors_m[0]
