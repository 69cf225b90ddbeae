from epivot.odometry import OdometrySettings
from epivot.settings import Settings
from epivot.sim.settings import SimulatorSettings


class NavigationSettings(Settings, frozen=True):
    """What `epivot navigate --config` reads."""

    sim: SimulatorSettings = SimulatorSettings()
    odometry: OdometrySettings = OdometrySettings()
