"""The method, in `Odometry.track`: expect a step, find the view from a keyframe, and keep what will serve."""

from pathlib import Path as FilePath

import numpy as np
from numpy.typing import ArrayLike

from epivot.camera import Camera
from epivot.frame import Frame
from epivot.geometry import Pose
from epivot.odometry.atlas import Atlas
from epivot.odometry.estimate import Estimate, State
from epivot.odometry.motion import STILL, Fix
from epivot.odometry.path import Path, levelled
from epivot.odometry.prediction import Expectation, Predictor
from epivot.odometry.propose import Vot
from epivot.odometry.proposer import Proposer
from epivot.odometry.search import ask, search
from epivot.odometry.settings import OdometrySettings
from epivot.odometry.view import View
from epivot.odometry.warp import Warp

_DEFAULTS = OdometrySettings()
_USUAL_PERIOD_S = 0.1  # stands in when the clock gives none
_LOST_AFTER_S = 1.0
_BLIND = 0.05  # metres or radians: images that leave a direction this open do not fix the motion
_MEASURED = 0.15  # the largest relative uncertainty of a scale that counts as measured


class Odometry:
    def __init__(self, settings: OdometrySettings = _DEFAULTS, base_T_camera: Pose | None = None) -> None:
        self.settings, self.base_T_camera = settings, base_T_camera
        folder = FilePath(settings.model) if settings.model else None
        self._network = None if settings.method == "geometry" else Vot(folder, settings.engine)
        self.engines = self._network.engines if self._network else ()
        self._rehearse()

    def reset(self) -> None:
        """The next frame is the first."""
        alone = self.settings.method == "network"
        self._atlas = Atlas(ask if alone else search, adjusts_bundles=not alone)
        self._predictor, self._path, self._warp = Predictor(self.settings.planar), Path(), Warp.unknown()
        self._frames, self._stamp_ns, self._unseen_s = 0, 0, 0.0
        self._camera: Camera | None = None

    def track(self, frame: Frame, wheels: Pose | None = None, gyro: ArrayLike | None = None) -> Estimate:
        """Where the camera is now.

        `wheels` is wheel odometry's `odom_T_base` at the frame's stamp. `gyro` is the mean angular velocity
        since the previous frame, in rad/s about the camera's axes.
        """
        first, elapsed_s = not self._frames, (frame.stamp_ns - self._stamp_ns) * 1e-9
        elapsed_s = _USUAL_PERIOD_S if first or elapsed_s <= 0 else elapsed_s
        view = self._view_of(frame)
        # Expect a step from the last velocity, or from a command, wheels, a gyroscope and a flat floor.
        expected = self._predictor.predict(elapsed_s, self.base_T_camera, frame.action, wheels, gyro)
        # Find the view from the keyframe: the network proposes where needed, and geometry refines.
        fix = self._atlas.locate(view, expected)
        if not first:
            # The expectation fills in whatever the images could not see.
            step = self._atlas.move(expected, fix)
            self._predictor.update(step, elapsed_s)
        # Stay with the keyframe, go back to an older one, or make this view the next.
        keyframe = self._atlas.keep(view, expected, fix)
        if keyframe and fix and fix.lesson:
            self._warp = fix.lesson()
        scale_spread = self._atlas.key.scale_spread if self._atlas.key else 1.0
        self._path.advance(
            STILL if first else step, fix.scale_spread if fix else 0.0, self._atlas.map_T_camera
        )

        self._frames, self._stamp_ns = self._frames + 1, frame.stamp_ns
        self._unseen_s = 0.0 if fix or first else self._unseen_s + elapsed_s
        odom_T_camera, twist = self._path.odom_T_camera, self._predictor.twist
        if self.settings.planar and self.base_T_camera is not None:
            odom_T_camera = levelled(odom_T_camera, self.base_T_camera)
        stretch = np.concatenate([twist[:3], np.zeros(3)]) * (fix.scale_spread if fix else 0.0)
        return Estimate(
            frame.stamp_ns,
            odom_T_camera,
            self._path.covariance,
            twist,
            self._predictor.twist_covariance + np.outer(stretch, stretch),
            State.TRACKING if first and keyframe else self._state(expected, fix),
            frame.sensors,
            scale_spread < _MEASURED,
            keyframe,
        )

    def _view_of(self, frame: Frame) -> View:
        if frame.camera != self._camera:
            self._camera, self._warp = frame.camera, Warp.unknown()
            self._atlas.forget()
        proposer = Proposer(self._network, frame, self._frames) if self._network else None
        return View.of(frame, self._predictor.lag(frame.depth_delay_s), self._warp, proposer)

    def _state(self, expected: Expectation, fix: Fix | None) -> State:
        if fix and np.linalg.eigvalsh(fix.information + expected.constraints)[0] > _BLIND**-2:
            return State.TRACKING
        return State.LOST if self._unseen_s >= _LOST_AFTER_S else State.COASTING

    def _rehearse(self) -> None:
        """Run every compiled loop once, so that no real frame waits for the compiler."""
        camera, rgb = (
            Camera.from_fov(96, 72, 70),
            np.random.default_rng(0).integers(0, 2, (12, 16, 3), np.uint8) * 255,
        )
        rgb = rgb.repeat(6, 0).repeat(6, 1)
        for depth_m in np.ones((72, 96), np.float32), None:
            self.reset()
            for stamp_ns in range(2):
                self.track(Frame(stamp_ns * 10**7, camera, rgb, depth_m))
        self.reset()
