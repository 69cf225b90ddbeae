"""Answers each `enrol` message on `enrolment`: at once, and again when the object is no longer followed."""

import logging

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from rclpy.node import Node
from std_msgs.msg import Header

from epivot.retrieval.live_enrolment import Enrolment
from epivot_ros import messages, qos

log = logging.getLogger(__name__)


class EnrolmentReplies:
    def __init__(self, node: Node) -> None:
        self._publisher = node.create_publisher(DiagnosticArray, "enrolment", qos.latched())
        self._following: list[tuple[Header, Enrolment]] = []

    def refuse(self, request: Header, name: str, cause: str) -> None:
        log.error("Cannot enrol %r: %s", name, cause)
        self._publish(request, name, DiagnosticStatus.ERROR, cause, {"state": "failed", "views": 0})

    def accept(self, request: Header, enrolment: Enrolment) -> None:
        self._following.append((request, enrolment))
        self._report(
            request, enrolment, f"Enrolled a view of {enrolment.name!r}; show it from other sides now"
        )

    def report_finished(self) -> None:
        for request, enrolment in self._following:
            if enrolment.finished:
                self._report(
                    request, enrolment, f"Finished enrolling {enrolment.name!r}: {enrolment.views} views"
                )
        self._following = [one for one in self._following if not one[1].finished]

    def _report(self, request: Header, enrolment: Enrolment, summary: str) -> None:
        level = DiagnosticStatus.OK
        values = {"state": "finished" if enrolment.finished else "following", "views": enrolment.views}
        if (other := enrolment.also_enrolled_as) is not None:
            level, values["also_enrolled_as"] = DiagnosticStatus.WARN, other
            summary += (
                f". It is already enrolled as {other!r}, and may be unknown until one of the two is removed"
            )
        log.log(logging.INFO if other is None else logging.WARNING, "%s", summary)
        self._publish(request, enrolment.name, level, summary, values)

    def _publish(self, request: Header, name: str, level: bytes, summary: str, values: dict) -> None:
        status = DiagnosticStatus(level=level, name=name, message=summary, values=messages.key_values(values))
        self._publisher.publish(DiagnosticArray(header=request, status=[status]))
