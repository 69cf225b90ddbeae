# robot_localization, fusing vot_node with wheel odometry and a gyroscope:
#   ros2 launch epivot robot.launch.xml publish_tf:=false odom_topic:=visual_odom
#   ros2 run robot_localization ekf_node --ros-args --params-file ekf.yaml
# Leave subscribe_wheels and subscribe_imu off, or the filter counts those sensors twice.
ekf_filter_node:
  ros__parameters:
    frequency: 30.0
    two_d_mode: true
    publish_tf: true
    odom_frame: odom
    base_link_frame: base_link
    world_frame: odom

    # Rows: position, orientation, velocity, angular velocity, acceleration.
    # Velocities only: a pose's error accumulates, which the filter does not model.
    odom0: visual_odom
    odom0_config: [false, false, false,
                   false, false, false,
                   true,  true,  false,
                   false, false, true,
                   false, false, false]
    odom1: wheel_odom
    odom1_config: [false, false, false,
                   false, false, false,
                   true,  true,  false,
                   false, false, false,
                   false, false, false]
    imu0: imu
    imu0_config: [false, false, false,
                  false, false, false,
                  false, false, false,
                  false, false, true,
                  false, false, false]
