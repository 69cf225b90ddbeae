"""Every frame's pose in the map: the odometry's path, corrected by the keyframes' final poses."""

from bisect import bisect_left, bisect_right
from collections import deque

from epivot import geometry
from epivot.frame import Frame
from epivot.geometry import Pose, invert
from epivot.mapping.map import Map
from epivot.mapping.mapper import Anchoring, Mapper
from epivot.odometry import Estimate
from epivot.odometry.gaussian import UncertainPose, diagonal
from epivot.trajectory import Trajectory

_EARLY_FRAMES = 30
_EARLY_STEP_ERROR = diagonal(0.03, 0.02)


class PathLog:
    def __init__(self) -> None:
        self._odometry: list[tuple[int, Pose]] = []
        self._anchorings: list[Anchoring] = []
        self._early: deque[tuple[Frame, Estimate]] = deque(maxlen=_EARLY_FRAMES)  # before the first anchoring
        self._breaks_ns: list[int] = []  # the odometry does not hold across these times

    def add(self, estimate: Estimate, mapper: Mapper, frame: Frame | None = None) -> None:
        """For each frame, after the mapper has had it. With the images, it aligns the first frames too."""
        self._odometry.append((estimate.stamp_ns, estimate.odom_T_camera))
        if mapper.anchoring and mapper.anchoring.estimate is estimate:
            self._anchorings.append(mapper.anchoring)
            self._align_early_frames(mapper.map)
        elif frame and not self._anchorings:
            self._early.append((frame, estimate))
        if mapper.unbroken_since_ns not in self._breaks_ns[-1:]:
            self._breaks_ns.append(mapper.unbroken_since_ns)

    @property
    def odometry(self) -> Trajectory:
        return Trajectory.from_poses(self._odometry)

    def _align_early_frames(self, map_: Map) -> None:
        """Backwards from the first keyframe. Until depth begins, the odometry only guesses its lengths."""
        while self._early:
            (frame, estimate), later = self._early.pop(), self._anchorings[0]
            step = invert(later.estimate.odom_T_camera) @ estimate.odom_T_camera
            track = later.track.moved(UncertainPose(step, _EARLY_STEP_ERROR))
            view = map_.view(frame, estimate.twist)
            if view.usable and (matches := track.observe(map_, view, 1).matches):
                self._anchorings.insert(0, Anchoring(estimate, track.updated(map_, matches[0])))

    def in_map(self, map_: Map) -> Trajectory:
        """Without the frames whose place was never found."""
        joined, stamps_ns = map_.joined, [one.estimate.stamp_ns for one in self._anchorings]
        corrections = [
            one.track.pose(map_) @ invert(one.estimate.odom_T_camera) if joined[one.track.anchor] else None
            for one in self._anchorings
        ]
        poses = []
        for stamp_ns, odom_T_camera in self._odometry:
            after, run = bisect_left(stamps_ns, stamp_ns), bisect_right(self._breaks_ns, stamp_ns)
            around = [
                number
                for number in (after - 1, after)
                if 0 <= number < len(stamps_ns) and bisect_right(self._breaks_ns, stamps_ns[number]) == run
            ]
            ends = [correction @ odom_T_camera for n in around if (correction := corrections[n]) is not None]
            if len(ends) == 2:
                fraction = (stamp_ns - stamps_ns[after - 1]) / (stamps_ns[after] - stamps_ns[after - 1])
                poses.append((stamp_ns, geometry.interpolate(ends[0], ends[1], fraction)))
            elif ends:
                poses.append((stamp_ns, ends[0]))
        return Trajectory.from_poses(poses)
