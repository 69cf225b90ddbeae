"""The whole method is in `Odometry.track`."""

import pathlib

import numpy as np
from numpy.typing import ArrayLike

from epivot.camera import Camera
from epivot.frame import Frame, Sensors
from epivot.geometry import Pose
from epivot.odometry.alignment.warp import NO_WARP
from epivot.odometry.allowance import Allowance
from epivot.odometry.atlas import Atlas
from epivot.odometry.compass import Compass
from epivot.odometry.estimate import Estimate, State
from epivot.odometry.lookout import Lookout
from epivot.odometry.motion import STILL, Fix, Motion
from epivot.odometry.path import Path, levelled
from epivot.odometry.prediction import Expectation, Predictor
from epivot.odometry.propose import Vot
from epivot.odometry.proposer import Proposer
from epivot.odometry.search import ask, search
from epivot.odometry.settings import OdometrySettings
from epivot.odometry.view import View

_DEFAULTS = OdometrySettings()
_USUAL_PERIOD_S = 0.1  # stands in when the clock gives none
_GAP_S = 0.15  # frames that are further apart are no stream
_LOST_AFTER_S = 1.0
_MEASURED = 0.15  # the largest relative uncertainty of a scale that counts as measured


class Odometry:
    def __init__(self, settings: OdometrySettings = _DEFAULTS, base_T_camera: Pose | None = None) -> None:
        self.settings, self.base_T_camera = settings, base_T_camera
        folder = pathlib.Path(settings.model) if settings.model else None
        self._network = None if settings.method == "geometry" else Vot(folder, settings.engine)
        self.engines = self._network.engines if self._network else ()
        self._camera: Camera | None = None
        self._warp = NO_WARP
        self._rehearse()

    def reset(self) -> None:
        """The next frame is the first. Only what has been learnt about the depth camera stays."""
        alone = self.settings.method == "network"
        self._atlas = Atlas(ask if alone else search, adjusts_bundles=not alone)
        self._predictor, self._path = Predictor(self.settings.planar), Path()
        self._compass = Compass()
        self._lookout, self._allowance = Lookout(self._atlas), Allowance()
        self._frames, self._stamp_ns, self._unseen_s = 0, 0, 0.0

    def track(self, frame: Frame, wheels: Pose | None = None, gyro: ArrayLike | None = None) -> Estimate:
        """Where the camera is now.

        `wheels` is wheel odometry's `odom_T_base` at the frame's stamp. `gyro` is the mean angular velocity
        since the previous frame, in rad/s about the camera's axes.
        """
        first, elapsed_s = not self._frames, (frame.stamp_ns - self._stamp_ns) * 1e-9
        elapsed_s = _USUAL_PERIOD_S if first or elapsed_s <= 0 else elapsed_s
        view = self._view_of(frame, in_a_stream=frame.action is None and elapsed_s < _GAP_S)

        # Expect a step from the last velocity, or from a command, wheels, a gyroscope and a flat floor.
        expected = self._predictor.predict(elapsed_s, self.base_T_camera, frame.action, wheels, gyro)
        # Cut out whatever moves.
        view = self._lookout.cleared(view, expected, elapsed_s)
        # Find the view from a keyframe: the network proposes if need be, and geometry refines.
        fix = self._atlas.locate(view, expected)
        # Take the step. The expectation fills in whatever the images could not see.
        step = STILL if first else self._move(expected, fix, elapsed_s)
        placed = fix is not None and not fix.blind(expected.constraints)
        self._lookout.look_back(view, fix, placed)
        # Stay with the keyframe, go back to an older one, or make this view the next.
        keyframe = self._atlas.keep(view, expected, fix)
        if keyframe and fix and fix.lesson:
            self._warp = fix.lesson()
        # Allow in the covariance for what the solvers know nothing of.
        self._allowance.for_step(step, expected, fix, elapsed_s)
        if frame.action is None:
            self._allowance.for_shutter(step, elapsed_s, keyframe)
            if placed and (key := self._atlas.key) and key.view.sensors is Sensors.RGBD:
                self._allowance.for_rate(step, elapsed_s)
        elif fix and view.inverse_depth:
            self._allowance.for_rest(step, fix)
        if self._lookout.swayed and (key := self._atlas.key):
            self._allowance.for_mover(expected, elapsed_s, key.typical_inverse_depth)
        # On a flat floor with colour alone, hold the heading to the building's axes.
        if expected.floor is not None and self.base_T_camera is not None:
            self._compass.move(step.pose, step.covariance)
            if keyframe and self._atlas.adjusting:
                correction = self._compass.read(frame, self._atlas.map_T_camera, self.base_T_camera)
                self._atlas.shift(correction)
                self._allowance.for_correction(correction)

        self._frames, self._stamp_ns = self._frames + 1, frame.stamp_ns
        self._unseen_s = 0.0 if fix or first else self._unseen_s + elapsed_s
        state = State.TRACKING if first and keyframe else self._state(placed)
        scale_spread = self._allowance.widened(fix.scale_spread) if fix else 0.0
        if not first:
            may_rest = state is State.TRACKING and frame.action is None
            self._path.advance(step, self._allowance.drift, scale_spread, self._atlas.map_T_camera, may_rest)
        return self._estimate(frame, view, state, scale_spread, keyframe, elapsed_s)

    def _view_of(self, frame: Frame, in_a_stream: bool) -> View:
        same_camera = frame.camera == self._camera
        warp = self._warp if same_camera else NO_WARP
        proposer = Proposer(self._network, frame, self._frames) if self._network else None
        view = View.of(frame, self._predictor.lag(frame.depth_delay_s), warp, proposer, in_a_stream)
        if not same_camera:
            self._camera, self._warp = frame.camera, warp
            self._atlas.forget()
            self._lookout = Lookout(self._atlas)
        return view

    def _move(self, expected: Expectation, fix: Fix | None, elapsed_s: float) -> Motion:
        step = self._atlas.move(expected, fix)
        repeated = self._predictor.update(
            step, elapsed_s, expected.step.information + (fix.information if fix else 0)
        )
        self._atlas.doubt(repeated)
        return Motion(step.pose, step.covariance + repeated)

    def _state(self, placed: bool) -> State:
        if placed and not self._lookout.swayed:
            return State.TRACKING
        return State.LOST if self._unseen_s >= _LOST_AFTER_S else State.COASTING

    def _estimate(
        self, frame: Frame, view: View, state: State, scale_spread: float, keyframe: bool, elapsed_s: float
    ) -> Estimate:
        odom_T_camera, twist, key = self._path.odom_T_camera, self._predictor.twist, self._atlas.key
        if self.settings.planar and self.base_T_camera is not None:
            odom_T_camera = levelled(odom_T_camera, self.base_T_camera)
        stretch = np.concatenate([twist[:3] * scale_spread, np.zeros(3)])
        unmodelled = self._allowance.covariance / elapsed_s**2 + np.outer(stretch, stretch)
        return Estimate(
            stamp_ns=frame.stamp_ns,
            odom_T_camera=odom_T_camera.copy(),
            covariance=self._path.covariance,
            twist=twist.copy(),
            twist_covariance=self._predictor.twist_covariance + unmodelled,
            state=state,
            sensors=view.sensors or frame.sensors,
            scale_measured=key is not None and self._allowance.widened(key.scale_spread) < _MEASURED,
            keyframe=keyframe,
        )

    def _rehearse(self) -> None:
        """Run every compiled loop once, so that no real frame waits for the compiler."""
        camera, depth_m = Camera.from_fov(96, 72, 70), np.ones((72, 96), np.float32)
        rgb = np.random.default_rng(0).integers(0, 255, (12, 16, 3), np.uint8).repeat(6, 0).repeat(6, 1)
        intruded_m = np.where(np.arange(96) < 24, np.float32(0.5), depth_m)
        for depths_m in (depth_m, depth_m, intruded_m, intruded_m), (None, None):
            self.reset()
            for number, each_m in enumerate(depths_m):
                self.track(Frame(number * 20_000_000, camera, rgb, each_m))
        self.reset()
