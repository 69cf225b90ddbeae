<launch>
  <!-- The nodes on a recording. It ends with the recording. -->
  <group>
    <arg name="recording" description="A folder, a video or a bag"/>
    <arg name="output" default="" description="A TUM file for the camera's trajectory"/>
    <arg name="rate" default="1.0" description="1 is as recorded; 0 is as fast as lock-step allows"/>
    <arg name="lockstep" default="true" description="Wait for vot_node, so that no machine loses a frame"/>
    <arg name="retrieval_lockstep" default="false"/>
    <arg name="use_sim_time" default="true"/>
    <arg name="namespace" default=""/>
    <arg name="frame_id" default="$(var namespace)/base_link"/>
    <let name="source" value="recording"/>

    <include file="$(find-pkg-share epivot)/launch/arguments.launch.xml"/>
    <include file="$(find-pkg-share epivot)/launch/followers.launch.xml"/>
    <include file="$(find-pkg-share epivot)/launch/nodes.launch.xml"/>
    <include file="$(find-pkg-share epivot)/launch/source.launch.py"/>
  </group>
</launch>
