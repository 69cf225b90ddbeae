# The keys of Nav2's parameter file that depend on the odometry and the map; merge them into your own.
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
      # The rest is for map_node's scan and grid.
      plugins: [obstacle_layer, inflation_layer]
      obstacle_layer:
        plugin: nav2_costmap_2d::ObstacleLayer
        min_obstacle_height: -10.0
        max_obstacle_height: 10.0
        observation_sources: scan
        scan:
          topic: /scan
          data_type: LaserScan
          marking: true
          clearing: true
          inf_is_valid: true # a clear way erases what has gone
          min_obstacle_height: -10.0 # the scan holds obstacles only, and the odometry's height drifts
          max_obstacle_height: 10.0
          obstacle_max_range: 3.0
          raytrace_max_range: 3.5
          raytrace_min_range: 1.0 # set this to where the camera first sees the floor
      inflation_layer:
        plugin: nav2_costmap_2d::InflationLayer

global_costmap:
  global_costmap:
    ros__parameters:
      global_frame: map
      robot_base_frame: base_link
      transform_tolerance: 0.3
      track_unknown_space: true
      plugins: [static_layer, inflation_layer]
      static_layer:
        plugin: nav2_costmap_2d::StaticLayer
        map_subscribe_transient_local: true
      inflation_layer:
        plugin: nav2_costmap_2d::InflationLayer
