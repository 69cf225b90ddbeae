<launch>
  <!-- ros2 launch azure_kinect_ros_driver driver.launch.py -->
  <arg name="rgb_topic" default="/rgb/image_raw"/>
  <arg name="camera_info_topic" default="/rgb/camera_info"/>
  <arg name="depth_topic" default="/depth_to_rgb/image_raw"/>
  <arg name="depth_info_topic" default="/depth_to_rgb/camera_info"/>
</launch>
