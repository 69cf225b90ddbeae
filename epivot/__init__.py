"""Visual odometry and object re-identification for a robot with one RGB-D camera."""

__version__ = "0.2.0"
