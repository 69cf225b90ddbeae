<launch>
  <!-- Both nodes, for robot, sim and replay.launch.xml. Each of those takes these arguments too. -->
  <arg name="namespace" default=""/>
  <arg name="rgb_topic" default="rgb/image"/>
  <arg name="camera_info_topic" default="rgb/camera_info"/>
  <arg name="depth_topic" default="depth/image"/>
  <arg name="depth_info_topic" default="depth/camera_info"/>
  <arg name="odom_topic" default="odom" description="Where vot_node publishes"/>
  <arg name="boxes_topic" default="boxes" description="A detector's boxes, with subscribe_boxes"/>
  <arg name="sensors" default="rgbd" description="rgbd, rgb or depth"/>
  <arg name="image_transport" default="raw" description="raw or compressed"/>
  <arg name="depth_transport" default="raw" description="raw or compressedDepth"/>
  <arg name="frame_id" default="base_link" description="The robot's base"/>
  <arg name="publish_tf" default="true" description="Publish odom to base on /tf"/>
  <arg name="method" default="both" description="both, network or geometry"/>
  <arg name="retrieval" default="true" description="Start retrieval_node"/>
  <arg name="gallery" default="~/.ros/epivot/gallery.db" description="The file of enrolled objects"/>
  <arg name="subscribe_boxes" default="false"/>
  <arg name="params_file" default="$(find-pkg-share epivot)/launch/parameters.yaml"
       description="Any parameter of any node; it wins over the arguments"/>
  <arg name="use_sim_time" default="false"/>
  <arg name="lockstep" default="false"/>
  <arg name="retrieval_lockstep" default="$(var lockstep)"/>
  <arg name="rviz" default="false"/>

  <set_env name="FASTRTPS_DEFAULT_PROFILES_FILE"
           value="$(env FASTRTPS_DEFAULT_PROFILES_FILE '$(find-pkg-share epivot)/launch/fastdds.xml')"/>

  <node pkg="epivot" exec="vot_node" namespace="$(var namespace)" output="screen">
    <remap from="rgb/image" to="$(var rgb_topic)"/>
    <remap from="rgb/camera_info" to="$(var camera_info_topic)"/>
    <remap from="depth/image" to="$(var depth_topic)"/>
    <remap from="depth/camera_info" to="$(var depth_info_topic)"/>
    <remap from="odom" to="$(var odom_topic)"/>
    <param name="sensors" value="$(var sensors)"/>
    <param name="image_transport" value="$(var image_transport)"/>
    <param name="depth_transport" value="$(var depth_transport)"/>
    <param name="frame_id" value="$(var frame_id)"/>
    <param name="publish_tf" value="$(var publish_tf)"/>
    <param name="odometry.method" value="$(var method)"/>
    <param name="use_sim_time" value="$(var use_sim_time)"/>
    <param name="lockstep" value="$(var lockstep)"/>
    <param from="$(var params_file)"/>
  </node>

  <node pkg="epivot" exec="retrieval_node" namespace="$(var namespace)" output="screen" if="$(var retrieval)">
    <remap from="rgb/image" to="$(var rgb_topic)"/>
    <remap from="rgb/camera_info" to="$(var camera_info_topic)"/>
    <remap from="depth/image" to="$(var depth_topic)"/>
    <remap from="depth/camera_info" to="$(var depth_info_topic)"/>
    <remap from="odom" to="$(var odom_topic)"/>
    <remap from="boxes" to="$(var boxes_topic)"/>
    <param name="sensors" value="$(var sensors)"/>
    <param name="image_transport" value="$(var image_transport)"/>
    <param name="depth_transport" value="$(var depth_transport)"/>
    <param name="gallery" value="$(var gallery)"/>
    <param name="subscribe_boxes" value="$(var subscribe_boxes)"/>
    <param name="use_sim_time" value="$(var use_sim_time)"/>
    <param name="lockstep" value="$(var retrieval_lockstep)"/>
    <param from="$(var params_file)"/>
  </node>

  <node pkg="rviz2" exec="rviz2" namespace="$(var namespace)" if="$(var rviz)"
        args="-d $(find-pkg-share epivot)/launch/epivot.rviz">
    <remap from="odom" to="$(var odom_topic)"/>
    <param name="use_sim_time" value="$(var use_sim_time)"/>
  </node>
</launch>
