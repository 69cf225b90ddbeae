"""Paths from above and from the side, and the frame that they are drawn in."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from epivot.geometry import Array, Pose, invert
from epivot.report.charts import Floor, Highlights, plan_chart
from epivot.report.page import Chart
from epivot.trajectory import Comparison, Trajectory

Mount: TypeAlias = Callable[[int], Pose | None]  # `base_T_camera` at a stamp
_ROBOT_AXES = "The robot's base: x is ahead at the start, and y to the left."
_FLAT = 0.02  # a path that is thinner than this share of its length gets no second view


class Drawn(NamedTuple):
    positions: dict[str, Array]  # (N, 3), the reference first
    level: bool  # whether they are the robot's base, with z up
    note: str


def lone_path(path: Trajectory, mount: Mount) -> Drawn:
    if on_floor := _base_positions({"estimate": path}, mount):
        return Drawn(on_floor, True, _ROBOT_AXES)
    return Drawn({"estimate": path.positions}, False, "In the frame of the first pose.")


def compared_paths(reference: tuple[str, Trajectory], runs: Mapping[str, Comparison], mount: Mount) -> Drawn:
    name, truth = reference
    started = {name: truth, **{run: one.from_same_start for run, one in runs.items()}}
    if on_floor := _base_positions(started, mount):
        return Drawn(on_floor, True, f"{_ROBOT_AXES} Only the first pose is aligned to {name}.")
    fitted = {name: truth.positions, **{run: one.whole_estimate.positions for run, one in runs.items()}}
    return Drawn(fitted, False, f"Aligned to {name} by least squares.")


def _base_positions(paths: Mapping[str, Trajectory], mount: Mount) -> dict[str, Array] | None:
    """The cameras' paths as the base's, from where the first path starts. None if the mount is unknown."""
    poses = {}
    for name, path in paths.items():
        mounts = list(map(mount, path.stamps_ns.tolist()))
        if any(one is None for one in mounts):
            return None
        poses[name] = path.poses @ np.linalg.inv(np.array(mounts, float))
    start_T_world = invert(next(iter(poses.values()))[0])
    return {name: (start_T_world @ each)[:, :3, 3] for name, each in poses.items()}


def path_charts(
    drawn: Drawn,
    highlights: Highlights | None = None,
    floor: Floor | None = None,
    marks: Mapping[str, Sequence[float]] | None = None,
) -> list[Chart]:
    """The view from above comes first, or the widest if it is not known which way is up."""
    paths, level, _ = drawn
    if floor is not None or marks:
        return [plan_chart(paths, floor, marks, highlights=highlights)]
    extent = np.ptp(np.concatenate(list(paths.values())), axis=0)
    longest, middle, shortest = [*np.argsort(-extent[:2]), 2] if level else np.argsort(-extent).tolist()
    views = [sorted([longest, middle])]
    if extent[shortest] > _FLAT * extent[longest]:
        views.append([longest, shortest])
    return [
        plan_chart(
            {name: path[:, axes] for name, path in paths.items()},
            title=title * level,
            axis_names=["xyz"[axis] for axis in axes],
            highlights=highlights,
        )
        for axes, title in zip(views, ("From above", "From the side"), strict=False)
    ]
