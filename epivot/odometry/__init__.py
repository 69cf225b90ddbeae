"""Visual odometry from colour, depth or both. `odometry.py` tells the method."""

from epivot.odometry.estimate import Estimate, Reason, Source, State
from epivot.odometry.odometry import Odometry
from epivot.odometry.settings import OdometrySettings
from epivot.sensors.rig import Rig

__all__ = ["Estimate", "Odometry", "OdometrySettings", "Reason", "Rig", "Source", "State"]
