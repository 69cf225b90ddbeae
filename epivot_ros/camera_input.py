"""A camera's topics as frames: paired, bounded in delay, and decoded only if they are used."""

import time
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from rclpy.node import Node
from std_msgs.msg import Int64MultiArray

from epivot.errors import InputError
from epivot.frame import Action, Frame, Sensors
from epivot.geometry import Pose
from epivot.range_limits import RangeLimits
from epivot.recordings.decoding import stamp_ns
from epivot.recordings.depth_scale import implausible, units_per_metre
from epivot.recordings.pairing import AnyStream, Pair, Side, Stream, pairer_for
from epivot.recordings.recording import join
from epivot.recordings.rig import Rig
from epivot.sensors.stereo_depth import with_stereo_depth
from epivot_ros import qos
from epivot_ros.backlog import Backlog
from epivot_ros.diagnostics import Status, restart, steady_timer
from epivot_ros.image_stream import ImageStream, camera_name
from epivot_ros.lockstep import Follower, Step
from epivot_ros.mounts import Mounts
from epivot_ros.settings import NodeSettings

_UNUSED = {Sensors.RGB: Stream.DEPTH, Sensors.DEPTH: Stream.COLOUR}
_BODY_AXES = {"auto": None, "optical": False, "body": True}
_ERROR_SHOWN_S = 3.0
_TF_POLL_S = 0.004
_STREAK = 30


class Arrival(NamedTuple):
    stamp_ns: int
    load: Callable[[], Frame | None]  # None when no image can be used; diagnostics say why

    def load_rgbd(self) -> Frame | None:
        """With depth from a stereo pair, which takes time, and never with only a right image."""
        frame = self.load()
        return None if frame is None or (frame.rgb is frame.depth_m is None) else with_stereo_depth(frame)


class CameraInput:
    """Calls `on_frame` as each frame arrives.

    Live, it skips to the newest frame, unless it `catches_up` and can. In lock-step it skips none, and holds
    a frame back until `ready` accepts its stamp: call `update` when that may have changed. A step with
    none of this camera's images goes to `on_other_step`, which returns whether it is done with it.

    A further camera has its `index` and the first one's `mounts`. It takes whichever streams exist.
    """

    def __init__(
        self,
        node: Node,
        settings: NodeSettings,
        on_frame: Callable[[Arrival], None],
        *,
        catches_up: bool,
        ready: Callable[[int], bool],
        on_other_step: Callable[[Step], bool] = lambda _: True,
        index: int = 0,
        mounts: Mounts | None = None,
        delegated: int = 1,
    ) -> None:
        """Steps of the cameras with an index below `delegated` are acknowledged by their own inputs."""
        self._on_frame, self._ready, self._on_other_step = on_frame, ready, on_other_step
        self._settings, self._index, self._delegated = settings, index, delegated
        self.mounts = mounts or Mounts(node)
        self.mounts.listeners.append(self._on_static_tf)
        depth_scale = settings.depth_scale and units_per_metre(settings.depth_scale)
        self._rig = Rig(self.mounts, depth_scale, settings.distortion, _BODY_AXES[settings.camera_axes])
        self._range = RangeLimits()
        self._base: str | None = None  # of the latest `mount`
        self._held_until_s: float | None = None
        self._unpaired: Counter[Stream] = Counter()  # images since the last pair
        self._lone_sides: Counter[bool] = Counter()  # left or right images since the last with both
        self._blank = 0  # depth images in a row
        streams: list[AnyStream] = [
            one for one in Stream if index or one is not _UNUSED.get(settings.sensors)
        ]
        streams += [Side.RIGHT] * (index > 0 or (settings.subscribe_stereo and Stream.COLOUR in streams))
        self._streams = [ImageStream(node, one, settings, self._rig, self.update, index) for one in streams]
        self._follower = Follower(node) if settings.lockstep else None
        self._pairer = pairer_for(streams)
        self._backlog: Backlog[Pair[Any]] = Backlog(catches_up)
        self._actions: deque[Step] = deque(maxlen=8)
        self._errors: dict[str, tuple[float, str]] = {}
        self._latest: Frame | None = None
        self._steps = (
            node.create_subscription(Int64MultiArray, "step", self._on_step, qos.latched())
            if settings.lockstep
            else qos.polled(node, Int64MultiArray, "step", qos.streaming(10))
        )
        self._timer = steady_timer(node, 1.0, self.update)

    @property
    def optical_frame(self) -> str | None:
        return self._rig.optical_frame

    @property
    def step(self) -> Step | None:
        """In lock-step, the one that is being worked on."""
        return self._follower.step if self._follower else None

    @property
    def is_idle(self) -> bool:
        """Whether no image waits, once `update` has looked."""
        return not self._backlog.waiting and self._pairer.deadline_s is None

    def mount(self, base: str, at_ns: int | None = None) -> Pose | None:
        """`base_T_camera` at an image's stamp, or else the newest. None until TF connects the two."""
        self._base = base
        return self._rig.mount(base, at_ns)

    def update(self) -> None:
        for message in qos.queued(self._steps):
            self._read_step(message)
        if self._follower is None:
            self._update_live()
            return
        self._timer.cancel()
        pair, step = self._follower.complete(self._streams), self._follower.step
        if step is None:
            return
        if step.camera != self._index:
            if self._on_other_step(step) and step.camera >= self._delegated:
                self._follower.acknowledge(step.stamp_ns)
        elif pair and not (pair.colour or pair.depth or pair.right):
            if self._on_other_step(step):
                self._follower.acknowledge(step.stamp_ns)
        elif pair and (not pair.right or self._has_baseline()) and self._ready(step.stamp_ns):
            self._deliver(pair)
            self._follower.acknowledge(step.stamp_ns)

    def status(self) -> Status:
        """Call once a second."""
        status = Status(camera_name(self._index), "images arrive")
        for stream in [one for one in self._streams if self._is_expected(one)] or self._streams[:1]:
            needs_info = stream.stream is not Stream.DEPTH or self.optical_frame is None
            status.problems += stream.check(needs_info)
            status.values[f"{stream.stream.value} rate (Hz)"] = f"{stream.rate_hz:.1f}"
        restart(self._timer, 0)
        status.failed = self.optical_frame is None or all(stream.silent for stream in self._streams)
        if self.optical_frame is not None:
            recent_s = time.monotonic() - _ERROR_SHOWN_S
            status.problems += [error for at_s, error in self._errors.values() if at_s > recent_s]
        if any("no TF" in problem for problem in status.problems):
            self.mounts.follow_tf()
        if self._latest and (doubt := implausible(self._latest.depth_m)):
            status.problems.append(f"{doubt}: set depth_scale to its units a metre")
        status.problems += self._doubts()
        if self._backlog.overloaded:
            status.problems.append(
                "overloaded, so only the newest frames are used: lower the camera's rate or size"
            )
        if self._range.found_m:
            status.values["depth left out as clipped at (m)"] = ", ".join(
                f"{m:g}" for m in self._range.found_m
            )
        status.values["frames skipped to keep up"] = self._backlog.skipped
        status.values["clock restarts"] = self._pairer.restarts
        for (stream_name, reason), count in self._pairer.dropped.items():
            status.values[f"{stream_name.value} dropped for a {reason} stamp"] = count
        return status

    def _is_expected(self, stream: ImageStream) -> bool:
        """A replay subscribes to the right images in case the recording has them."""
        optional = self._index > 0 or (stream.stream is Side.RIGHT and self._settings.lockstep)
        return not optional or stream.exists

    def _has_baseline(self) -> bool:
        try:
            self._rig.stereo()
        except InputError as error:
            self._report("right", str(error))
            return False
        return True

    def _doubts(self) -> list[str]:
        doubts = self._rig.doubts
        if self._rig.body_axes and self._settings.camera_axes == "auto":
            doubts.append(
                f"as an optical frame {self.optical_frame!r} looks straight up from {self._base!r}, or "
                "nearly, so it is read as a body frame, with x forward: set camera_axes to body or optical"
            )
        if self._blank >= _STREAK:
            doubts.append("the depth images hold no readings")
        if (
            min(self._unpaired[stream] for stream in Stream) >= _STREAK
        ):  # one alone is a stream that has stopped
            doubts.append(
                "no depth image is within 50 ms of a colour image: synchronise the two in the driver"
            )
        if min(self._lone_sides[True], self._lone_sides[False]) >= _STREAK:
            doubts.append("no right image is within 50 ms of a left image: synchronise the two in the driver")
        return doubts

    def _on_static_tf(self) -> None:
        self._rig.body_axes = _BODY_AXES[self._settings.camera_axes]
        self.update()

    def _awaits_tf(self, now_s: float) -> bool:
        """Whether the next frame should wait, as its image came before the angle of a joint that moves."""
        if not (self._backlog.waiting and self._base and self.optical_frame):
            return False
        lag_s = self.mounts.lag_ns(self._base, self.optical_frame, self._backlog.waiting[0].stamp_ns) / 1e9
        patience_s = self._settings.wait_for_transform
        self._held_until_s = self._held_until_s or now_s + patience_s
        if 0 < lag_s <= 2 * patience_s and now_s < self._held_until_s:
            return True
        if lag_s > 0:
            self._report(
                "tf", f"the TF from {self._base!r} to the moving camera is late, so its last value is used"
            )
        self._held_until_s = None
        return False

    def _update_live(self) -> None:
        dropped = self._pairer.dropped.copy()
        images = [(stream.stream, image) for stream in self._streams for image in stream.take()]
        now_s = time.monotonic()
        for stream, image in images:
            self._backlog.waiting += self._pairer.add(stream, stamp_ns(image), image, now_s)
        self._backlog.waiting += self._pairer.poll(now_s)
        for stream, reason in self._pairer.dropped - dropped:
            self._report(reason, f"{stream.value} images with a {reason} stamp are dropped")
        if self._awaits_tf(now_s):
            restart(self._timer, _TF_POLL_S)
            return
        if pair := self._backlog.take():
            self._deliver(pair)
        for source in self._streams:
            source.hurry(self._backlog.overloaded)
        # One frame a call, so that services and diagnostics get their turn under any load.
        deadline_s = now_s if self._backlog.waiting else self._pairer.deadline_s
        if deadline_s is None:
            self._timer.cancel()
        else:
            restart(self._timer, deadline_s - time.monotonic())

    def _deliver(self, pair: Pair[Any]) -> None:
        try:
            self._on_frame(Arrival(pair.stamp_ns, partial(self._load, pair, self._action(pair.stamp_ns))))
        except InputError as error:  # the next frame may be sound
            self._report("frame", str(error))

    def _load(self, pair: Pair[Any], action: Action | None) -> Frame | None:
        colour = pair.colour and self._decode("colour", pair.colour, None)
        depth = pair.depth and self._decode("depth", None, pair.depth)
        right = pair.right and self._decode("right", None, None, pair.right)
        if pair.colour and pair.right:
            self._lone_sides.clear()
        elif pair.colour or pair.right:
            self._lone_sides[bool(pair.right)] += 1
        if pair.colour and pair.depth:
            self._unpaired.clear()
        elif pair.colour or pair.depth:
            self._unpaired[Stream.COLOUR if pair.colour else Stream.DEPTH] += 1
        if depth and depth.depth_m is not None:
            self._blank = 0 if depth.depth_m[::4, ::4].any() else self._blank + 1
            depth = replace(depth, depth_m=self._range.cleared(depth.depth_m))
        self._latest = join(colour, depth, right)
        source = camera_name(self._index) if self._index else ""
        return self._latest and replace(self._latest, action=action, source=source)

    def _decode(self, name: str, colour: Any, depth: Any, right: Any = None) -> Frame | None:
        """One bad image does not cost the frame its others."""
        try:
            return self._rig.frame(colour, depth, right)
        except InputError as error:
            self._report(name, str(error))
            return None

    def _action(self, until_ns: int) -> Action | None:
        """The action since the last frame that was used. Several are no guide to the motion."""
        done = []
        while self._actions and self._actions[0].stamp_ns <= until_ns:
            done.append(self._actions.popleft().action)
        return done[0] if len(done) == 1 else None

    def _on_step(self, message: Int64MultiArray) -> None:
        self._read_step(message)
        self.update()

    def _read_step(self, message: Int64MultiArray) -> None:
        try:
            step = Step.read(message)
        except InputError as error:
            self._report("step", str(error))
            return
        if self._index and step.camera != self._index:
            return
        if step.action is not None:
            self._actions.append(step)
        if self._follower is not None:
            self._follower.step = step

    def _report(self, source: str, error: str) -> None:
        self._errors[source] = (time.monotonic(), error)
