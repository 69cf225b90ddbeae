# The keys of Nav2's parameter file that depend on the odometry; merge them into your own.
# They suit vot_node alone. Behind ekf.yaml, the topic is /odometry/filtered.
bt_navigator:
  ros__parameters:
    robot_base_frame: base_link
    odom_topic: /odom

controller_server:
  ros__parameters:
    odom_topic: /odom

velocity_smoother:
  ros__parameters:
    odom_topic: /odom

local_costmap:
  local_costmap:
    ros__parameters:
      global_frame: odom
      robot_base_frame: base_link
      transform_tolerance: 0.3 # poses carry their image's stamp, so they trail the clock
      rolling_window: true
