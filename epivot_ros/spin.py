"""Runs a node's callbacks on one thread.

rclpy's executor builds three wait sets and a coroutine for each message, which costs half as much as tracking
a frame. So messages and timers are handled here, and only the rest is left to the executor.
"""

import time
from contextlib import ExitStack

from rclpy.executors import SingleThreadedExecutor
from rclpy.impl.implementation_singleton import rclpy_implementation
from rclpy.node import Node
from rclpy.signals import SignalHandlerGuardCondition

from epivot_ros.qos import take

_EVENTS_PERIOD_S = 0.5  # how often the executor looks for QoS events, which it logs


def spin(node: Node) -> None:
    """Until the context is shut down. The node's callbacks must be plain functions."""
    context, executor, events_due_s = node.context, SingleThreadedExecutor(), 0.0
    executor.add_node(node)
    with ExitStack() as stack:
        interrupt = SignalHandlerGuardCondition(context)
        stack.callback(interrupt.destroy)
        while context.ok():
            subscriptions = list(filter(executor.can_execute, node.subscriptions))
            timers, services = list(node.timers), list(node.services)
            counts = len(subscriptions), 1, len(timers), 0, len(services), 0
            waits = rclpy_implementation.WaitSet(*counts, context.handle)
            waits.add_guard_condition(interrupt.handle)
            for subscription in subscriptions:
                waits.add_subscription(subscription.handle)
            for timer in timers:
                waits.add_timer(timer.handle)
            for service in services:
                waits.add_service(service.handle)
            waits.wait(round(_EVENTS_PERIOD_S * 1e9))

            # A callback may cancel a timer, or destroy a timer or a subscription, that was ready.
            for index, timer in enumerate(timers):
                if waits.is_ready("timer", index) and timer in node.timers and timer.is_ready():
                    timer.handle.call_timer()
                    timer.callback()
            for index, subscription in enumerate(subscriptions):
                is_ready = waits.is_ready("subscription", index) and subscription in node.subscriptions
                if is_ready and (message := take(subscription)) is not None:
                    subscription.callback(message)
            if waits.get_ready_entities("service") or time.monotonic() > events_due_s:
                events_due_s = time.monotonic() + _EVENTS_PERIOD_S
                executor.spin_once(timeout_sec=0)
