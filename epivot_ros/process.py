"""A node's process: the library's log in the ROS log, one line for an error, and a quiet exit on Ctrl-C."""

import logging
import signal
from collections.abc import Callable

import cv2
import rclpy
from rclpy.node import Node
from std_srvs.srv import Empty
from threadpoolctl import threadpool_limits

from epivot.allocator import keep_freed_memory
from epivot.errors import EpivotError
from epivot_ros.spin import spin

_PACKAGES = ("epivot", "epivot_ros", "vot_node", "map_node", "retrieval_node", "habitat_bridge")


class Finished(Exception):
    """Raised by a callback to end the process successfully."""


class _RosLog(logging.Handler):
    def __init__(self, node: Node) -> None:
        super().__init__()
        self.ros = node.get_logger()

    def emit(self, record: logging.LogRecord) -> None:
        # rclpy ties a severity to the line that logs it.
        if record.levelno >= logging.ERROR:
            self.ros.error(self.format(record))
        elif record.levelno >= logging.WARNING:
            self.ros.warning(self.format(record))
        else:
            self.ros.info(self.format(record))


def log_to_ros(node: Node) -> None:
    for package in _PACKAGES:
        logger = logging.getLogger(package)
        logger.handlers, logger.propagate = [_RosLog(node)], False
        logger.setLevel(logging.INFO)


def serve(node: Node, name: str, action: Callable[[], None]) -> None:
    def answer(_: Empty.Request, response: Empty.Response) -> Empty.Response:
        action()
        return response

    node.create_service(Empty, name, answer)


def run(make_node: Callable[[], Node]) -> int:
    """Spin the node on one thread: a multi-threaded executor triples the cost and the delay of an image."""
    node = None

    def interrupt(*_: object) -> None:
        """Only the start is cut short. Later rclpy ends the spin, so a callback finishes what it stores."""
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # a terminal and a launcher each send the signal
        if node is None:
            raise KeyboardInterrupt

    signal.signal(signal.SIGINT, interrupt)
    # These libraries' threads wait by spinning, which on a busy robot costs ten times the work itself.
    threadpool_limits(1, "blas")
    cv2.setNumThreads(1)
    keep_freed_memory()
    try:
        rclpy.init()
        node = make_node()
        spin(node)
    except (KeyboardInterrupt, Finished):
        pass
    except (EpivotError, OSError) as error:
        logging.getLogger(__name__).error("%s", error)
        return 1
    except Exception:
        if node is None or rclpy.ok():  # a signal ends the context under whichever call is running
            raise
    finally:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        if node is not None:
            node.destroy_node()
        rclpy.try_shutdown()
    return 0
