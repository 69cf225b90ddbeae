"""Boxes as `vision_msgs`. Only the nodes that deal in objects need that package."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike
from std_msgs.msg import Header
from vision_msgs.msg import Detection2D, Detection3D, ObjectHypothesis, ObjectHypothesisWithPose

from epivot.retrieval import Box
from epivot.retrieval.placement import Placement
from epivot_ros import messages

Hypotheses = Iterable[tuple[str, float]]  # name and score, best first


def detection_2d(header: Header, identity: str, box: Box, hypotheses: Hypotheses) -> Detection2D:
    x0, y0, x1, y1 = map(float, box)
    detection = Detection2D(header=header, id=identity, results=_results(hypotheses))
    detection.bbox.center.position.x, detection.bbox.center.position.y = (x0 + x1) / 2, (y0 + y1) / 2
    detection.bbox.size_x, detection.bbox.size_y = x1 - x0, y1 - y0
    return detection


def detection_3d(
    header: Header, identity: str, centre_m: ArrayLike, size_m: ArrayLike, hypotheses: Hypotheses
) -> Detection3D:
    detection = Detection3D(header=header, id=identity, results=_results(hypotheses))
    detection.bbox.center.position = messages.point(centre_m)
    detection.bbox.size = messages.vector(np.broadcast_to(size_m, 3))
    for result in detection.results:
        result.pose.pose = detection.bbox.center
    return detection


def placed_detection(
    header: Header, identity: str, placement: Placement, hypotheses: Hypotheses
) -> Detection3D:
    """With an oriented box, and the covariance of its pose."""
    detection = detection_3d(header, identity, placement.position_m, placement.extents_m, hypotheses)
    detection.bbox.center = messages.pose(placement.pose)
    for result in detection.results:
        result.pose.pose, result.pose.covariance = detection.bbox.center, placement.pose_covariance.ravel()
    return detection


def read_box(detection: Detection2D) -> Box:
    """A box with a number missing is empty."""
    centre, half_x, half_y = (
        detection.bbox.center.position,
        detection.bbox.size_x / 2,
        detection.bbox.size_y / 2,
    )
    box = (centre.x - half_x, centre.y - half_y, centre.x + half_x, centre.y + half_y)
    return box if np.isfinite(box).all() else (0.0, 0.0, 0.0, 0.0)


def _results(hypotheses: Hypotheses) -> list[ObjectHypothesisWithPose]:
    return [
        ObjectHypothesisWithPose(hypothesis=ObjectHypothesis(class_id=name, score=float(score)))
        for name, score in hypotheses
    ]
