"""Delivery: the kinds of quality of service in use, and taking messages ahead of the executor."""

from collections.abc import Iterator
from typing import Any

from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.subscription import Subscription


def latched(depth: int = 1) -> QoSProfile:
    """Reliable, and kept for subscribers that come later. Every kind of subscriber can read it."""
    return QoSProfile(depth=depth, durability=DurabilityPolicy.TRANSIENT_LOCAL)


def streaming(depth: int, *, reliable: bool = True) -> QoSProfile:
    reliability = ReliabilityPolicy.RELIABLE if reliable else ReliabilityPolicy.BEST_EFFORT
    return QoSProfile(depth=depth, reliability=reliability)


def output(lockstep: bool) -> QoSProfile:
    """In lock-step no result may be missed, not even by a subscriber that is still being discovered."""
    return latched(256) if lockstep else streaming(10)


def aid(lockstep: bool, *, reliable: bool) -> QoSProfile:
    """For wheels and IMUs: seconds of messages, since they come all the while that a node is busy."""
    return latched(2000) if lockstep else streaming(1000, reliable=reliable)


class _Never(ReentrantCallbackGroup):
    def can_execute(self, entity: object) -> bool:
        return False


def polled(node: Node, kind: type, topic: str, profile: QoSProfile, raw: bool = False) -> Subscription:
    """A subscription that is read with `queued`. Waking the executor costs more than a small message does."""
    return node.create_subscription(kind, topic, lambda _: None, profile, callback_group=_Never(), raw=raw)


def queued(subscription: Subscription) -> Iterator[Any]:
    """The messages that wait. The executor gives one a topic at a time, which hides a backlog."""
    for _ in range(subscription.qos_profile.depth):
        if (message := take(subscription)) is None:
            return
        yield message


def take(subscription: Subscription) -> Any:
    """The next message, or None."""
    taken = subscription.handle.take_message(subscription.msg_type, subscription.raw)
    return None if taken is None else taken[0]
