<launch>
  <!-- ros2 launch orbbec_camera gemini_330_series.launch.py depth_registration:=true -->
  <arg name="rgb_topic" default="/camera/color/image_raw"/>
  <arg name="camera_info_topic" default="/camera/color/camera_info"/>
  <arg name="depth_topic" default="/camera/depth/image_raw"/>
  <arg name="depth_info_topic" default="/camera/depth/camera_info"/>
  <arg name="imu_topic" default="/camera/gyro_accel/sample"/>
</launch>
