"""The latest views' depth, joined by the odometry, and where in a map that shape fits."""

from collections import deque
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial.transform import Rotation

from epivot.geometry import Pose, invert, make_pose
from epivot.mapping import manhattan
from epivot.mapping.features import Features
from epivot.mapping.scan_matching import ScanMatcher, are_apart
from epivot.mapping.voxels import Points, Voxels
from epivot.odometry.gaussian import UncertainPose

_MOST_VIEWS = 24
_LARGEST_DRIFT_M = 0.3  # a standard deviation, between the oldest view and the camera
_STEADY_WINS, _STEADY_LEAD = 4, 0.6  # a place that wins so often in a row needs only this lead


@dataclass
class _View:
    features: Features
    view_T_camera: UncertainPose

    @cached_property
    def points(self) -> Points:
        return Points.of(self.features.keyframe)

    @cached_property
    def planes(self) -> list[tuple[float, ...]]:
        return self.features.planes()


class Scan:
    def __init__(self) -> None:
        self._views: deque[_View] = deque(maxlen=_MOST_VIEWS)
        self._building_T_camera, self._wins = np.eye(4), 0  # of the place that last fitted best

    def __len__(self) -> int:
        return len(self._views)

    def add(self, view: Features) -> None:
        if view.pyramid.has_depth:
            self._views.append(_View(view, UncertainPose(np.eye(4), np.zeros((6, 6)))))

    def move(self, step: UncertainPose) -> None:
        self._building_T_camera = self._building_T_camera @ step.pose
        for one in self._views:
            one.view_T_camera = one.view_T_camera.then(step)
        while self._views and self._views[0].view_T_camera.covariance[:3, :3].trace() > _LARGEST_DRIFT_M**2:
            self._views.popleft()

    def locate(self, matcher: ScanMatcher) -> tuple[Pose, float] | None:
        """`map_T_camera` of the place that fits best, and its lead over any other. A lead of 1 is enough.

        The camera's tilt and height are taken to be near those of the map's keyframes.
        """
        up, height_m = matcher.usual_mount
        guess = make_pose(Rotation.align_vectors([[0, 0, 1]], [up])[0].as_matrix(), [0, 0, height_m])
        rows = np.reshape([(n, *plane) for n, one in enumerate(self._views) for plane in one.planes], (-1, 5))
        building = manhattan.find_building(self._poses(guess), manhattan.Planes.from_rows(rows))
        level_T_camera = invert(building) @ guess
        if (found := matcher.locate(self._voxels(level_T_camera), level_T_camera)) is None:
            return None
        self._wins = 1 if are_apart(found.building_T_camera, self._building_T_camera) else self._wins + 1
        self._building_T_camera = found.building_T_camera
        # Open shelving looks different from each side, so even the true place fits only in part.
        # But plain walls agree in colour anywhere, so the shape must not fit far worse than by chance.
        steady = self._wins >= _STEADY_WINS and found.coloured_lead > _STEADY_LEAD and found.lead > -1
        lead = found.coloured_lead / _STEADY_LEAD if steady else found.lead
        return matcher.map_T_building @ found.building_T_camera, lead

    def has_look_alike(self, matcher: ScanMatcher, map_T_camera: Pose) -> bool:
        """Whether another place fits about as well as that one, in shape and in colour."""
        pose = invert(matcher.map_T_building) @ map_T_camera
        return matcher.has_look_alike(self._voxels(pose), pose)

    def fits_better_elsewhere(self, matcher: ScanMatcher, map_T_camera: Pose) -> bool:
        pose = invert(matcher.map_T_building) @ map_T_camera
        return matcher.fits_better_elsewhere(self._voxels(pose), pose)

    def contradicts(self, matcher: ScanMatcher, map_T_camera: Pose) -> bool:
        pose = invert(matcher.map_T_building) @ map_T_camera
        return matcher.contradicts(self._voxels(pose), pose)

    def _poses(self, level_T_camera: Pose) -> Pose:
        return np.array([level_T_camera @ invert(one.view_T_camera.pose) for one in self._views])

    def _voxels(self, level_T_camera: Pose) -> Voxels:
        return Voxels(self._poses(level_T_camera), (one.points for one in self._views))
