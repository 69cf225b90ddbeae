"""Facts about the sensors on a robot."""
