<launch>
  <!-- The nodes on a simulated robot. Drive it with cmd_vel or cmd_action. -->
  <group>
    <arg name="simulator" default="builtin">
      <choice value="builtin"/>
      <choice value="habitat"/>
    </arg>
    <arg name="scene" default="" description="A building's mesh file; empty for a generated one"/>
    <arg name="building" default="home" description="What to generate: home, shop, warehouse, corridors, office or hall"/>
    <arg name="home" default="0" description="The seed of the generated building"/>
    <arg name="seed" default="0" description="The seed of the start, the noise and the cuts"/>
    <arg name="camera" default="paper">
      <choice value="paper"/>
      <choice value="challenge"/>
    </arg>
    <arg name="cut_colour" default="" description="Seconds without colour, such as 10-20,35-40"/>
    <arg name="cut_depth" default="" description="Seconds without depth"/>
    <arg name="second_camera" default="false" description="Give the robot a camera that looks behind"/>
    <let name="camera_count" value="1"/>
    <let name="camera_count" value="2" if="$(var second_camera)"/>
    <arg name="cameras" default="$(var camera_count)"/>
    <arg name="stamped_cmd_vel" default="false" description="cmd_vel is a TwistStamped, as from Kilted's Nav2"/>
    <arg name="navigate" default="false" description="Run PointNav episodes, print their scores and end"/>
    <arg name="episodes" default="10"/>
    <arg name="lockstep" default="$(var navigate)" description="Each command is one step, however slow the machine"/>
    <arg name="use_sim_time" default="true"/>
    <arg name="boxes_topic" default="true_boxes"/>
    <arg name="namespace" default=""/>
    <arg name="frame_id" default="$(var namespace)/base_link"/>
    <let name="source" value="simulator"/>
    <let name="source" value="episodes" if="$(var navigate)"/>

    <include file="$(find-pkg-share epivot)/launch/arguments.launch.xml"/>
    <include file="$(find-pkg-share epivot)/launch/followers.launch.xml"/>
    <include file="$(find-pkg-share epivot)/launch/nodes.launch.xml"/>
    <include file="$(find-pkg-share epivot)/launch/source.launch.py"/>
  </group>
</launch>
