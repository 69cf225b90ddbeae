"""A simulated robot together with what it believes about its motion."""

from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np

from epivot.frame import Action, Frame
from epivot.geometry import Pose, invert
from epivot.sim.noise import nominal_motion
from epivot.sim.simulator import Observation, Simulator


class Outcome(NamedTuple):
    world_T_base: Pose  # the truth
    odom_T_base: Pose  # the belief, in a frame of any origin that stays put through an episode
    collided: bool = False


class Robot(Protocol):
    """All that an episode needs, so the simulator and the odometry may be other processes."""

    def reset(self, world_T_base: Pose, seed: int) -> Outcome: ...

    def step(self, action: Action) -> Outcome: ...

    def look(self) -> Frame:
        """Called only by a policy that uses images."""


class Posed(Protocol):
    @property
    def odom_T_camera(self) -> Pose: ...


class Tracker(Protocol):
    """`Odometry`, or a rival. It gets what a robot has: images, calibration and the action."""

    def reset(self) -> None: ...

    def track(self, frame: Frame) -> Posed: ...


class OracleRobot:
    """Knows its true pose. It renders nothing unless its policy looks."""

    def __init__(self, simulator: Simulator) -> None:
        self._simulator = simulator
        self._observation: Observation | None = None

    def reset(self, world_T_base: Pose, seed: int) -> Outcome:
        self._simulator.reset(world_T_base, seed)
        self._observation = None
        return Outcome(self._simulator.world_T_base, self._believe(None))

    def step(self, action: Action) -> Outcome:
        collided, self._observation = self._simulator.step(action), None
        return Outcome(self._simulator.world_T_base, self._believe(action), collided)

    def look(self) -> Frame:
        return self._observe().uncut

    def _observe(self) -> Observation:
        self._observation = self._observation or self._simulator.observe()
        return self._observation

    def _believe(self, action: Action | None) -> Pose:
        """`odom_T_base` after an action, or with none at the start of an episode."""
        return self._simulator.world_T_base


class DeadReckoningRobot(OracleRobot):
    """Believes that each action did exactly what it says."""

    _odom_T_base: Pose

    def _believe(self, action: Action | None) -> Pose:
        self._odom_T_base = np.eye(4) if action is None else self._odom_T_base @ nominal_motion(action)
        return self._odom_T_base


class TrackingRobot(DeadReckoningRobot):
    """Believes its tracker, and its actions for as long as both sensors are cut."""

    def __init__(self, simulator: Simulator, tracker: Tracker) -> None:
        super().__init__(simulator)
        self._tracker = tracker

    def _believe(self, action: Action | None) -> Pose:
        reckoned = super()._believe(action)
        if action is None:
            self._tracker.reset()
            self._odom_T_tracker: Pose | None = None
            self._missed_a_frame = False
        frame, after_gap = self._observe().frame, self._missed_a_frame
        self._missed_a_frame = frame is None
        if frame is None:
            return reckoned
        # After a gap, the last action is not all that has happened since the previous frame.
        tracker_T_camera = self._tracker.track(
            replace(frame, action=None) if after_gap else frame
        ).odom_T_camera
        tracker_T_base = tracker_T_camera @ invert(self._simulator.base_T_camera)
        if self._odom_T_tracker is None:
            self._odom_T_tracker = reckoned @ invert(tracker_T_base)
        self._odom_T_base = self._odom_T_tracker @ tracker_T_base
        return self._odom_T_base
