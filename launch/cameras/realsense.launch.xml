<launch>
  <!-- ros2 launch realsense2_camera rs_launch.py align_depth.enable:=true enable_sync:=true
       A D405's colour is on /camera/camera/color/image_rect_raw. -->
  <arg name="rgb_topic" default="/camera/camera/color/image_raw"/>
  <arg name="camera_info_topic" default="/camera/camera/color/camera_info"/>
  <arg name="depth_topic" default="/camera/camera/aligned_depth_to_color/image_raw"/>
  <arg name="depth_info_topic" default="/camera/camera/aligned_depth_to_color/camera_info"/>
</launch>
