<launch>
  <!-- ros2 launch depthai_ros_driver camera.launch.py -->
  <arg name="rgb_topic" default="/oak/rgb/image_raw"/>
  <arg name="camera_info_topic" default="/oak/rgb/camera_info"/>
  <arg name="depth_topic" default="/oak/stereo/image_raw"/>
  <arg name="depth_info_topic" default="/oak/stereo/camera_info"/>
</launch>
