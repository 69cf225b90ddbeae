<launch>
  <!-- Counts the nodes of nodes.launch.xml that are in lock-step. -->
  <let name="followers" value="0"/>
  <let name="followers" value="1" if="$(var lockstep)"/>
  <let name="both" value="false"/>
  <let name="both" value="$(var retrieval_lockstep)" if="$(var retrieval)"/>
  <let name="followers" value="2" if="$(var both)"/>
  <let name="map_lockstep" value="false"/>
  <let name="map_lockstep" value="$(var lockstep)" if="$(var with_map)"/>
  <let name="followers" value="2" if="$(var map_lockstep)"/>
  <let name="all" value="false"/>
  <let name="all" value="$(var both)" if="$(var map_lockstep)"/>
  <let name="followers" value="3" if="$(var all)"/>
</launch>
