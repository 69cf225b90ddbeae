"""The other end of a simulation in lock-step: sends commands, and collects what each one led to."""

from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import Twist
from nav_msgs.msg import Odometry
from rcl_interfaces.srv import GetParameters, SetParametersAtomically
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.parameter import Parameter, parameter_value_to_python
from std_msgs.msg import Int64MultiArray, UInt8
from std_srvs.srv import Empty, Trigger

from epivot.errors import InputError
from epivot.frame import Action
from epivot.geometry import Pose
from epivot.recordings.decoding import stamp_ns
from epivot.settings import describe, updated
from epivot_ros import messages, qos
from epivot_ros.lockstep import Step
from habitat_bridge.settings import BridgeSettings, start_text
from habitat_bridge.truth import COLLIDED


@dataclass(frozen=True, eq=False)
class Reading:
    stamp_ns: int
    world_T_base: Pose
    collided: bool
    odom_T_base: Pose | None  # None when all images were cut, unless the odometry coasts
    info: dict[str, str]  # the odometry's state, sensors and milliseconds


class Remote:
    """`check` is called while it waits, and may raise if a node has died.

    `coasts` says that vot_node uses the wheels and the IMU, and so has a pose for a step without images.
    """

    def __init__(self, node: Node, check: Callable[[], None] = lambda: None, coasts: bool = False) -> None:
        self._node, self._check, self._coasts = node, check, coasts
        self._executor = SingleThreadedExecutor(context=node.context)
        self._executor.add_node(node)
        self._velocities = node.create_publisher(Twist, "cmd_vel", qos.streaming(256))
        self._actions = node.create_publisher(UInt8, "cmd_action", qos.streaming(256))
        self._clients = {
            name: node.create_client(kind, name)
            for name, kind in (
                ("habitat_bridge/set_parameters_atomically", SetParametersAtomically),
                ("habitat_bridge/get_parameters", GetParameters),
                ("reset_sim", Trigger),
                ("reset_odom", Empty),
            )
        }
        self._steps: deque[Step] = deque()
        self._messages: defaultdict[int, dict[str, Any]] = defaultdict(dict)
        profile = qos.output(lockstep=True)
        node.create_subscription(Int64MultiArray, "step", self._on_step, profile)
        for topic in ("ground_truth", "odom"):
            node.create_subscription(Odometry, topic, partial(self._keep, topic), profile)
            node.create_subscription(
                DiagnosticArray, f"{topic}_info", partial(self._keep, "info " + topic), profile
            )

    def bridge_settings(self) -> BridgeSettings:
        names = [setting.name for setting in describe(BridgeSettings())]
        values = self._call("habitat_bridge/get_parameters", GetParameters.Request(names=names)).values
        return updated(
            BridgeSettings(), dict(zip(names, map(parameter_value_to_python, values), strict=True))
        )

    def drive(self, speed_m_s: float, turn_rad_s: float) -> None:
        self.wait_until(self._velocities.get_subscription_count)
        self._velocities.publish(messages.twist([speed_m_s, 0, 0, 0, 0, turn_rad_s]))

    def act(self, action: Action) -> None:
        self.wait_until(self._actions.get_subscription_count)
        self._actions.publish(UInt8(data=int(action)))

    def reset(self, world_T_base: Pose, seed: int) -> None:
        """Call it when every reading has been received."""
        values = [Parameter("start", value=start_text(world_T_base)), Parameter("seed", value=int(seed))]
        request = SetParametersAtomically.Request(parameters=[value.to_parameter_msg() for value in values])
        if not (result := self._call("habitat_bridge/set_parameters_atomically", request).result).successful:
            raise InputError(result.reason)
        self._call("reset_odom", Empty.Request())
        if not (response := self._call("reset_sim", Trigger.Request())).success:
            raise InputError(response.message)

    def receive(self) -> Reading:
        """One reading for the bridge's start, and then one for each command or reset, in their order."""
        self.wait_until(lambda: self._steps)
        step = self._steps.popleft()
        has_pose = not step.is_blind or (self._coasts and bool(step.imu_ns or step.wheels_ns))
        topics = ("ground_truth", "odom") if has_pose else ("ground_truth",)
        names = {prefix + topic for topic in topics for prefix in ("", "info ")}
        self.wait_until(lambda: names <= self._messages[step.stamp_ns].keys())
        found = self._messages[step.stamp_ns]
        for at_ns in [at_ns for at_ns in self._messages if at_ns <= step.stamp_ns]:
            del self._messages[at_ns]
        world_T_base = messages.read_pose(found["ground_truth"].pose.pose)
        assert world_T_base is not None
        collided = found["info ground_truth"].status[0].message == COLLIDED
        if not has_pose:
            return Reading(step.stamp_ns, world_T_base, collided, None, {})
        status = found["info odom"].status[0]
        info = {"state": status.message, **{pair.key: pair.value for pair in status.values}}
        return Reading(
            step.stamp_ns, world_T_base, collided, messages.read_pose(found["odom"].pose.pose), info
        )

    def wait_until(self, condition: Callable[[], object]) -> None:
        while not condition():
            self._check()
            self._executor.spin_once(timeout_sec=0.1)

    def _on_step(self, message: Int64MultiArray) -> None:
        if (step := Step.read(message)).camera == 0:
            self._steps.append(step)

    def _keep(self, name: str, message: Any) -> None:
        self._messages[stamp_ns(message)][name] = message

    def _call(self, name: str, request: Any) -> Any:
        self.wait_until(self._clients[name].service_is_ready)
        future = self._clients[name].call_async(request)
        self.wait_until(future.done)
        return future.result()
