"""PointNav in each building, and the VOT paper's tables: each sensor dropped, and more depth noise.

python benchmarks/navigation.py SCENE... [--simulator habitat] [--episodes 100] [--tables references]

A scene is a file, or a generated building's kind and seed, such as shop1. The ICP baseline needs Open3D.
"""

import argparse
import importlib.util
import re
from collections.abc import Iterator
from contextlib import closing
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from tables import Table, parse
from tqdm import tqdm

from epivot.frame import Action, Frame
from epivot.geometry import Pose, exp, invert, log, planar_pose, yaw_rad
from epivot.odometry import OdometrySettings
from epivot.settings import updated
from epivot.sim import Simulator, SimulatorSettings, open_simulator
from epivot.sim.noise import noisy_motion
from epivot.sim.pointnav.episodes import Episode, sample_episodes
from epivot.sim.pointnav.experiment import Experiment, RobotMaker, default_jobs, with_odometry
from epivot.sim.pointnav.metrics import steps_of, summarise
from epivot.sim.pointnav.robots import DeadReckoningRobot, OracleRobot, Robot, TrackingRobot
from epivot.sim.pointnav.rollout import Rollout

TABLES = ("buildings", "references", "drops", "noise", "icp")
FIGURES = "Success", "SPL", "SoftSPL", "To goal, m", "Step error, cm", "Step error, °"

Faults = tuple[tuple[str, float], ...]
SENSORS: dict[str, Faults] = {
    "RGB-D": (),
    "Depth": (("colour.cut_probability", 1),),
    "Colour": (("depth.cut_probability", 1),),
}


class Icp:
    """Open3D's point-to-point ICP between consecutive depth images, started from the action's mean motion."""

    def __init__(self, base_T_camera: Pose, voxel_m: float = 0.05, reach_m: float = 0.05) -> None:
        import open3d

        self._open3d, self._base_T_camera, self._voxel_m, self._reach_m = (
            open3d,
            base_T_camera,
            voxel_m,
            reach_m,
        )
        rng = np.random.default_rng(0)
        self._mean_motion = {
            action: exp(np.mean([log(noisy_motion(action, rng)) for _ in range(2000)], axis=0))
            for action in Action
        }
        self.reset()

    def reset(self) -> None:
        self.odom_T_camera, self._previous = self._base_T_camera, None

    def track(self, frame: Frame) -> "Icp":
        cloud = self._cloud_in_base(frame)
        if frame.action is not None:
            motion = self._mean_motion[frame.action]
            if self._previous is not None and cloud.has_points() and self._previous.has_points():
                align = self._open3d.pipelines.registration.registration_icp
                motion = align(cloud, self._previous, self._reach_m, motion).transformation
            # Like the paper's networks, it keeps only the motion in the plane.
            level = planar_pose(motion[0, 3], motion[1, 3], yaw_rad(motion))
            self.odom_T_camera = (
                self.odom_T_camera @ invert(self._base_T_camera) @ level @ self._base_T_camera
            )
        self._previous = cloud
        return self

    def _cloud_in_base(self, frame: Frame) -> Any:
        camera, open3d = frame.camera, self._open3d
        lens = open3d.camera.PinholeCameraIntrinsic(camera.width, camera.height, camera.matrix)
        cloud = open3d.geometry.PointCloud.create_from_depth_image(
            open3d.geometry.Image(frame.depth_m), lens, invert(self._base_T_camera), depth_scale=1, stride=2
        )
        return cloud.voxel_down_sample(self._voxel_m)


def with_icp(simulator: Simulator) -> Robot:
    return TrackingRobot(simulator, Icp(simulator.base_T_camera))


def conditions(table: str) -> Iterator[tuple[str, str, Faults]]:
    """Each row's odometry, label and settings."""
    if table == "references":
        yield from (("oracle", "", ()), ("actions", "", ()))
    elif table == "drops":
        yield "epivot", "RGB-D", ()
        for sensor in ("colour", "depth"):
            for chance in (0.25, 0.5, 0.75, 1):
                yield "epivot", f"{sensor} dropped, p = {chance}", ((f"{sensor}.cut_probability", chance),)
    else:
        for sensors in ("RGB-D", "depth") if table == "noise" else ("depth",):
            for scale in (1, 2, 5):
                noise = (("depth.noise", scale),) if scale != 1 else ()
                cut = (("colour.cut_probability", 1),) if sensors == "depth" else ()
                yield "epivot" if table == "noise" else "ICP", f"{sensors}, depth noise ×{scale}", noise + cut


def figures(rollouts: list[Rollout]) -> tuple[str, ...]:
    means, steps = summarise(rollouts), steps_of(rollouts)
    success, spl, soft_spl, distance = means.values()
    return (
        f"{100 * success.value:.1f} ({100 * success.low:.0f} to {100 * success.high:.0f})",
        *(f"{100 * mean.value:.1f}" for mean in (spl, soft_spl)),
        *(f"{value:.2f}" for value in (distance.value, 100 * steps.error_m.mean(), steps.error_deg.mean())),
    )


def main(options: argparse.Namespace) -> None:
    robots: dict[str, RobotMaker] = {
        "oracle": OracleRobot,
        "actions": DeadReckoningRobot,
        "epivot": partial(with_odometry, OdometrySettings(method=options.method)),
        "ICP": with_icp,
    }
    plan: dict[SimulatorSettings, list[Episode]] = {}
    for scene in options.scenes:
        settings = SimulatorSettings(options.simulator, scene)
        if generated := re.fullmatch(r"([a-z]+)(\d+)", scene):
            settings = SimulatorSettings(options.simulator, building=generated[1], home=int(generated[2]))
        with closing(open_simulator(settings)) as simulator:
            plan[settings] = sample_episodes(simulator.floor, options.episodes, options.seed)

    @cache  # the tables share some rows
    def run(settings: SimulatorSettings, odometry: str, faults: Faults) -> list[Rollout]:
        experiment = Experiment(updated(settings, dict(faults)), robots[odometry])
        rollouts = experiment.run(plan[settings], options.jobs)
        return list(tqdm(rollouts, odometry, options.episodes, leave=False, disable=None))

    if "buildings" in options.tables:
        table = Table("buildings", "Success, %", "Oracle", *SENSORS)
        for scene, settings in zip(options.scenes, plan, strict=True):
            runs = run(settings, "oracle", ()), *(run(settings, "epivot", cut) for cut in SENSORS.values())
            table.row(Path(scene).stem, *(figures(rollouts)[0] for rollouts in runs))
    if rows := [row for name in options.tables if name != "buildings" for row in conditions(name)]:
        table = Table("robustness", "Odometry", "Condition", *FIGURES, keys=2)
        for odometry, label, faults in rows:
            rollouts = [rollout for settings in plan for rollout in run(settings, odometry, faults)]
            table.row(odometry, label, *figures(rollouts))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("scenes", nargs="+", metavar="SCENE")
    parser.add_argument("--simulator", choices=("builtin", "habitat"), default="builtin")
    parser.add_argument("--method", choices=("both", "network", "geometry"), default="both")
    parser.add_argument("--episodes", type=int, default=100, help="in each scene")
    parser.add_argument("--tables", choices=TABLES, nargs="+", default=TABLES)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=default_jobs())
    arguments = parse(parser)
    if "icp" in arguments.tables and not importlib.util.find_spec("open3d"):
        parser.error("the ICP baseline needs `pip install open3d`; or leave it out with --tables")
    main(arguments)
