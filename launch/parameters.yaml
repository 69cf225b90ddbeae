# Copy this file, change it, and pass it as params_file:=FILE. docs/nodes.md lists every parameter.
/**/vot_node:
  ros__parameters:
    odometry:
      planar: false # true for a base that stays level on a flat floor
    subscribe_wheels: false
    subscribe_imu: false

/**/retrieval_node:
  ros__parameters:
    max_update_rate: 5.0
