"""Nodes as child processes, without a launcher: there is none for a machine without ROS 2."""

import json
import os
import random
import signal
import subprocess
import sys
from collections.abc import Mapping

from ament_index_python import get_package_share_path

from epivot.errors import SetupError


def keep_ros_on_this_machine() -> None:
    """Also in a domain of its own, so that the demo's `cmd_vel` can reach no real robot."""
    humble = os.environ.get("ROS_DISTRO") == "humble"
    for name in ("ROS_STATIC_PEERS", "ROS_DISCOVERY_SERVER", "FASTRTPS_DEFAULT_PROFILES_FILE"):
        os.environ.pop(name, None)
    taken = os.environ.get("ROS_DOMAIN_ID")
    os.environ["ROS_DOMAIN_ID"] = random.choice(
        [str(domain) for domain in range(215, 233) if str(domain) != taken]
    )
    if humble:  # where a profile's own transports would escape the limit
        os.environ["ROS_LOCALHOST_ONLY"] = "1"
    else:
        os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
        os.environ["FASTRTPS_DEFAULT_PROFILES_FILE"] = str(
            get_package_share_path("epivot") / "launch/fastdds.xml"
        )


class Processes:
    """Their topics, even /tf, lie in `namespace`."""

    def __init__(self, namespace: str) -> None:
        shared = [f"/{topic}:={topic}" for topic in ("tf", "tf_static", "clock", "diagnostics")]
        self.remaps = [part for rule in (f"__ns:={namespace}", *shared) for part in ("-r", rule)]
        self._running: dict[str, subprocess.Popen] = {}

    def start(self, node: str, parameters: Mapping[str, object]) -> int:
        """Returns the process id."""
        arguments = [
            part for name, value in parameters.items() for part in ("-p", f"{name}:={json.dumps(value)}")
        ]
        command = [sys.executable, "-m", node, "--ros-args", *self.remaps, *arguments]
        self._running[node] = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=sys.stderr)
        return self._running[node].pid

    def check(self) -> None:
        for node, process in self._running.items():
            if process.poll() is not None:
                raise SetupError(f"{node} stopped with status {process.returncode}; its last lines are above")

    def __enter__(self) -> "Processes":
        return self

    def __exit__(self, *_: object) -> None:
        for process in self._running.values():
            process.send_signal(signal.SIGINT)
        for process in self._running.values():
            try:
                process.wait(10)
            except subprocess.TimeoutExpired:
                process.kill()
