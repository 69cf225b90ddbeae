<launch>
  <!-- ros2 launch realsense2_camera rs_launch.py align_depth.enable:=true enable_sync:=true
       For the IMU, add enable_gyro:=true enable_accel:=true, with or without unite_imu_method:=2. -->
  <arg name="rgb_topic" default="/camera/camera/color/image_raw"/>
  <arg name="camera_info_topic" default="/camera/camera/color/camera_info"/>
  <arg name="depth_topic" default="/camera/camera/aligned_depth_to_color/image_raw"/>
  <arg name="depth_info_topic" default="/camera/camera/aligned_depth_to_color/camera_info"/>
  <arg name="imu_topic" default="/camera/camera/imu"/>
  <arg name="gyro_topic" default="/camera/camera/gyro/sample"/>
  <arg name="accel_topic" default="/camera/camera/accel/sample"/>
  <!-- For stereo:=true, add enable_infra1:=true enable_infra2:=true, and set depth_module.emitter_enabled to 0. -->
  <arg name="left_image_topic" default="/camera/camera/infra1/image_rect_raw"/>
  <arg name="left_camera_info_topic" default="/camera/camera/infra1/camera_info"/>
  <arg name="right_image_topic" default="/camera/camera/infra2/image_rect_raw"/>
  <arg name="right_camera_info_topic" default="/camera/camera/infra2/camera_info"/>
</launch>
