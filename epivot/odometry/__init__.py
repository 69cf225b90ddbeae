"""Visual odometry from colour, depth or both. `odometry.py` tells the method."""

from epivot.odometry.estimate import Estimate, State
from epivot.odometry.odometry import Odometry
from epivot.odometry.settings import OdometrySettings

__all__ = ["Estimate", "Odometry", "OdometrySettings", "State"]
