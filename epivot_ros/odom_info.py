"""The entry of `odom_info` that says how the base was tilted at the start, in a level `odom` frame."""

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray

from epivot import geometry
from epivot.geometry import Pose

_KEY = "start_orientation"


def start_entry(odom_T_start: Pose) -> dict[str, str]:
    return {_KEY: " ".join(map(repr, geometry.quaternion(odom_T_start).tolist()))}


def read_start(message: DiagnosticArray) -> Pose:
    """`odom_T_start`. Without a valid entry, `odom` is the base at the start."""
    texts = [pair.value for status in message.status for pair in status.values if pair.key == _KEY]
    try:
        xyzw = np.array(texts[-1].split() if texts else [], float)
    except ValueError:
        return np.eye(4)
    valid = xyzw.shape == (4,) and 0.5 < np.linalg.norm(xyzw) < 2
    return geometry.from_quaternion(np.zeros(3), xyzw) if valid else np.eye(4)
