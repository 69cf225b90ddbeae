"""The player or the simulator, whose end is the end of the launch. Humble's XML has no `on_exit`."""

from launch.actions import OpaqueFunction, Shutdown
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from launch import LaunchDescription

# Each program's parameters, and the arguments that give them.
_PROGRAMS = {
    "epivot_player": {name: name for name in ("recording", "output", "rate", "followers", "frame_id")},
    "habitat_bridge": {
        **{name: name for name in ("simulator", "scene", "home", "seed", "camera", "followers", "frame_id")},
        "building": "building",
        "stamped_cmd_vel": "stamped_cmd_vel",
        "colour.cut_during_s": "cut_colour",
        "depth.cut_during_s": "cut_depth",
        "imu.enabled": "subscribe_imu",
        "wheels.enabled": "subscribe_wheels",
        "stereo.enabled": "subscribe_stereo",
        "second_camera.enabled": "second_camera",
    },
    "epivot_navigator": {"episodes": "episodes"},
}
_SOURCES = {
    "recording": ["epivot_player"],
    "simulator": ["habitat_bridge"],
    "episodes": ["habitat_bridge", "epivot_navigator"],
}
_TEXTS = ("recording", "output", "scene", "cut_colour", "cut_depth")  # even when empty, or like a number
_TOPICS = {"odom": "odom_topic", "wheel_odom": "wheel_odom_topic", "imu": "imu_topic", "/tf": "tf_topic"}


def generate_launch_description():
    return LaunchDescription([OpaqueFunction(function=_nodes)])


def _nodes(context):
    def given(argument):
        return LaunchConfiguration(argument).perform(context)

    def typed(argument):
        value = LaunchConfiguration(argument)
        return ParameterValue(value, value_type=str) if argument in _TEXTS else value

    remappings = [(topic, given(argument)) for topic, argument in _TOPICS.items()]
    return [
        Node(
            package="epivot",
            executable=program,
            namespace=given("namespace"),
            output="screen",
            additional_env={
                f"{dds}_DEFAULT_PROFILES_FILE": given("dds_profile") for dds in ("FASTRTPS", "FASTDDS")
            },
            remappings=[*remappings, ("/tf_static", given("tf_topic") + "_static")],
            parameters=[
                {name: typed(source) for name, source in _PROGRAMS[program].items()},
                given("params_file"),
            ],
            on_exit=Shutdown(),
        )
        for program in _SOURCES[given("source")]
    ]
