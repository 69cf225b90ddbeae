<launch>
  <!-- ros2 launch azure_kinect_ros_driver driver.launch.py color_resolution:=720P depth_mode:=NFOV_UNBINNED fps:=30
       point_cloud:=false rgb_point_cloud:=false overwrite_robot_description:=false -->
  <arg name="rgb_topic" default="/rgb/image_raw"/>
  <arg name="camera_info_topic" default="/rgb/camera_info"/>
  <arg name="depth_topic" default="/depth_to_rgb/image_raw"/>
  <arg name="depth_info_topic" default="/depth_to_rgb/camera_info"/>
  <arg name="imu_topic" default="/imu"/>
</launch>
