"""Object re-identification as a ROS 2 node."""
