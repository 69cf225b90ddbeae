"""Colour, depth and odometry in; named objects and their places out."""

import math
import os
import time
from collections import deque

from vision_msgs.msg import Detection2D, Detection2DArray

from epivot.errors import EpivotError, InputError
from epivot.frame import Frame, Sensors
from epivot.geometry import Pose
from epivot.recordings.decoding import stamp_ns
from epivot.retrieval import Gallery, Identifier
from epivot.retrieval.spotter import Spotted, Spotter
from epivot_ros import messages, qos
from epivot_ros.camera_input import Arrival, CameraInput
from epivot_ros.detections import read_box
from epivot_ros.diagnostics import Status, engine_status
from epivot_ros.graph import why_silent
from epivot_ros.lifecycle import ManagedNode
from epivot_ros.process import run, serve
from retrieval_node.enrolment_replies import EnrolmentReplies
from retrieval_node.map_places import MapPlaces
from retrieval_node.odometry_feed import OdometryFeed
from retrieval_node.outputs import Outputs
from retrieval_node.settings import SpotterSettings

_NICENESS = 10
_FOLLOWING_SHARE = 0.25  # of `cpu_budget`, at most; the rest is left for searching
_KEPT_FRAMES = 30  # undecoded, for the boxes and poses that come after their image
_ODOMETRY_LAG_NS = 500_000_000  # odometry that is further behind is not waited for


class RetrievalNode(ManagedNode[SpotterSettings]):
    def __init__(self) -> None:
        super().__init__("retrieval_node", SpotterSettings())

    def configure(self) -> None:
        if self.settings.sensors is Sensors.DEPTH:
            raise InputError("objects are identified by colour: sensors must be rgbd or rgb")
        if not self.settings.lockstep:  # on a busy machine the odometry comes first
            os.nice(max(_NICENESS - os.nice(0), 0))
        self._spotter = Spotter(Identifier(Gallery(self.settings.gallery), self.settings.retrieval))
        self._outputs = Outputs(self, self.settings)
        self._replies = EnrolmentReplies(self)
        self._places = MapPlaces(self.settings.map, self.settings.map_frame_id) if self.settings.map else None
        self._odometry = OdometryFeed(self._on_new_origin)
        serve(self, "forget_objects", self._forget)

    def activate(self) -> None:
        self._frames: deque[Arrival] = deque(maxlen=_KEPT_FRAMES)
        self._boxes: Detection2DArray | None = None
        self._looked_ns: int | None = None
        self._rest_until_s, self._looks, self._failure = 0.0, 0, ""
        self._follow_from_s = math.inf
        # A detector's boxes may be for any frame, even one that came during a look.
        self._camera = CameraInput(
            self,
            self.settings,
            self._on_frame,
            catches_up=self.settings.subscribe_boxes,
            ready=self._has_inputs,
        )
        profile = qos.latched() if self.settings.lockstep else qos.streaming(10, reliable=False)
        if self.settings.subscribe_boxes:
            self._detector = self.create_subscription(Detection2DArray, "boxes", self._on_boxes, profile)
        if self.settings.subscribe_odom:
            self._odometry.subscribe(self, profile, self._on_input)
        self.create_subscription(Detection2D, "enrol", self._enrol, 10)
        if self._places:
            self._places.subscribe(self)
            self._places.recall(self._spotter.memory)
            self._publish_memory(0)

    def release(self) -> None:
        if spotter := vars(self).pop("_spotter", None):
            spotter.identifier.gallery.close()
        if places := vars(self).pop("_places", None):
            with places.file:
                places.save()

    def destroy_node(self) -> None:
        self.release()
        super().destroy_node()

    def statuses(self) -> list[Status]:
        return [self._camera.status(), self._object_status(), engine_status(self._spotter.identifier.engines)]

    def _refusal(self, name: str) -> str:
        return "" if name == "retrieval.threshold" else super()._refusal(name)

    def _on_frame(self, arrival: Arrival) -> None:
        if self._frames and arrival.stamp_ns <= self._frames[-1].stamp_ns:  # the clock jumped back
            self._frames.clear()
            self._looked_ns = None
        self._frames.append(arrival)
        self._look_if_due()

    def _on_boxes(self, message: Detection2DArray) -> None:
        self._boxes = [message, *qos.queued(self._detector)][-1]
        self._on_input()

    def _on_input(self) -> None:
        self._camera.update()
        self._look_if_due()

    def _has_inputs(self, frame_ns: int) -> bool:
        """In lock-step, whether everything that belongs to the frame has come."""
        odometry, boxes = self._odometry.newest, self._boxes
        placed = odometry is not None and stamp_ns(odometry) == frame_ns and self._mount(frame_ns) is not None
        boxed = boxes is not None and stamp_ns(boxes) == frame_ns
        return (placed or not self.settings.subscribe_odom) and (boxed or not self.settings.subscribe_boxes)

    def _look_if_due(self) -> None:
        arrival, started_s = self._choose(), time.monotonic()
        rested = started_s >= self._rest_until_s or self.settings.lockstep
        if arrival is None or not (rested or started_s >= self._follow_from_s):
            return
        # A tenth of slack, or a camera at that very rate would lose every other frame to jitter.
        period_ns = 0.9e9 / self.settings.max_update_rate
        if self._looked_ns is not None and arrival.stamp_ns - self._looked_ns < period_ns:
            return
        if (frame := arrival.load_rgbd()) and frame.rgb is not None:
            self._looked_ns, self._looks, self._failure = frame.stamp_ns, self._looks + 1, ""
            try:
                spotted = self._look(frame) if rested else self._follow(frame)
            except EpivotError as error:  # such as a gallery that is locked, or on a full disk
                self._failure, spotted = str(error), []
            cost_s = (time.monotonic() - started_s) / self.settings.cpu_budget
            self._rest_until_s = (started_s if rested else self._rest_until_s) + cost_s
            self._follow_from_s = started_s if rested else started_s + cost_s / _FOLLOWING_SHARE
            if not spotted or self.settings.subscribe_boxes:
                self._follow_from_s = math.inf

    def _choose(self) -> Arrival | None:
        """The newest frame whose boxes, or else whose pose, has come."""
        if self.settings.subscribe_boxes:
            return self._boxes and self._frame_of(self._boxes)
        frames, odometry = list(self._frames), self._odometry.newest
        if frames and odometry and 0 < frames[-1].stamp_ns - stamp_ns(odometry) < _ODOMETRY_LAG_NS:
            frames = [frame for frame in frames if frame.stamp_ns <= stamp_ns(odometry)]
        return frames[-1] if frames else None

    def _frame_of(self, message: Detection2D | Detection2DArray) -> Arrival | None:
        """A message without a stamp means the newest frame."""
        at_ns = stamp_ns(message)
        return next((frame for frame in reversed(self._frames) if at_ns in (0, frame.stamp_ns)), None)

    def _look(self, frame: Frame) -> list[Spotted]:
        self._spotter.identifier.settings = self._declared.read().retrieval  # its threshold may have changed
        odom_T_camera = self._odom_T_camera(frame.stamp_ns)
        boxes = self._boxes and [read_box(detection) for detection in self._boxes.detections]
        if self._places:
            self._places.recall(self._spotter.memory)
        spotted = self._spotter.look(frame, odom_T_camera, boxes)
        self._publish_view(frame, spotted)
        self._replies.report_finished()
        if odom_T_camera is not None:
            try:
                if self._places:  # first, so that whatever has been published survives a stop
                    self._places.remember(self._spotter.memory.objects, frame, odom_T_camera)
            finally:
                self._publish_memory(frame.stamp_ns)
        return spotted

    def _follow(self, frame: Frame) -> list[Spotted]:
        spotted = self._spotter.follow(frame, self._odom_T_camera(frame.stamp_ns))
        self._publish_view(frame, spotted)
        return spotted

    def _publish_view(self, frame: Frame, spotted: list[Spotted]) -> None:
        header = messages.header(frame.stamp_ns, self._camera.optical_frame or "")
        self._outputs.publish_view(header, frame, spotted)

    def _in_map(self, odom_T_camera: Pose | None, at_ns: int) -> Pose | None:
        """With a map, its frame takes the place of the odometry's."""
        if self._places is None or odom_T_camera is None:
            return odom_T_camera
        map_T_odom = self._places.map_T_odom(self._odometry, at_ns)
        return None if map_T_odom is None else map_T_odom @ odom_T_camera

    def _publish_memory(self, at_ns: int) -> None:
        odom = self._odometry.newest.header.frame_id if self._odometry.newest else ""
        frame = self._places.frame if self._places else odom
        self._outputs.publish_memory(messages.header(at_ns, frame), self._spotter.memory.objects)

    def _odom_T_camera(self, at_ns: int) -> Pose | None:
        odom_T_base, base_T_camera = self._odometry.at(at_ns), self._mount(at_ns)
        if odom_T_base is None or base_T_camera is None:
            return None
        return self._in_map(odom_T_base @ base_T_camera, at_ns)

    def _mount(self, at_ns: int) -> Pose | None:
        odometry = self._odometry.newest
        return None if odometry is None else self._camera.mount(odometry.child_frame_id, at_ns)

    def _on_new_origin(self) -> None:
        if not self._places:
            self._forget()

    def _forget(self) -> None:
        self._spotter.memory.clear()
        self._publish_memory(0)
        try:
            if self._places:
                self._places.clear()
        except EpivotError as error:
            self._failure = str(error)

    def _enrol(self, message: Detection2D) -> None:
        name = message.results[0].hypothesis.class_id if message.results else message.id
        arrival = self._frame_of(message)
        frame = arrival.load_rgbd() if arrival else None
        try:
            if frame is None or frame.rgb is None:
                raise InputError(f"none of the last {_KEPT_FRAMES} frames has colour and the box's stamp")
            enrolment = self._spotter.enrol(
                name, frame, read_box(message), self._odom_T_camera(frame.stamp_ns)
            )
            self._replies.accept(message.header, enrolment)
        except EpivotError as error:
            self._replies.refuse(message.header, name, str(error))

    def _object_status(self) -> Status:
        remembered = len(self._spotter.memory.objects)
        status = Status("objects", "looking", {"frames looked at": self._looks, "remembered": remembered})
        try:
            status.values["enrolled"] = len(self._spotter.identifier.gallery.objects())
        except EpivotError as error:
            self._failure = str(error)
        if self._failure:
            status.problems, status.failed = [self._failure], True
        elif not status.values["enrolled"]:
            status.problems.append(f"{self.settings.gallery} is empty: fill it with `epivot gallery add`")
        if self.settings.subscribe_boxes and self._boxes is None:
            status.problems.append(why_silent(self, self._detector))
        elif self._boxes and self._frames and not self._looks and not self._frame_of(self._boxes):
            status.problems.append(f"the boxes' stamps match none of the last {_KEPT_FRAMES} images")
        if self.settings.subscribe_odom and self._frames and self._mount(self._frames[-1].stamp_ns) is None:
            self._camera.mounts.follow_tf()
            cause = (
                "no TF from its base to the camera"
                if self._odometry.newest
                else why_silent(self, self._odometry.subscription)
            )
            status.problems.append(f"places are not remembered without odometry: {cause}")
        elif self._places and self._looks and not self._places.located:
            status.problems.append(
                f"places are not remembered while TF has no recent {self._places.frame!r} frame"
            )
        return status


def main() -> int:
    return run(RetrievalNode)
