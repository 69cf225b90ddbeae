<launch>
  <!-- The nodes on a recording. It ends with the recording. -->
  <group>
    <arg name="recording" description="A folder, a video or a bag"/>
    <arg name="output" default="" description="A TUM file for the camera's trajectory"/>
    <arg name="rate" default="1.0" description="1 is as recorded; 0 is as fast as lock-step allows"/>
    <arg name="lockstep" default="true" description="Wait for vot_node, so that no machine loses a frame"/>
    <!-- In lock-step each step says what it holds, so vot_node can take whatever the recording has. -->
    <arg name="subscribe_wheels" default="$(var lockstep)"/>
    <arg name="subscribe_imu" default="$(var lockstep)"/>
    <arg name="subscribe_stereo" default="$(var lockstep)"/>
    <let name="most_cameras" value="1"/>
    <let name="most_cameras" value="8" if="$(var lockstep)"/>
    <arg name="cameras" default="$(var most_cameras)"/>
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
