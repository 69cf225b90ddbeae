<launch>
  <!-- ros2 launch depthai_ros_driver camera.launch.py
       With DepthAI 3 on Humble and Jazzy: ros2 launch depthai_ros_driver_v3 driver.launch.py -->
  <arg name="rgb_topic" default="/oak/rgb/image_raw"/>
  <arg name="camera_info_topic" default="/oak/rgb/camera_info"/>
  <arg name="depth_topic" default="/oak/stereo/image_raw"/>
  <arg name="depth_info_topic" default="/oak/stereo/camera_info"/>
  <arg name="imu_topic" default="/oak/imu/data"/>
</launch>
