"""Predict, align, keep."""

import numpy as np
from numpy.typing import ArrayLike

from epivot.camera import Camera
from epivot.engines import Engine
from epivot.frame import Frame
from epivot.geometry import Pose
from epivot.odometry.atlas import Atlas
from epivot.odometry.estimate import Estimate, State
from epivot.odometry.path import Path
from epivot.odometry.prediction import Predictor
from epivot.odometry.search import search
from epivot.odometry.settings import OdometrySettings
from epivot.odometry.tokens import Tokens
from epivot.odometry.view import View
from epivot.odometry.warp import Warp

_DEFAULTS = OdometrySettings()
_LOST_AFTER_S = 1.0
_KEEP = False
_BLIND = 0.05


class Odometry:
    def __init__(self, settings: OdometrySettings = _DEFAULTS, base_T_camera: Pose | None = None) -> None:
        self.settings, self.base_T_camera = settings, base_T_camera
        self.engines: tuple[Engine, ...] = ()
        self._network = None
        self._rehearse()

    def reset(self) -> None:
        self._predictor, self._atlas, self._path = Predictor(self.settings.planar), Atlas(search), Path()
        self._stamp_ns: int | None = None
        self._unseen_s = 0.0
        if not (_KEEP and hasattr(self, "_warp")):
            self._warp = Warp.unknown()

    def track(self, frame: Frame, wheels: Pose | None = None, gyro: ArrayLike | None = None) -> Estimate:
        first = self._stamp_ns is None
        elapsed_s = (frame.stamp_ns - (self._stamp_ns or 0)) * 1e-9
        if first or elapsed_s <= 0:
            elapsed_s = 1e-3 if first else 0.1
        view = View.of(
            frame,
            self._predictor.lag(frame.depth_delay_s),
            self._warp,
            self._network and Tokens(self._network, frame),
        )
        expected = self._predictor.predict(elapsed_s, self.base_T_camera, frame.action, wheels, gyro)
        step, fix = self._atlas.advance(view, expected)
        keyframe = self._atlas.keep(view, expected, step, fix)
        if keyframe and fix and fix.lesson:
            self._warp = fix.lesson()
        self._predictor.update(step, elapsed_s)
        self._path.advance(step, self._atlas.map_T_camera)

        self._stamp_ns, self._unseen_s = frame.stamp_ns, 0.0 if fix else self._unseen_s + elapsed_s
        state = State.LOST if self._unseen_s >= _LOST_AFTER_S else State.COASTING
        if (
            keyframe
            if first
            else fix and np.linalg.eigvalsh(fix.information + expected.constraints)[0] > _BLIND**-2
        ):
            state = State.TRACKING
        key = self._atlas.key
        return Estimate(
            frame.stamp_ns,
            self._path.odom_T_camera,
            self._path.covariance,
            self._predictor.twist,
            self._predictor.twist_covariance,
            state,
            frame.sensors,
            bool(key and key.scale_measured),
            keyframe,
        )

    def _rehearse(self) -> None:
        """Run every compiled loop once, so that no real frame waits for the compiler."""
        camera, rgb = (
            Camera.from_fov(64, 48, 70),
            np.random.default_rng(0).integers(0, 255, (48, 64, 3), np.uint8),
        )
        for depth_m in np.ones((48, 64), np.float32), None:
            self.reset()
            for stamp_ns in range(2):
                self.track(Frame(stamp_ns * 10**8, camera, rgb, depth_m))
        self.reset()
