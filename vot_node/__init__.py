"""Visual odometry as a ROS 2 node."""
