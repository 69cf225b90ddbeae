<launch>
  <!-- ros2 launch orbbec_camera gemini_330_series.launch.py depth_registration:=true
       For the IMU, add enable_gyro:=true enable_accel:=true, with or without enable_sync_output_accel_gyro:=true. -->
  <arg name="rgb_topic" default="/camera/color/image_raw"/>
  <arg name="camera_info_topic" default="/camera/color/camera_info"/>
  <arg name="depth_topic" default="/camera/depth/image_raw"/>
  <arg name="depth_info_topic" default="/camera/depth/camera_info"/>
  <arg name="imu_topic" default="/camera/gyro_accel/sample"/>
  <arg name="gyro_topic" default="/camera/gyro/sample"/>
  <arg name="accel_topic" default="/camera/accel/sample"/>
  <!-- For stereo:=true, add enable_left_ir:=true enable_right_ir:=true enable_laser:=false. -->
  <arg name="left_image_topic" default="/camera/left_ir/image_raw"/>
  <arg name="left_camera_info_topic" default="/camera/left_ir/camera_info"/>
  <arg name="right_image_topic" default="/camera/right_ir/image_raw"/>
  <arg name="right_camera_info_topic" default="/camera/right_ir/camera_info"/>
</launch>
