"""A node's health, on /diagnostics once a second (REP 107) and in the log whenever it changes."""

import logging
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from rclpy.clock import Clock, ClockType
from rclpy.node import Node
from rclpy.timer import Timer

from epivot.engines import Engine
from epivot_ros.messages import key_values

log = logging.getLogger(__name__)

PERIOD_S = 1.0
_QUIET_S = 10.0  # a problem that comes and goes faster than this is logged once


@dataclass
class Status:
    part: str
    summary: str  # what it does, when all is well
    values: dict[str, object] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)  # cause and cure; figures that change go in `values`
    failed: bool = False  # the problems stop the output


class Diagnostics:
    def __init__(self, node: Node, collect: Callable[[], Iterable[Status]]) -> None:
        self._node, self._collect = node, collect
        self._publisher = node.create_publisher(DiagnosticArray, "/diagnostics", 10)
        self._logged_s: dict[str, float] = {}
        self._warned: set[str] = set()
        steady_timer(node, PERIOD_S, self._publish)

    def _publish(self) -> None:
        message = DiagnosticArray()
        message.header.stamp = self._node.get_clock().now().to_msg()
        for status in self._collect():
            self._log_changes(status)
            message.status.append(self._message(status))
        self._publisher.publish(message)

    def _message(self, status: Status) -> DiagnosticStatus:
        trouble = DiagnosticStatus.ERROR if status.failed else DiagnosticStatus.WARN
        name = self._node.get_fully_qualified_name().lstrip("/")
        return DiagnosticStatus(
            level=trouble if status.problems else DiagnosticStatus.OK,
            name=f"{name}: {status.part}",
            message=". ".join(status.problems) or status.summary,
            hardware_id=name,
            values=key_values(status.values),
        )

    def _log_changes(self, status: Status) -> None:
        now_s = time.monotonic()
        self._logged_s = {text: at_s for text, at_s in self._logged_s.items() if now_s - at_s < _QUIET_S}
        for problem in status.problems:
            if problem not in self._logged_s:
                log.warning("%s: %s", status.part, problem)
                self._warned.add(status.part)
            self._logged_s[problem] = now_s
        if status.part in self._warned and not status.problems:
            log.info("%s: %s", status.part, status.summary)
            self._warned.remove(status.part)


def engine_status(engines: Sequence[Engine]) -> Status:
    """What runs the networks, and why nothing faster does."""
    running = "; ".join(dict.fromkeys(engine.description for engine in engines))
    notes = "; ".join(dict.fromkeys(note for engine in engines for note in engine.notes))
    return Status("engine", running or "no network is in use", {"passed over": notes or "nothing"})


def steady_timer(node: Node, period_s: float, callback: Callable[[], None]) -> Timer:
    """Unlike the node's own timers, it still fires when simulated time stands still."""
    return node.create_timer(period_s, callback, clock=Clock(clock_type=ClockType.STEADY_TIME))


def restart(timer: Timer, delay_s: float) -> None:
    timer.timer_period_ns = max(1, round(delay_s * 1e9))
    timer.reset()
