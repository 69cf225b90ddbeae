"""A lifecycle node that starts itself. Leaving a state destroys whatever entering it created."""

import gc
import logging
from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeVar

from rclpy.impl.implementation_singleton import rclpy_implementation
from rclpy.lifecycle import LifecycleNode, LifecycleState, TransitionCallbackReturn

from epivot.errors import EpivotError, SetupError
from epivot_ros.diagnostics import Diagnostics, Status
from epivot_ros.parameters import Parameters
from epivot_ros.process import log_to_ros
from epivot_ros.settings import NodeSettings

log = logging.getLogger(__name__)

Group = TypeVar("Group", bound=NodeSettings)


class ManagedNode(LifecycleNode, Generic[Group]):
    settings: Group

    def __init__(self, name: str, defaults: Group) -> None:
        super().__init__(name)
        log_to_ros(self)
        self._before: list[set[object]] = []  # the entities that existed before each state was entered
        self._failure = ""
        self._declared = Parameters(self, defaults, self._refusal)
        Diagnostics(self, self._statuses)
        self._refuse_invalid_transitions()
        if self._declared.read().autostart:
            for transition in (self.trigger_configure, self.trigger_activate):
                if transition() != TransitionCallbackReturn.SUCCESS:
                    raise SetupError(f"Cannot start: {self._failure}")

    def configure(self) -> None:
        """Load the models; create publishers and services."""

    def activate(self) -> None:
        """Subscribe."""

    def release(self) -> None:
        """Let go of what `configure` loaded."""

    def statuses(self) -> Iterable[Status]:
        """Asked once a second while the node is active."""
        return ()

    def on_configure(self, state: LifecycleState) -> TransitionCallbackReturn:
        return self._enter(self._read_and_configure)

    def on_activate(self, state: LifecycleState) -> TransitionCallbackReturn:
        return self._enter(self.activate)

    def on_deactivate(self, state: LifecycleState) -> TransitionCallbackReturn:
        return self._leave(to=1)

    def on_cleanup(self, state: LifecycleState) -> TransitionCallbackReturn:
        return self._leave(to=0)

    on_shutdown = on_error = on_cleanup

    def _read_and_configure(self) -> None:
        self.settings = self._declared.read()
        self.configure()
        # A full collection over everything that the libraries have loaded would stall three frames.
        gc.collect()
        gc.freeze()

    def _enter(self, action: Callable[[], None]) -> TransitionCallbackReturn:
        self._before.append(set(self._entities()))
        try:
            action()
        except Exception as error:  # rclpy would swallow it without a word
            if not isinstance(error, EpivotError | OSError):
                log.exception("Unexpected error")
            self._failure = str(error)
            self._leave(to=len(self._before) - 1)
            return TransitionCallbackReturn.FAILURE
        self._failure = ""
        return TransitionCallbackReturn.SUCCESS

    def _leave(self, to: int) -> TransitionCallbackReturn:
        while len(self._before) > to:
            kept = self._before.pop()
            for entity, destroy in self._entities().items():
                if entity not in kept:
                    destroy(entity)
            if not self._before:
                self.release()
                gc.unfreeze()
        return TransitionCallbackReturn.SUCCESS

    def _entities(self) -> dict[object, Callable[[Any], bool]]:
        return {
            **dict.fromkeys(self.timers, self.destroy_timer),
            **dict.fromkeys(self.subscriptions, self.destroy_subscription),
            **dict.fromkeys(self.services, self.destroy_service),
            **dict.fromkeys(self.publishers, self.destroy_publisher),
        }

    def _refusal(self, name: str) -> str:
        return f"{name} is read when configuring: deactivate and clean up first" if self._before else ""

    def _statuses(self) -> Iterable[Status]:
        if len(self._before) == 2:
            return self.statuses()
        state = self._state_machine.current_state[1]
        problem = self._failure or f"the node is {state}, and publishes nothing until it is activated"
        return [Status("lifecycle", state, problems=[problem], failed=bool(self._failure))]

    def _refuse_invalid_transitions(self) -> None:
        """rclpy ends the process when asked, say, to configure an active node."""
        service = self._service_change_state
        change_state = service.callback

        def guarded(request: Any, response: Any) -> Any:
            try:
                return change_state(request, response)
            except rclpy_implementation.RCLError:
                response.success = False
                return response

        service.callback = guarded
