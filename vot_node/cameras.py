"""All of a robot's cameras, as one stream of frames and of steps without images."""

from collections.abc import Callable
from functools import partial

from rclpy.node import Node

from epivot.geometry import Pose
from epivot_ros.camera_input import Arrival, CameraInput
from epivot_ros.diagnostics import Status, restart, steady_timer
from epivot_ros.lockstep import Step
from epivot_ros.mounts import Mounts
from vot_node.aids import Aids
from vot_node.sequence import Sequence, Turn
from vot_node.settings import VotSettings

_COAST_PERIOD_S = 0.05
_HARMLESS = 5  # dropped frames a second: those around a gap may be late
_POLL_S = 0.002  # in lock-step, for the wheels and the IMU, which wake nobody


class Cameras:
    def __init__(
        self,
        node: Node,
        settings: VotSettings,
        mounts: Mounts,
        aids: Aids,
        on_frame: Callable[[Turn, Arrival], None],
        on_blind: Callable[[int], None],
    ) -> None:
        self._node, self._settings, self._mounts, self._aids = node, settings, mounts, aids
        self._on_frame, self._on_blind = on_frame, on_blind
        self._sequence: Sequence[Arrival] = Sequence(reorders=not settings.lockstep)
        self._reported = self._sequence.dropped.copy()
        self._inputs: dict[int, CameraInput] = {}
        # In lock-step a camera's topics are latched, so it is subscribed to when its first step comes.
        for index in range(1 if settings.lockstep else settings.cameras):
            self._open(index)
        self.first = self._inputs[0]
        self._timer = steady_timer(node, _COAST_PERIOD_S, self._poll if settings.lockstep else self._watch)
        if not (settings.subscribe_wheels or settings.subscribe_imu):
            self._timer.cancel()

    def mount(self, index: int = 0, at_ns: int | None = None) -> Pose | None:
        return self._inputs[index].mount(self._settings.base_frame, at_ns)

    def step(self, index: int) -> Step | None:
        return self._inputs[index].step

    def statuses(self) -> list[Status]:
        """Call once a second."""
        statuses = {index: one.status() for index, one in self._inputs.items()}
        dropped, self._reported = self._sequence.dropped - self._reported, self._sequence.dropped.copy()
        for index, status in statuses.items():
            if dropped[index] > _HARMLESS:
                status.problems.append(
                    "its frames are too far behind or ahead of the other sensors', and are dropped: stamp "
                    "all by one clock"
                )
            optical = self._inputs[index].optical_frame
            if index and optical is not None and self.mount(index) is None:
                self._mounts.follow_tf()
                status.problems.append(f"no TF from {self._settings.base_frame!r} to {optical!r}")
            status.failed &= index == 0
        return list(statuses.values())

    def _open(self, index: int) -> None:
        self._inputs[index] = CameraInput(
            self._node,
            self._settings,
            partial(self._receive, index),
            catches_up=True,
            ready=lambda _: self._is_ready(index),
            on_other_step=partial(self._take_other_step, index),
            index=index,
            mounts=self._mounts,
            delegated=self._settings.cameras,
        )

    def _receive(self, index: int, arrival: Arrival) -> None:
        self._aids.collect()
        for turn, due in self._sequence.add(index, arrival.stamp_ns, arrival, self._aids.newest_ns):
            self._on_frame(turn, due)

    def _is_ready(self, index: int) -> bool:
        return self.mount() is not None and self.mount(index) is not None and self._has_aids(self.step(index))

    def _has_aids(self, step: Step | None) -> bool:
        if step is None or self._aids.has(step):
            return True
        restart(self._timer, _POLL_S)
        return False

    def _take_other_step(self, index: int, step: Step) -> bool:
        if step.camera != index:
            if step.camera < self._settings.cameras and step.camera not in self._inputs:
                self._open(step.camera)
            return True
        if not self._has_aids(step):
            return False
        settings = self._settings
        aided = (settings.subscribe_imu and step.imu_ns) or (settings.subscribe_wheels and step.wheels_ns)
        if aided and index == 0 and self._sequence.coast(step.stamp_ns):
            self._on_blind(step.stamp_ns)
        return True

    def _poll(self) -> None:
        self._timer.cancel()
        for one in list(self._inputs.values()):
            one.update()

    def _watch(self) -> None:
        """After a stall the images wait in DDS, so they are looked for after the wheels and the IMU."""
        self._aids.collect()
        aids_ns = self._aids.newest_ns
        if self._sequence.is_overdue(aids_ns):
            for one in self._inputs.values():
                one.update()
        if all(one.is_idle for one in self._inputs.values()) and (
            at_ns := self._sequence.blind_stamp(aids_ns)
        ):
            self._on_blind(at_ns)
