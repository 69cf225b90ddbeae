"""The whole method is in `Odometry.track`."""

import logging
import math
import pathlib

import numpy as np
from numpy.typing import ArrayLike

from epivot.camera import Camera
from epivot.errors import NoRuntimeError
from epivot.frame import Frame
from epivot.geometry import BODY_T_OPTICAL, Array, Pose
from epivot.odometry import tuning
from epivot.odometry.aids import Aiding, Aids, Readings
from epivot.odometry.clock import Clock, Interval
from epivot.odometry.diagnosis import Diagnosis
from epivot.odometry.estimate import Estimate, Reason, Source, State
from epivot.odometry.estimator.estimator import Estimator
from epivot.odometry.estimator.inflation import Inflation, Unmodelled
from epivot.odometry.estimator.output import ContinuousPose
from epivot.odometry.estimator.state import BodyState
from epivot.odometry.factors.checks import finite
from epivot.odometry.factors.ground_plane import levelled
from epivot.odometry.factors.manhattan import ManhattanHeading
from epivot.odometry.frontend.calibration import Calibration
from epivot.odometry.frontend.direct.distortion import UNCALIBRATED
from epivot.odometry.frontend.edges import Edges
from epivot.odometry.frontend.front_end import FrontEnd
from epivot.odometry.frontend.network import Network
from epivot.odometry.frontend.observation import Observation
from epivot.odometry.frontend.pyramid import layout
from epivot.odometry.gaussian import along
from epivot.odometry.propose import Vot
from epivot.odometry.quality import VISUAL, why_not_tracking
from epivot.odometry.rehearsal import rehearse
from epivot.odometry.se3 import invert
from epivot.odometry.se3 import log as logarithm
from epivot.odometry.settings import OdometrySettings
from epivot.sensors.rig import fitted_mask

log = logging.getLogger(__name__)

_DEFAULTS = OdometrySettings()
_LOST_AFTER_S = 1.0
_MEASURED = 0.15  # the largest relative uncertainty of a scale that counts as measured


class Odometry:
    _rehearsed = False  # in this process
    _calibration: Calibration

    def __init__(self, settings: OdometrySettings = _DEFAULTS, base_T_camera: Pose | None = None) -> None:
        self.settings, self.base_T_camera = settings, base_T_camera
        self._model = _load_network(settings)
        self.engines = self._model.engines if self._model else ()
        self._excluded = settings.rig.read_mask()
        self._camera: Camera | None = None
        self.reset()
        if not Odometry._rehearsed:
            Odometry._rehearsed = True
            rehearse(Odometry(OdometrySettings(method="geometry")))

    @property
    def problems(self) -> list[str]:
        """One line for each way in which the input contradicts the stated calibration."""
        return list(self._diagnosis.problems.values())

    def reset(self) -> None:
        """The next frame is the first. Only what has been learnt about the depth camera stays."""
        distortion = self._calibration.distortion if self._camera else UNCALIBRATED
        self._estimator = estimator = Estimator()
        self._calibration, self._aids = (
            Calibration(estimator.smoother, distortion),
            Aids(estimator, self.settings.rig),
        )
        self._heading, self._edges = ManhattanHeading(estimator.smoother), Edges()
        self._clock, self._diagnosis = Clock(), Diagnosis()
        self._inflation, self._output = Inflation(self.settings.rig), ContinuousPose()
        self._front_end: FrontEnd | None = None
        self._first_mount: Pose | None = None
        self._unseen_s = 0.0

    def track(self, frame: Frame, wheels: Pose | None = None, gyro: ArrayLike | None = None) -> Estimate:
        """Where the camera is now.

        `wheels` is wheel odometry's `odom_T_base` at the frame's stamp. `gyro` is the mean angular velocity
        since the previous frame, in rad/s about the camera's axes.
        """
        readings, estimator, front_end = (
            self._readings(frame, wheels, gyro),
            self._estimator,
            self._front_end_for(frame.camera),
        )
        state = BodyState(np.eye(4), base_T_camera=self._mount())
        seen, interval = front_end.prepare(frame, state), self._clock.tick(frame.stamp_ns)
        if self._first_mount is None:
            return self._start(front_end, seen, readings)

        # Predict the step, from the last velocity or a command, and from wheels, a gyroscope and the floor.
        aiding = self._aids.of_step(
            frame, readings, state, interval, has_depth=bool(seen.images.inverse_depth)
        )
        predicted = estimator.predict(aiding.priors, aiding.factors)
        # Measure it. Each stream ends in a factor of its own.
        measured = front_end.measure(seen, predicted, interval.seconds, aiding.metric)
        # Hold the factors against each other, and add the state with those that agree.
        verdict = estimator.update(state, aiding.priors, aiding.factors + measured)
        front_end.check_scale(verdict.prior)
        # Go back to an older keyframe, stay with this one, or make the frame the next.
        revisited = front_end.revisit(seen, matched=any(each.source in VISUAL for each in verdict.accepted))
        estimator.close_loop(revisited)
        keyframe = front_end.needs_keyframe(seen, predicted.pose)
        if keyframe:
            front_end.add_keyframe(seen, aiding.floor)
        self._hold_heading(front_end, seen, aiding, keyframe)
        self._diagnose(seen, aiding, keyframe)
        estimator.slide([*front_end.states, self._heading.axes])

        # Publish, with an allowance for what the smoother leaves out.
        ambiguity = verdict.ambiguity + along(seen.rival)
        reason = why_not_tracking(seen, verdict.accepted + revisited, ambiguity)
        rejected = (*seen.frozen, *dict.fromkeys(each.source for each in verdict.rejected))
        return self._publish(front_end, seen, interval, ambiguity, reason, rejected, keyframe)

    def _mount(self) -> Pose:
        return BODY_T_OPTICAL if self.base_T_camera is None else np.array(self.base_T_camera, float)

    def _readings(self, frame: Frame, wheels: Pose | None, gyro: ArrayLike | None) -> Readings:
        return Readings(
            None if wheels is None else finite(wheels, (4, 4), "wheel odometry"),
            None if gyro is None else finite(gyro, (3,), "the gyroscope's reading"),
            self.base_T_camera is not None and (self.settings.planar or frame.action is not None),
        )

    def _front_end_for(self, camera: Camera) -> FrontEnd:
        """Another camera starts without keyframes or calibration."""
        if camera != self._camera:
            layout(camera)  # a frame that is refused must not cost the keyframes
            if self._front_end:
                self._front_end.stop_features()
            self._camera, self._front_end, self._calibration.distortion = camera, None, UNCALIBRATED
        if not self._front_end:
            self._network = Network(self._model) if self._model else None
            excluded = None if self._excluded is None else fitted_mask(self._excluded, camera)
            aligns = self.settings.method != "network"
            self._front_end = FrontEnd(
                self._estimator, self._calibration, self.settings.rig, excluded, self._network, aligns
            )
        if self._network and self.base_T_camera is not None:
            self._network.mount(self.base_T_camera)
        return self._front_end

    def _start(self, front_end: FrontEnd, seen: Observation, readings: Readings) -> Estimate:
        self._first_mount, keyframe = seen.state.base_T_camera, seen.images.sensors is not None
        self._estimator.start(seen.state)
        self._aids.wheels.start(readings.odom_T_base)
        if keyframe:
            front_end.add_keyframe(seen, None)
        velocity = self._estimator.smoother.marginal(self._estimator.motion.velocity)
        return Estimate(
            stamp_ns=seen.frame.stamp_ns,
            odom_T_camera=np.eye(4),
            covariance=np.zeros((6, 6)),
            twist=np.zeros(6),
            twist_covariance=velocity,
            state=State.TRACKING if keyframe else State.COASTING,
            sensors=seen.images.sensors or seen.frame.sensors,
            scale_measured=front_end.scale_sigma < _MEASURED,
            keyframe=keyframe,
            reason=Reason.NONE if keyframe else Reason.BLANK,
            mask=front_end.mask(seen),
        )

    def _hold_heading(self, front_end: FrontEnd, seen: Observation, aiding: Aiding, keyframe: bool) -> None:
        """On a flat floor with colour alone, the building's edges correct the heading."""
        if aiding.floor is not None:
            self._heading.turn(self._estimator.step.covariance[5, 5])
            if keyframe and front_end.features:
                self._heading.observe(seen.state, *self._edges.headings(seen.frame, seen.state.base_T_camera))

    def _diagnose(self, seen: Observation, aiding: Aiding, keyframe: bool) -> None:
        fit, by_wheels = seen.match.depth_fit, self._aids.wheels.step
        if fit and by_wheels is not None:
            self._diagnosis.compare_wheels(by_wheels, self._estimator.step.pose)
        if fit and keyframe:
            self._diagnosis.compare_intrinsics(fit)
            if aiding.floor is not None:
                self._diagnosis.compare_floor(fit, aiding.floor)

    def _publish(
        self,
        front_end: FrontEnd,
        seen: Observation,
        interval: Interval,
        ambiguity: Array,
        reason: Reason,
        rejected: tuple[Source, ...],
        keyframe: bool,
    ) -> Estimate:
        assert self._first_mount is not None
        estimator, mount, commanded = self._estimator, seen.state.base_T_camera, seen.frame.action is not None
        unseen = reason not in (Reason.NONE, Reason.DEGENERATE, Reason.AMBIGUOUS)
        self._unseen_s = (self._unseen_s + interval.seconds) * unseen
        state = State.TRACKING if reason is Reason.NONE else State.COASTING
        scale_sigma, turn_sigma = self._diagnosis.sigmas
        scale_sigma = math.hypot(scale_sigma, front_end.scale_sigma)
        unmodelled = Unmodelled(
            scale_sigma, turn_sigma, ambiguity, seen.cut, front_end.disturbance, commanded
        )
        step_covariance, drift = self._inflation.inflate(
            estimator.step, estimator.growth, interval, unmodelled
        )
        self._output.advance(
            estimator.step,
            drift,
            seen.state.value,
            may_rest=reason is Reason.NONE
            and not commanded
            and front_end.disturbance < 2 * tuning.RIVAL_SHARE,
        )
        odom_T_base, to_camera = self._output.odom_T_base, seen.state.to_camera
        on_floor = self.settings.planar and self.base_T_camera is not None
        camera_step = estimator.previous.camera_T_base @ estimator.step.pose @ mount
        return Estimate(
            stamp_ns=seen.frame.stamp_ns,
            odom_T_camera=invert(self._first_mount)
            @ (levelled(odom_T_base.pose) if on_floor else odom_T_base.pose)
            @ mount,
            covariance=to_camera @ odom_T_base.covariance @ to_camera.T,
            twist=logarithm(camera_step) / interval.stamped_s,
            twist_covariance=to_camera @ step_covariance @ to_camera.T / interval.stamped_s**2,
            state=State.LOST if self._unseen_s >= _LOST_AFTER_S else state,
            sensors=seen.images.sensors or seen.frame.sensors,
            scale_measured=scale_sigma < _MEASURED,
            keyframe=keyframe,
            reason=reason,
            rejected=rejected,
            mask=front_end.mask(seen),
        )


def _load_network(settings: OdometrySettings) -> Vot | None:
    if settings.method == "geometry":
        return None
    try:
        return Vot(pathlib.Path(settings.model) if settings.model else None, settings.engine)
    except NoRuntimeError as error:
        if settings.method == "network":
            raise
        log.warning("Going on with geometry alone: %s", error)
        return None
