"""Loop closure, relocalisation and the occupancy grid, as a ROS 2 node."""
