"""What the ROS graph says about a topic on which nothing arrives."""

from typing import Any

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, ReliabilityPolicy
from rclpy.subscription import Subscription


def why_silent(node: Node, subscription: Subscription, cure_for_loss: str = "") -> str:
    topic, asked = subscription.topic_name, subscription.qos_profile
    message: Any = subscription.msg_type
    kind = f"{message.__module__.partition('.')[0]}/msg/{message.__name__}"
    publishers = node.get_publishers_info_by_topic(topic)
    if not publishers:
        others = ", ".join(published_topics(node, kind))
        return f"nothing publishes {topic}" + (f"; topics of its type: {others}" if others else "")
    offers = [publisher.qos_profile for publisher in publishers if publisher.topic_type == kind]
    if not offers:
        return f"{topic} carries {publishers[0].topic_type}, not {kind}: check the transport"
    latched, reliable = DurabilityPolicy.TRANSIENT_LOCAL, ReliabilityPolicy.RELIABLE
    if asked.durability == latched and all(offer.durability != latched for offer in offers):
        return f"incompatible QoS: the publisher of {topic} is not in lock-step; set lockstep:=false"
    if asked.reliability == reliable and all(offer.reliability != reliable for offer in offers):
        return f"incompatible QoS: the publisher of {topic} is best effort; set qos:=0"
    if cure_for_loss:
        return (
            f"{topic} has a publisher, but only its camera info arrives. If the stream is on, {cure_for_loss}"
        )
    return f"{topic} has a publisher ({publishers[0].node_name}), but it sends nothing"


def published_topics(node: Node, kind: str) -> list[str]:
    """Those of other nodes."""
    return sorted(
        topic
        for topic, kinds in node.get_topic_names_and_types()
        if kind in kinds
        and any(found.node_name != node.get_name() for found in node.get_publishers_info_by_topic(topic))
    )
