<launch>
  <!-- ros2 launch zed_wrapper zed_camera.launch.py camera_model:=zed2i publish_tf:=false (wrapper 5.1 or newer) -->
  <arg name="rgb_topic" default="/zed/zed_node/rgb/color/rect/image"/>
  <arg name="camera_info_topic" default="/zed/zed_node/rgb/color/rect/camera_info"/>
  <arg name="depth_topic" default="/zed/zed_node/depth/depth_registered"/>
  <arg name="depth_info_topic" default="/zed/zed_node/depth/depth_registered/camera_info"/>
  <arg name="imu_topic" default="/zed/zed_node/imu/data"/>
  <!-- For stereo:=true, set video.publish_left_right. -->
  <arg name="left_image_topic" default="/zed/zed_node/left/color/rect/image"/>
  <arg name="left_camera_info_topic" default="/zed/zed_node/left/color/rect/camera_info"/>
  <arg name="right_image_topic" default="/zed/zed_node/right/color/rect/image"/>
  <arg name="right_camera_info_topic" default="/zed/zed_node/right/color/rect/camera_info"/>
</launch>
