<launch>
  <!-- Both nodes on a TUM folder or a bag. It ends with the recording. -->
  <arg name="recording"/>
  <arg name="output" default="" description="A TUM file for the camera's trajectory"/>
  <arg name="rate" default="1.0" description="1 is as recorded; 0 is as fast as lock-step allows"/>
  <arg name="lockstep" default="true" description="Wait for vot_node, so that no machine loses a frame"/>
  <arg name="retrieval_lockstep" default="false"/>
  <arg name="use_sim_time" default="true"/>

  <include file="$(find-pkg-share epivot)/launch/nodes.launch.xml"/>
  <include file="$(find-pkg-share epivot)/launch/followers.launch.xml"/>

  <node pkg="epivot" exec="epivot_player" namespace="$(var namespace)" output="screen" on_exit="shutdown">
    <remap from="odom" to="$(var odom_topic)"/>
    <param name="recording" value="$(var recording)" type="str"/>
    <param name="output" value="$(var output)" type="str"/>
    <param name="rate" value="$(var rate)"/>
    <param name="followers" value="$(var followers)"/>
    <param from="$(var params_file)"/>
  </node>
</launch>
