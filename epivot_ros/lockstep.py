"""Lock-step: a source sends the next frame only when its followers have finished the last.

A live node cannot tell a cut stream from a slow one, except by a timeout, and timeouts depend on the machine.
So the source announces on `step` what each frame holds, and every follower answers on `step_done`. All these
topics are latched: nodes may start, or start again, in any order.
"""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

from rclpy.node import Node
from sensor_msgs.msg import Image
from std_msgs.msg import Header, Int64MultiArray, MultiArrayDimension, MultiArrayLayout

from epivot.errors import InputError
from epivot.frame import Action, Frame
from epivot.recordings.decoding import nanoseconds, stamp_ns
from epivot.recordings.pairing import AnyStream, Pair, Side, Stream
from epivot_ros import messages
from epivot_ros.image_stream import ImageStream
from epivot_ros.qos import latched

_NONE = -1
_PATIENCE_S = 10.0
_REQUIRED = 4  # fields of a step


class Step(NamedTuple):
    stamp_ns: int
    colour_ns: int | None  # the stamp of the image, if there is one
    depth_ns: int | None
    action: Action | None  # carried out since the previous step
    right_ns: int | None = None
    camera: int = 0  # whose images these are
    imu_ns: int | None = None  # the stamp of the last message that was sent, if the step has any
    wheels_ns: int | None = None

    @classmethod
    def of(cls, frame: Frame) -> "Step":
        colour_ns = None if frame.rgb is None else frame.stamp_ns
        depth_ns = None if frame.depth_m is None else frame.stamp_ns + round(frame.depth_delay_s * 1e9)
        right_ns = None if frame.right is None else frame.stamp_ns
        return cls(frame.stamp_ns, colour_ns, depth_ns, frame.action, right_ns)

    @classmethod
    def read(cls, message: Int64MultiArray) -> "Step":
        values: list[Any] = [None if value == _NONE else value for value in message.data]
        if len(values) not in (_REQUIRED, len(cls._fields)) or values[3] not in (None, *Action):
            required, more = ", ".join(cls._fields[:_REQUIRED]), ", ".join(cls._fields[_REQUIRED:])
            raise InputError(f"a step holds {required}, with an action from -1 to 3, and perhaps {more}")
        step = cls(message.data[0], *values[1:])
        action = None if step.action is None else Action(step.action)
        return step._replace(action=action, camera=max(step.camera or 0, 0))

    @property
    def images_ns(self) -> dict[AnyStream, int | None]:
        return {Stream.COLOUR: self.colour_ns, Stream.DEPTH: self.depth_ns, Side.RIGHT: self.right_ns}

    @property
    def is_blind(self) -> bool:
        return all(at_ns is None for at_ns in self.images_ns.values())

    def message(self) -> Int64MultiArray:
        size = _REQUIRED if self[_REQUIRED:] == tuple(self._field_defaults.values()) else len(self)
        fields = MultiArrayDimension(label=", ".join(self._fields[:size]), size=size, stride=size)
        data = [_NONE if part is None else int(part) for part in self[:size]]
        return Int64MultiArray(layout=MultiArrayLayout(dim=[fields]), data=data)


class Follower:
    """Holds the announced images until all have come."""

    def __init__(self, node: Node) -> None:
        self._name = node.get_fully_qualified_name()
        self._done = node.create_publisher(Header, "step_done", latched())
        self.step: Step | None = None  # announced, and not yet acknowledged
        self._images: dict[tuple[AnyStream, int | None], Image] = {}

    def complete(self, streams: list[ImageStream]) -> Pair[Image] | None:
        """The announced frame. It is empty if the node does not subscribe to what it holds."""
        for source in streams:
            self._images |= {(source.stream, stamp_ns(image)): image for image in source.take()}
        if (step := self.step) is None:
            return None
        stamps_ns = step.images_ns
        awaited = [(source, at_ns) for source in streams if (at_ns := stamps_ns[source.stream]) is not None]
        if not all(
            (source.stream, at_ns) in self._images and source.info_ns == at_ns for source, at_ns in awaited
        ):
            return None
        return Pair(step.stamp_ns, *map(self._images.get, stamps_ns.items()))

    def acknowledge(self, frame_ns: int) -> None:
        self.step, self._images = None, {}
        self._done.publish(messages.header(frame_ns, self._name))


class Leader:
    """Calls `on_done` when as many nodes as `followers` have finished the frame that is awaited."""

    def __init__(self, node: Node, followers: int, on_done: Callable[[], None]) -> None:
        self._followers, self._on_done = followers, on_done
        self._awaited_ns: int | None = None
        self._finished: set[str] = set()
        self._since_s = 0.0
        node.create_subscription(Header, "step_done", self._acknowledged, latched(16))

    @property
    def missing(self) -> int:
        return 0 if self._awaited_ns is None else self._followers - len(self._finished)

    def expect(self, frame_ns: int) -> None:
        self._awaited_ns, self._finished, self._since_s = frame_ns, set(), time.monotonic()

    def problems(self) -> list[str]:
        if not self.missing or time.monotonic() - self._since_s < _PATIENCE_S:
            return []
        nodes = f"{self.missing} of {self._followers} nodes"
        return [
            f"waiting for {nodes} with lockstep:=true; without `epivot engine build` a first start compiles"
        ]

    def _acknowledged(self, message: Header) -> None:
        if self.missing and nanoseconds(message.stamp) == self._awaited_ns:
            self._finished.add(message.frame_id)
            if not self.missing:
                self._on_done()
