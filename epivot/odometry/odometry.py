"""The whole method is in `Odometry.track`."""

import logging
import math
import pathlib

import numpy as np
from numpy.typing import ArrayLike

from epivot.errors import InputError, NoRuntimeError
from epivot.frame import Action, Frame, Sensors
from epivot.geometry import BODY_T_OPTICAL, Array, Pose
from epivot.odometry import tuning
from epivot.odometry.aids import Aiding, Aids, Readings
from epivot.odometry.cameras import TrackedCamera
from epivot.odometry.clock import Clocks, Interval
from epivot.odometry.diagnosis import Diagnosis
from epivot.odometry.estimate import Estimate, Reason, Source
from epivot.odometry.estimator.consistency import Verdict
from epivot.odometry.estimator.estimator import Estimator
from epivot.odometry.estimator.inflation import Unmodelled
from epivot.odometry.estimator.state import BodyState
from epivot.odometry.factors.checks import finite
from epivot.odometry.factors.manhattan import ManhattanHeading
from epivot.odometry.factors.planes import PlaneLandmarks
from epivot.odometry.factors.relative_pose import RelativePose
from epivot.odometry.frontend.front_end import FrontEnd
from epivot.odometry.frontend.observation import Observation
from epivot.odometry.gaussian import along
from epivot.odometry.imu_input import ImuInput
from epivot.odometry.propose import Vot
from epivot.odometry.publisher import Outcome, Publisher
from epivot.odometry.quality import why_not_tracking
from epivot.odometry.rehearsal import rehearse
from epivot.odometry.settings import OdometrySettings
from epivot.sensors.imu import Imu, ImuBuffer

log = logging.getLogger(__name__)

_DEFAULTS = OdometrySettings()


class Odometry:
    _rehearsed = False  # in this process

    def __init__(self, settings: OdometrySettings = _DEFAULTS, base_T_camera: Pose | None = None) -> None:
        self.settings, self.base_T_camera = settings, base_T_camera
        self.mounts: dict[str, Pose] = {}  # `base_T_camera` of further cameras, by their frames' `source`
        self._model = _load_network(settings)
        self.engines = self._model.engines if self._model else ()
        self._cameras = {"": TrackedCamera(settings, self._model, settings.rig.read_mask())}
        self._imu_samples = ImuBuffer()
        self.reset()
        if not Odometry._rehearsed:
            Odometry._rehearsed = True
            rehearse(Odometry(OdometrySettings(method="geometry")))

    @property
    def problems(self) -> list[str]:
        """One line for each way in which the input contradicts the stated calibration."""
        of_cameras = [problem for each in self._front_ends() for problem in each.problems]
        return [*self._diagnosis.problems, *self._imu.diagnosis.problems, *of_cameras]

    def reset(self) -> None:
        """The next frame is the first. Only what has been learnt about the depth cameras stays."""
        self._estimator = estimator = Estimator()
        for camera in self._cameras.values():
            camera.reset(estimator)
        self._imu = ImuInput(estimator, self.settings.rig, self._imu_samples)
        self._aids, self._heading = (
            Aids(estimator, self.settings.rig, self._imu),
            ManhattanHeading(estimator.smoother),
        )
        self._planes = PlaneLandmarks(estimator.smoother)
        self._clocks, self._diagnosis = Clocks(), Diagnosis()
        self._publisher: Publisher | None = None
        self._first: Observation | None = None  # until the second frame

    def add_imu(self, imu: Imu) -> None:
        """New samples. Those up to a frame's stamp must come before that frame, and later ones may."""
        self._imu_samples.add(imu)

    def track(
        self,
        frame: Frame,
        wheels: Pose | None = None,
        gyro: ArrayLike | None = None,
        wheel_covariance: ArrayLike | None = None,
    ) -> Estimate:
        """Where the first camera is at the frame's stamp.

        `wheels` is wheel odometry's `odom_T_base` then, and `wheel_covariance` that of its twist. `gyro`
        stands in for `add_imu`: the mean angular velocity since the previous frame, about the camera's axes.
        """
        readings = self._readings(frame.stamp_ns, wheels, wheel_covariance, gyro, frame.action)
        camera, estimator = self._camera_of(frame), self._estimator
        mount = self.mounts[frame.source] if frame.source else self.base_T_camera
        front_end, state = camera.front_end_for(frame.camera, mount), _new_state(mount)
        for stamp_ns in self._imu.stamps_across_gap(frame.stamp_ns) if wheels is None else ():
            self.coast(stamp_ns)
        seen, (own, interval) = (
            front_end.prepare(frame, state),
            self._clocks.tick(frame.stamp_ns, frame.source),
        )
        if self._publisher is None:
            return self._start(front_end, seen, readings)

        # Predict the step, from the last velocity or a command, and from wheels, an IMU and the floor.
        aiding = self._aids.of_step(readings, state, interval, seen.images.sensors)
        predicted = estimator.predict(aiding.priors, aiding.factors)
        # Measure it. Each stream ends in a factor of its own.
        measured = front_end.measure(seen, predicted, interval.seconds, own.seconds, aiding.metric)
        # Hold the factors against each other, and add the state with those that agree.
        verdict = self._update(
            state, frame.source, interval, aiding, self._imu.timed(measured, predicted.pose, interval)
        )
        front_end.settle(seen, verdict)
        # Go back to an older keyframe, stay with this one, or make the frame the next.
        revisited = front_end.revisit(seen)
        estimator.close_loop(revisited)
        keyframe = front_end.needs_keyframe(seen, predicted.pose)
        if keyframe:
            estimator.close_loop(front_end.second_match(seen))
            front_end.add_keyframe(seen, aiding.floor)
            self._planes.observe(state, seen.planes or [])
        self._hold_heading(camera, seen, aiding, keyframe)
        self._diagnose(seen, aiding, keyframe)

        # Publish, with an allowance for what the smoother leaves out.
        ambiguity = verdict.ambiguity + along(seen.rival)
        reason = why_not_tracking(seen, verdict.accepted + revisited, ambiguity)
        camera.tracking_until_ns = frame.stamp_ns + round(1.5e9 * own.seconds) if reason is Reason.NONE else 0
        outcome = _outcome(front_end, seen, reason, verdict.rejected, keyframe)
        return self._publish(interval, outcome, ambiguity, seen.cut, front_end.disturbance, frame.action)

    def coast(
        self, stamp_ns: int, wheels: Pose | None = None, wheel_covariance: ArrayLike | None = None
    ) -> Estimate:
        """A step without images, for while they have stopped and an IMU or wheels go on."""
        if self._publisher is None:
            raise InputError("the odometry starts with a frame")
        readings, state = self._readings(stamp_ns, wheels, wheel_covariance), _new_state(self.base_T_camera)
        interval = self._clocks.tick(stamp_ns, None)[1]
        verdict = self._update(state, None, interval, self._aids.of_step(readings, state, interval, None), [])
        outcome = Outcome(
            stamp_ns, self._publisher.estimate.sensors, Reason.NO_IMAGES, _named(verdict.rejected)
        )
        return self._publish(interval, outcome, verdict.ambiguity)

    def extrapolate(self, stamp_ns: int) -> Estimate | None:
        """The last estimate, carried to a later stamp by the IMU, if that is in use. It changes nothing."""
        predicted = self._imu.predict(stamp_ns)
        return self._publisher.extrapolated(stamp_ns, *predicted) if self._publisher and predicted else None

    def _readings(
        self,
        stamp_ns: int,
        wheels: Pose | None,
        wheel_covariance: ArrayLike | None,
        gyro: ArrayLike | None = None,
        action: Action | None = None,
    ) -> Readings:
        self._imu.base_T_camera = _mount(self.base_T_camera)
        self._imu.upright = self.base_T_camera is not None
        return Readings(
            stamp_ns,
            None if wheels is None else finite(wheels, (4, 4), "wheel odometry"),
            None if wheel_covariance is None else finite(wheel_covariance, (6, 6), "the wheels' covariance"),
            None if gyro is None else finite(gyro, (3,), "the gyroscope's reading"),
            action,
            self.base_T_camera is not None and (self.settings.planar or action is not None),
        )

    def _camera_of(self, frame: Frame) -> TrackedCamera:
        if frame.source and frame.source not in self.mounts:
            raise InputError(f"the camera {frame.source!r} needs its place on the robot, in `mounts`")
        if frame.source not in self._cameras:
            self._cameras[frame.source] = TrackedCamera(self.settings, self._model, None)
            self._cameras[frame.source].reset(self._estimator)
        return self._cameras[frame.source]

    def _front_ends(self) -> list[FrontEnd]:
        return [camera.front_end for camera in self._cameras.values() if camera.front_end]

    def _start(self, front_end: FrontEnd, seen: Observation, readings: Readings) -> Estimate:
        keyframe, self._first = seen.images.sensors is not None, seen
        self._estimator.start(seen.state, seen.frame.source)
        self._aids.wheels.start(readings.odom_T_base, seen.state)
        if seen.images.sensors in (Sensors.RGBD, Sensors.DEPTH):
            self._imu.use_metres()
        self._imu.start(readings.stamp_ns)
        if keyframe:
            front_end.add_keyframe(seen, None)
            self._planes.observe(seen.state, seen.planes or [])
        outcome = _outcome(front_end, seen, Reason.NONE if keyframe else Reason.BLANK, [], keyframe)
        self._publisher = Publisher(
            self._estimator, self.settings.rig, self._imu.base_T_camera, outcome, front_end.scale_sigma
        )
        self._publisher.align(self._imu.inertial, self._imu.upright, self.settings.planar)
        return self._publisher.estimate

    def _update(
        self,
        state: BodyState,
        source: str | None,
        interval: Interval,
        aiding: Aiding,
        measured: list[RelativePose],
    ) -> Verdict:
        estimator = self._estimator
        verdict = estimator.update(state, source, aiding.priors, aiding.factors + measured)
        self._imu.advance(estimator.previous, state, verdict, estimator.step.pose, interval.stamped_s)
        return verdict

    def _hold_heading(self, camera: TrackedCamera, seen: Observation, aiding: Aiding, keyframe: bool) -> None:
        """On a flat floor with colour alone, the building's edges correct the heading."""
        first, self._first = self._first, None
        if aiding.floor is None:
            return
        if first and first.images.sensors is Sensors.RGB:  # only a command tells that it stood on the floor
            self._heading.observe(first.state, *camera.edges.headings(first.frame, first.state.base_T_camera))
        self._heading.turn(self._estimator.step.covariance[5, 5])
        if keyframe and camera.front_end and camera.front_end.features:
            self._heading.observe(seen.state, *camera.edges.headings(seen.frame, seen.state.base_T_camera))

    def _diagnose(self, seen: Observation, aiding: Aiding, keyframe: bool) -> None:
        fit, by_wheels = seen.match.depth_fit, self._aids.wheels.step
        if fit and by_wheels is not None:
            self._diagnosis.compare_wheels(by_wheels, self._estimator.step.pose)
        if (
            seen.images.contrast
            and seen.images.inverse_depth
            and (keyframe or seen.number % (tuning.CLOCK_FRAMES // 2) == 2)
        ):
            self._diagnosis.compare_outlines(seen.images)
        if fit and keyframe:
            self._diagnosis.compare_intrinsics(fit)
            if aiding.floor is not None:
                self._diagnosis.compare_floor(fit, aiding.floor)

    def _publish(
        self,
        interval: Interval,
        outcome: Outcome,
        ambiguity: Array,
        cut: bool = False,
        disturbance: float = 0.0,
        action: Action | None = None,
    ) -> Estimate:
        assert self._publisher
        front_ends = self._front_ends()
        keyframes = [state for each in front_ends for state in each.states]
        self._estimator.slide([*keyframes, self._heading.axes, *self._planes.states, self._aids.wheels.state])
        if outcome.reason is not Reason.NO_IMAGES and any(
            outcome.stamp_ns < camera.tracking_until_ns for camera in self._cameras.values()
        ):
            outcome, cut = outcome._replace(reason=Reason.NONE), False
        scale_sigma, turn_sigma = self._diagnosis.sigmas
        unchecked = all(each.features for each in front_ends) and not self._imu.follows_motion
        scale_sigma = math.hypot(
            scale_sigma, min(self._imu.scale_sigma, *(each.scale_sigma for each in front_ends))
        )
        # An IMU would have felt the robot being carried off.
        cut = cut and not self._imu.follows_motion
        # Depth's stamps are checked against colour's.
        stamp_sigma_s = min(each.stamp_sigma_s for each in front_ends) * (outcome.sensors is Sensors.DEPTH)
        unmodelled = Unmodelled(
            scale_sigma, turn_sigma, unchecked, stamp_sigma_s, ambiguity, cut, disturbance, action is not None
        )
        self._publisher.align(self._imu.inertial, self._imu.upright, self.settings.planar)
        return self._publisher.publish(self._imu.base_T_camera, interval, outcome, unmodelled)


def _mount(base_T_camera: Pose | None) -> Pose:
    return BODY_T_OPTICAL if base_T_camera is None else np.array(base_T_camera, float)


def _new_state(base_T_camera: Pose | None) -> BodyState:
    return BodyState(np.eye(4), base_T_camera=_mount(base_T_camera))


def _outcome(
    front_end: FrontEnd, seen: Observation, reason: Reason, rejected: list[RelativePose], keyframe: bool
) -> Outcome:
    sensors, named = seen.images.sensors or seen.frame.sensors, (*seen.frozen, *_named(rejected))
    return Outcome(seen.frame.stamp_ns, sensors, reason, named, keyframe, front_end.mask(seen))


def _named(factors: list[RelativePose]) -> tuple[Source, ...]:
    return tuple(dict.fromkeys(each.source for each in factors))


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
