"""Each frame's state, pose and covariance, as a row of a CSV file."""

import numpy as np

from epivot import geometry
from epivot.odometry import Estimate
from epivot.tables import format_stamp

_AXES = "x", "y", "z", "rx", "ry", "rz"
_UPPER = np.triu_indices(6)
CSV_HEADER = (
    "timestamp,tx,ty,tz,qx,qy,qz,qw,state,reason,rejected,sensors,masked,keyframe,scale_measured,"
    + ",".join(f"cov_{_AXES[row]}_{_AXES[column]}" for row, column in zip(*_UPPER, strict=True))
    + "\n"
)


def csv_line(estimate: Estimate) -> str:
    pose = estimate.odom_T_camera
    fields = [
        format_stamp(estimate.stamp_ns),
        *(f"{value:.9f}" for value in (*pose[:3, 3], *geometry.quaternion(pose))),
        estimate.state.value,
        estimate.reason.value,
        "+".join(source.value for source in estimate.rejected),
        estimate.sensors.value,
        f"{estimate.masked:.3f}",
        *(f"{bool(flag):d}" for flag in (estimate.keyframe, estimate.scale_measured)),
        *(f"{value:.9e}" for value in estimate.covariance[_UPPER]),
    ]
    return ",".join(fields) + "\n"
