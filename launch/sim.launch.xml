<launch>
  <!-- Both nodes on a simulated robot. Drive it with cmd_vel or cmd_action. -->
  <arg name="simulator" default="builtin" description="builtin or habitat"/>
  <arg name="scene" default="" description="A building's mesh file; empty for a generated home"/>
  <arg name="home" default="0" description="The seed of the generated home"/>
  <arg name="seed" default="0" description="The seed of the start, the noise and the cuts"/>
  <arg name="camera" default="paper" description="paper or challenge"/>
  <arg name="cut_colour" default="" description="Seconds without colour, such as 10-20,35-40"/>
  <arg name="cut_depth" default="" description="Seconds without depth"/>
  <arg name="navigate" default="false" description="Run PointNav episodes, print their scores and end"/>
  <arg name="episodes" default="10"/>
  <arg name="lockstep" default="$(var navigate)" description="Each command is one step, however slow the machine"/>
  <arg name="use_sim_time" default="true"/>
  <arg name="boxes_topic" default="true_boxes"/>

  <include file="$(find-pkg-share epivot)/launch/nodes.launch.xml"/>
  <include file="$(find-pkg-share epivot)/launch/followers.launch.xml"/>

  <node pkg="epivot" exec="habitat_bridge" namespace="$(var namespace)" output="screen" on_exit="shutdown">
    <param name="simulator" value="$(var simulator)"/>
    <param name="scene" value="$(var scene)" type="str"/>
    <param name="home" value="$(var home)"/>
    <param name="seed" value="$(var seed)"/>
    <param name="camera" value="$(var camera)"/>
    <param name="colour.cut_during_s" value="$(var cut_colour)" type="str"/>
    <param name="depth.cut_during_s" value="$(var cut_depth)" type="str"/>
    <param name="followers" value="$(var followers)"/>
    <param from="$(var params_file)"/>
  </node>

  <node pkg="epivot" exec="epivot_navigator" namespace="$(var namespace)" output="screen" on_exit="shutdown"
        if="$(var navigate)">
    <remap from="odom" to="$(var odom_topic)"/>
    <param name="episodes" value="$(var episodes)"/>
    <param from="$(var params_file)"/>
  </node>
</launch>
