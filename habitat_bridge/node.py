"""Commands in; simulated sensors and the ground truth out. It runs habitat-sim or the built-in simulator."""

import logging
import time
from collections import deque
from typing import TypeAlias

from geometry_msgs.msg import Twist, TwistStamped
from rclpy.node import Node
from std_msgs.msg import UInt8
from std_srvs.srv import Trigger

from epivot.errors import InputError
from epivot.frame import Action
from epivot.sim import open_simulator
from epivot_ros import qos
from epivot_ros.aid_output import AidOutput
from epivot_ros.camera_output import CameraOutput
from epivot_ros.diagnostics import Diagnostics, Status, steady_timer
from epivot_ros.lockstep import Leader, Step
from epivot_ros.parameters import Parameters
from epivot_ros.process import log_to_ros, run
from habitat_bridge.settings import BridgeSettings
from habitat_bridge.truth import Moment, Truth

log = logging.getLogger(__name__)

Command: TypeAlias = Action | Twist
_COMMAND_TIMEOUT_S = 0.5  # in real time the robot stops when its driver does
_READ_AT_RESET = ("seed", "start")


class Bridge(Node):
    def __init__(self) -> None:
        super().__init__("habitat_bridge")
        log_to_ros(self)
        self._declared = Parameters(self, BridgeSettings(), _refusal)
        settings = self._declared.read()
        self._simulator = open_simulator(settings)
        self._lockstep, self._period_s = settings.followers > 0, 1 / settings.rate
        self._commands: deque[Command] = deque()
        self._velocity, self._velocity_until_s = Twist(), 0.0
        self._next: deque[tuple[int, Moment]] = deque()  # by camera: simulated, and not yet published
        self._steps = 0

        self._camera = CameraOutput(self, self._simulator.base_T_camera, self._lockstep, settings.frame_id)
        wheels, imu = settings.wheels.enabled, self._simulator.imu
        self._aids = AidOutput(self, settings.frame_id, self._lockstep, wheels=wheels, imu=imu is not None)
        if imu:
            self._camera.fix({self._aids.imu_frame: self._simulator.base_T_camera @ imu.camera_T_imu})
        if settings.second_camera.enabled:
            self._camera.fix({self._camera.frame_id(1): settings.second_camera.base_T_camera})
        self._truth = Truth(self, self._simulator.objects, self._lockstep, settings.frame_id)
        self._leader = Leader(self, settings.followers, self._advance)
        self._velocity_type = TwistStamped if settings.stamped_cmd_vel else Twist
        self._velocities = self.create_subscription(
            self._velocity_type, "cmd_vel", self._on_velocity, qos.streaming(256)
        )
        self.create_subscription(UInt8, "cmd_action", self._on_action, qos.streaming(256))
        self.create_service(Trigger, "reset_sim", self._on_reset)
        Diagnostics(self, self._statuses)
        if not self._lockstep:
            steady_timer(self, self._period_s, self._tick)
        self._reset()

    def destroy_node(self) -> None:
        self._simulator.close()
        super().destroy_node()

    def _on_velocity(self, message: Twist | TwistStamped) -> None:
        message = getattr(message, "twist", message)
        if self._lockstep:
            self._obey(message)
        else:
            self._velocity, self._velocity_until_s = message, time.monotonic() + _COMMAND_TIMEOUT_S

    def _on_action(self, message: UInt8) -> None:
        if message.data in list(Action):
            self._obey(Action(message.data))
        else:
            log.error(
                "There is no action %d: 0 stops, 1 goes forward, 2 turns left and 3 right", message.data
            )

    def _on_reset(self, _: Trigger.Request, response: Trigger.Response) -> Trigger.Response:
        try:
            self._reset()
            response.success = True
        except InputError as error:
            response.message = str(error)
        return response

    def _tick(self) -> None:
        self._obey(self._velocity if time.monotonic() < self._velocity_until_s else Twist())

    def _reset(self) -> None:
        settings = self._declared.read()
        self._simulator.drive(0, 0, self._period_s)  # the first frame needs a stamp of its own
        self._simulator.reset(settings.world_T_start, settings.seed)
        self._commands.clear()
        self._velocity_until_s = 0.0
        self._next.clear()
        self._observe(is_start=True)
        self._advance()

    def _obey(self, command: Command) -> None:
        self._commands.append(command)
        self._advance()

    def _advance(self) -> None:
        """The next command is simulated while the followers work on the last."""
        while True:
            if self._next and not self._leader.missing:
                self._publish(*self._next.popleft())
            elif not self._next and self._commands:
                self._simulate(self._commands.popleft())
            else:
                return

    def _simulate(self, command: Command) -> None:
        try:
            if isinstance(command, Action):
                collided = self._simulator.step(command)
            else:
                collided = self._simulator.drive(command.linear.x, command.angular.z, self._period_s)
        except InputError as error:
            log.error("%s", error)
            self._velocity_until_s = 0.0
            return
        self._observe(collided)

    def _observe(self, collided: bool = False, is_start: bool = False) -> None:
        moment = Moment(self._simulator.observe(), self._simulator.world_T_base, collided, is_start)
        self._next += [(1, moment)] * (moment.observation.second is not None) + [(0, moment)]

    def _publish(self, camera: int, moment: Moment) -> None:
        """The wheels and the IMU go ahead of the earlier image, which is the second camera's."""
        seen = moment.observation
        if camera or seen.second is None:
            if seen.wheels:
                self._aids.publish_wheels(*seen.wheels)
            if seen.imu:
                self._aids.publish_imu(seen.imu)
        frame = seen.second if camera else seen.frame
        step = Step.of(frame) if frame else Step(seen.uncut.stamp_ns, None, None, seen.uncut.action)
        step = step._replace(
            camera=camera,
            imu_ns=int(seen.imu.stamps_ns[-1]) if seen.imu else None,
            wheels_ns=seen.wheels.stamp_ns if seen.wheels else None,
        )
        self._leader.expect(step.stamp_ns)
        if frame is None:
            self._camera.announce(step)
        else:
            self._camera.publish(frame, step)
        if camera == 0:
            self._truth.publish(moment)
            self._steps += 1

    def _statuses(self) -> list[Status]:
        summary = "in lock-step" if self._lockstep else "in real time"
        problems = self._leader.problems()
        topic, kind = self._velocities.topic_name, self._velocity_type.__name__
        if any(not one.topic_type.endswith(kind) for one in self.get_publishers_info_by_topic(topic)):
            problems.append(f"{topic} has a publisher of another type than {kind}: change stamped_cmd_vel")
        return [Status("simulator", summary, {"steps": self._steps}, problems)]


def _refusal(name: str) -> str:
    return "" if name in _READ_AT_RESET else f"restart the bridge to change {name}"


def main() -> int:
    return run(Bridge)
