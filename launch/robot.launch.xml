<launch>
  <!-- The nodes on a camera whose driver is running. -->
  <group>
    <arg name="camera" default="realsense" description="Sets the default topics">
      <choice value="realsense"/>
      <choice value="zed"/>
      <choice value="oak"/>
      <choice value="orbbec"/>
      <choice value="kinect"/>
    </arg>

    <include file="$(find-pkg-share epivot)/launch/cameras/$(var camera).launch.xml"/>
    <include file="$(find-pkg-share epivot)/launch/nodes.launch.xml"/>
  </group>
</launch>
