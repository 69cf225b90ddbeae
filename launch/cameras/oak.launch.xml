<launch>
  <!-- ros2 launch depthai_ros_driver camera.launch.py
       With DepthAI 3 on Humble and Jazzy: ros2 launch depthai_ros_driver_v3 driver.launch.py -->
  <arg name="rgb_topic" default="/oak/rgb/image_raw"/>
  <arg name="camera_info_topic" default="/oak/rgb/camera_info"/>
  <arg name="depth_topic" default="/oak/stereo/image_raw"/>
  <arg name="depth_info_topic" default="/oak/stereo/camera_info"/>
  <arg name="imu_topic" default="/oak/imu/data"/>
  <!-- For stereo:=true, set left.i_publish_topic and right.i_publish_topic. -->
  <arg name="left_image_topic" default="/oak/left/image_raw"/>
  <arg name="left_camera_info_topic" default="/oak/left/camera_info"/>
  <arg name="right_image_topic" default="/oak/right/image_raw"/>
  <arg name="right_camera_info_topic" default="/oak/right/camera_info"/>
</launch>
