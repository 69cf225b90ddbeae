<launch>
  <!-- Both nodes on a camera whose driver is running. -->
  <arg name="camera" default="realsense" description="realsense, zed, oak, orbbec or kinect: the default topics"/>

  <include file="$(find-pkg-share epivot)/launch/cameras/$(var camera).launch.xml"/>
  <include file="$(find-pkg-share epivot)/launch/nodes.launch.xml"/>
</launch>
