"""A simulated robot as a ROS 2 node, and the demo that drives it."""
