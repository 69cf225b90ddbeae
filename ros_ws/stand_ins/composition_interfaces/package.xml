<?xml version="1.0"?>
<package format="3">
  <name>composition_interfaces</name>
  <version>0.0.0</version>
  <description>A stand-in for the composition_interfaces definitions that epivot's demo and tests use</description>
  <maintainer email="epivot@example.org">epivot</maintainer>
  <license>Apache-2.0</license>
  <buildtool_depend>ament_cmake</buildtool_depend>
  <buildtool_depend>rosidl_default_generators</buildtool_depend>
  <depend>rcl_interfaces</depend>
  <member_of_group>rosidl_interface_packages</member_of_group>
  <export><build_type>ament_cmake</build_type></export>
</package>
