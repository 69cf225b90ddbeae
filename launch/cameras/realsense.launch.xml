<launch>
  <!-- ros2 launch realsense2_camera rs_launch.py align_depth.enable:=true enable_sync:=true
       For the IMU, add enable_gyro:=true enable_accel:=true unite_imu_method:=2. -->
  <arg name="rgb_topic" default="/camera/camera/color/image_raw"/>
  <arg name="camera_info_topic" default="/camera/camera/color/camera_info"/>
  <arg name="depth_topic" default="/camera/camera/aligned_depth_to_color/image_raw"/>
  <arg name="depth_info_topic" default="/camera/camera/aligned_depth_to_color/camera_info"/>
  <arg name="imu_topic" default="/camera/camera/imu"/>
</launch>
