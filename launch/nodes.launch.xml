<launch>
  <!-- The nodes of robot, sim and replay.launch.xml. The group keeps everything in it from a file that includes it. -->
  <group>
    <include file="$(find-pkg-share epivot)/launch/arguments.launch.xml"/>

    <let name="first_image_topic" value="$(var rgb_topic)"/>
    <let name="first_image_topic" value="$(var left_image_topic)" if="$(var stereo)"/>
    <let name="first_info_topic" value="$(var camera_info_topic)"/>
    <let name="first_info_topic" value="$(var left_camera_info_topic)" if="$(var stereo)"/>
    <let name="streams" value="$(var sensors)"/>
    <let name="streams" value="rgb" if="$(var stereo)"/>
    <let name="fixed_frame" value="$(var odom_frame_id)"/>
    <let name="fixed_frame" value="map" if="$(var with_map)"/>
    <!-- First: where rviz2 is not installed, launch stops here, and would leave earlier nodes running. -->
    <node pkg="rviz2" exec="rviz2" namespace="$(var namespace)" if="$(var rviz)"
          args="-d $(find-pkg-share epivot)/launch/epivot.rviz -f $(var fixed_frame)">
      <remap from="/tf" to="$(var tf_topic)"/>
      <remap from="/tf_static" to="$(var tf_topic)_static"/>
      <remap from="odom" to="$(var odom_topic)"/>
      <param name="use_sim_time" value="$(var use_sim_time)"/>
    </node>

    <node pkg="epivot" exec="vot_node" namespace="$(var namespace)" output="screen"
          respawn="true" respawn_delay="2.0">
      <env name="FASTRTPS_DEFAULT_PROFILES_FILE" value="$(var dds_profile)"/>
      <env name="FASTDDS_DEFAULT_PROFILES_FILE" value="$(var dds_profile)"/>
      <remap from="/tf" to="$(var tf_topic)"/>
      <remap from="/tf_static" to="$(var tf_topic)_static"/>
      <remap from="rgb/image" to="$(var first_image_topic)"/>
      <remap from="rgb/camera_info" to="$(var first_info_topic)"/>
      <remap from="depth/image" to="$(var depth_topic)"/>
      <remap from="depth/camera_info" to="$(var depth_info_topic)"/>
      <remap from="right/image" to="$(var right_image_topic)"/>
      <remap from="right/camera_info" to="$(var right_camera_info_topic)"/>
      <remap from="odom" to="$(var odom_topic)"/>
      <remap from="wheel_odom" to="$(var wheel_odom_topic)"/>
      <remap from="imu" to="$(var imu_topic)"/>
      <remap from="gyro" to="$(var gyro_topic)"/>
      <remap from="accel" to="$(var accel_topic)"/>
      <remap from="camera2/rgb/image" to="$(var camera2_rgb_topic)"/>
      <remap from="camera2/rgb/camera_info" to="$(var camera2_info_topic)"/>
      <remap from="camera2/depth/image" to="$(var camera2_depth_topic)"/>
      <remap from="camera2/depth/camera_info" to="$(var camera2_depth_info_topic)"/>
      <remap from="camera2/right/image" to="$(var camera2_right_topic)"/>
      <remap from="camera2/right/camera_info" to="$(var camera2_right_info_topic)"/>
      <param name="cameras" value="$(var cameras)"/>
      <param name="publish_fast_odom" value="$(var publish_fast_odom)"/>
      <param name="sensors" value="$(var streams)"/>
      <param name="subscribe_stereo" value="$(var subscribe_stereo)"/>
      <param name="image_transport" value="$(var image_transport)"/>
      <param name="depth_transport" value="$(var depth_transport)"/>
      <param name="frame_id" value="$(var frame_id)"/>
      <param name="odom_frame_id" value="$(var odom_frame_id)"/>
      <param name="publish_tf" value="$(var publish_tf)"/>
      <param name="subscribe_wheels" value="$(var subscribe_wheels)"/>
      <param name="subscribe_imu" value="$(var subscribe_imu)"/>
      <param name="odometry.method" value="$(var method)"/>
      <param name="odometry.planar" value="$(var planar)"/>
      <param name="use_sim_time" value="$(var use_sim_time)"/>
      <param name="lockstep" value="$(var lockstep)"/>
      <param from="$(var params_file)"/>
    </node>

    <node pkg="epivot" exec="map_node" namespace="$(var namespace)" output="screen"
          respawn="true" respawn_delay="2.0" if="$(var with_map)">
      <env name="FASTRTPS_DEFAULT_PROFILES_FILE" value="$(var dds_profile)"/>
      <env name="FASTDDS_DEFAULT_PROFILES_FILE" value="$(var dds_profile)"/>
      <remap from="/tf" to="$(var tf_topic)"/>
      <remap from="/tf_static" to="$(var tf_topic)_static"/>
      <remap from="rgb/image" to="$(var first_image_topic)"/>
      <remap from="rgb/camera_info" to="$(var first_info_topic)"/>
      <remap from="depth/image" to="$(var depth_topic)"/>
      <remap from="depth/camera_info" to="$(var depth_info_topic)"/>
      <remap from="right/image" to="$(var right_image_topic)"/>
      <remap from="right/camera_info" to="$(var right_camera_info_topic)"/>
      <remap from="odom" to="$(var odom_topic)"/>
      <param name="sensors" value="$(var streams)"/>
      <param name="subscribe_stereo" value="$(var subscribe_stereo)"/>
      <param name="image_transport" value="$(var image_transport)"/>
      <param name="depth_transport" value="$(var depth_transport)"/>
      <param name="map" value="$(var map)" type="str"/>
      <param name="mapping" value="$(var mapping)"/>
      <param name="use_sim_time" value="$(var use_sim_time)"/>
      <param name="lockstep" value="$(var lockstep)"/>
      <param from="$(var params_file)"/>
    </node>

    <node pkg="epivot" exec="retrieval_node" namespace="$(var namespace)" output="screen"
          respawn="true" respawn_delay="2.0" if="$(var retrieval)">
      <env name="FASTRTPS_DEFAULT_PROFILES_FILE" value="$(var dds_profile)"/>
      <env name="FASTDDS_DEFAULT_PROFILES_FILE" value="$(var dds_profile)"/>
      <remap from="/tf" to="$(var tf_topic)"/>
      <remap from="/tf_static" to="$(var tf_topic)_static"/>
      <remap from="rgb/image" to="$(var first_image_topic)"/>
      <remap from="rgb/camera_info" to="$(var first_info_topic)"/>
      <remap from="depth/image" to="$(var depth_topic)"/>
      <remap from="depth/camera_info" to="$(var depth_info_topic)"/>
      <remap from="right/image" to="$(var right_image_topic)"/>
      <remap from="right/camera_info" to="$(var right_camera_info_topic)"/>
      <remap from="odom" to="$(var odom_topic)"/>
      <remap from="boxes" to="$(var boxes_topic)"/>
      <param name="sensors" value="$(var streams)"/>
      <param name="subscribe_stereo" value="$(var subscribe_stereo)"/>
      <param name="image_transport" value="$(var image_transport)"/>
      <param name="depth_transport" value="$(var depth_transport)"/>
      <param name="gallery" value="$(var gallery)"/>
      <param name="map" value="$(var map)" type="str"/>
      <param name="subscribe_boxes" value="$(var subscribe_boxes)"/>
      <param name="use_sim_time" value="$(var use_sim_time)"/>
      <param name="lockstep" value="$(var retrieval_lockstep)"/>
      <param from="$(var params_file)"/>
    </node>
  </group>
</launch>
