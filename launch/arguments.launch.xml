<launch>
  <!-- The arguments that robot, sim and replay.launch.xml share. Include it only inside a <group>. -->
  <arg name="namespace" default=""/>
  <arg name="rgb_topic" default="rgb/image"/>
  <arg name="camera_info_topic" default="rgb/camera_info"/>
  <arg name="depth_topic" default="depth/image"/>
  <arg name="depth_info_topic" default="depth/camera_info"/>
  <arg name="sensors" default="rgbd" description="The image streams to use">
    <choice value="rgbd"/>
    <choice value="rgb"/>
    <choice value="depth"/>
  </arg>
  <arg name="stereo" default="false" description="Use the left and right images in place of colour and depth"/>
  <arg name="left_image_topic" default="$(var rgb_topic)"/>
  <arg name="left_camera_info_topic" default="$(var camera_info_topic)"/>
  <arg name="right_image_topic" default="right/image"/>
  <arg name="right_camera_info_topic" default="right/camera_info"/>
  <arg name="subscribe_stereo" default="$(var stereo)" description="Use the right images, whatever the other streams"/>
  <arg name="cameras" default="1" description="How many cameras vot_node uses"/>
  <arg name="camera2_rgb_topic" default="camera2/rgb/image"/>
  <arg name="camera2_info_topic" default="camera2/rgb/camera_info"/>
  <arg name="camera2_depth_topic" default="camera2/depth/image"/>
  <arg name="camera2_depth_info_topic" default="camera2/depth/camera_info"/>
  <arg name="camera2_right_topic" default="camera2/right/image"/>
  <arg name="camera2_right_info_topic" default="camera2/right/camera_info"/>
  <arg name="image_transport" default="raw">
    <choice value="raw"/>
    <choice value="compressed"/>
    <choice value="zstd"/>
  </arg>
  <arg name="depth_transport" default="raw">
    <choice value="raw"/>
    <choice value="compressedDepth"/>
    <choice value="compressed"/>
    <choice value="zstd"/>
  </arg>

  <arg name="frame_id" default="base_link" description="The robot's base. Its prefix, if any, goes on odom too"/>
  <arg name="odom_frame_id" default="odom"/>
  <arg name="odom_topic" default="odom" description="Where vot_node publishes"/>
  <arg name="tf_topic" default="/tf" description="tf, for a robot whose TF is inside its namespace"/>
  <arg name="publish_tf" default="true" description="Publish odom to base on TF"/>
  <arg name="method" default="both" description="What estimates the motion">
    <choice value="both"/>
    <choice value="network"/>
    <choice value="geometry"/>
  </arg>
  <arg name="planar" default="false" description="The base stays level, with its origin on a flat floor"/>
  <arg name="subscribe_wheels" default="false"/>
  <arg name="wheel_odom_topic" default="wheel_odom"/>
  <arg name="subscribe_imu" default="false"/>
  <arg name="imu_topic" default="imu"/>
  <arg name="gyro_topic" default="gyro" description="With accel_topic, used while imu_topic is silent"/>
  <arg name="accel_topic" default="accel"/>
  <arg name="publish_fast_odom" default="false" description="Publish odom_fast and TF at the IMU's rate"/>

  <arg name="map" default="" description="A map file, made if it is missing. Starts map_node"/>
  <arg name="mapping" default="true" description="Add to the map; false only locates the robot in it"/>
  <!-- Humble cannot compare text. The variable that is looked up exists only if `map` is empty. -->
  <let name="with_map_" value="false"/>
  <let name="with_map" value="$(var with_map_$(var map) true)"/>

  <arg name="retrieval" default="true" description="Start retrieval_node"/>
  <arg name="gallery" default="~/.ros/epivot/gallery.db" description="The file of enrolled objects"/>
  <arg name="subscribe_boxes" default="false"/>
  <arg name="boxes_topic" default="boxes" description="A detector's boxes, with subscribe_boxes"/>

  <arg name="params_file" default="$(find-pkg-share epivot)/launch/parameters.yaml"
       description="Any parameter of any node; it wins over the arguments"/>
  <arg name="use_sim_time" default="false"/>
  <arg name="lockstep" default="false"/>
  <arg name="retrieval_lockstep" default="$(var lockstep)"/>
  <arg name="rviz" default="false"/>

  <!-- Fast DDS reads its profile from the first name up to Jazzy, and from the second after it. -->
  <let name="dds_profile" value="$(env FASTRTPS_DEFAULT_PROFILES_FILE '$(find-pkg-share epivot)/launch/fastdds.xml')"/>
  <let name="dds_profile" value="$(env FASTDDS_DEFAULT_PROFILES_FILE '$(var dds_profile)')"/>
</launch>
