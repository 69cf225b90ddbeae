"""`epivot navigate`: how well a simulated robot reaches its goals with a given odometry."""

import argparse
import json
import logging
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from epivot.cli.report_option import add_report_option, prepare_report
from epivot.errors import InputError

if TYPE_CHECKING:
    from epivot.report import Table
    from epivot.sim import SimulatorSettings
    from epivot.sim.pointnav.episodes import Episode
    from epivot.sim.pointnav.rollout import Rollout
    from epivot.sim.pointnav.settings import NavigationSettings

log = logging.getLogger(__name__)

DEFAULT_EPISODES = 100
MAX_EPISODES = 100_000


def register(commands: argparse._SubParsersAction) -> None:
    summary = "measure an odometry by PointNav episodes in a simulator"
    parser = commands.add_parser("navigate", help=summary, description=f"M{summary[1:]}.")
    add = parser.add_argument
    add("--scene", metavar="FILE", help="a building's mesh, or a folder of them; default: a generated home")
    add("--up", choices=("auto", "y", "z"), help="the axis that points up in the scene; default: auto")
    kinds = "home (the default), shop, warehouse, corridors, office or hall"
    add("--building", metavar="KIND", help=f"what to generate: {kinds}")
    add("--home", type=int, metavar="N", help="the seed of the generated building")
    add("--simulator", choices=("builtin", "habitat"), help="default: builtin")
    add("--camera", choices=("paper", "challenge"), help="default: paper")
    add("--odometry", choices=("epivot", "oracle", "actions"), default="epivot", help="default: epivot")
    add("--method", choices=("both", "network", "geometry"), help="epivot's method; default: both")
    add("--sensors", choices=("rgbd", "rgb", "depth"), default="rgbd", help="the images the odometry gets")
    add("--episodes", type=int, metavar="N", help=f"default: {DEFAULT_EPISODES}, or all of an episode file")
    add("--episode-file", type=Path, metavar="FILE.json.gz", help="habitat-lab's PointNav episodes")
    add("--seed", type=int, metavar="N", help="of the episodes and the noise; default: 0")
    add("--policy", default="", metavar="MODULE:CLASS", help="your own policy; FILE.py:CLASS works too")
    add("--jobs", type=int, metavar="N", help="processes; default: one a core")
    add("--config", type=Path, metavar="FILE.yaml", help="further settings, under `sim` and `odometry`")
    add_report_option(parser, "with maps and errors")
    add("--json", action="store_true", help="print the result as one JSON object")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    _check(options)

    from tqdm import tqdm

    from epivot.sim.pointnav import experiment, report, robots
    from epivot.sim.pointnav.policy import load_policy

    chosen = _settings(options)
    load_policy(options.policy)  # to fail before the work
    makers: dict[str, experiment.RobotMaker] = {
        "epivot": partial(experiment.with_odometry, chosen.odometry),
        "oracle": robots.OracleRobot,
        "actions": robots.DeadReckoningRobot,
    }
    plan, jobs = _plan(options, chosen.sim), options.jobs or experiment.default_jobs()
    runs: dict[SimulatorSettings, list[Rollout]] = {simulator: [] for simulator in plan}
    with tqdm(total=sum(map(len, plan.values())), unit="episode", leave=False, delay=1) as progress:
        for simulator, episodes in plan.items():
            trial = experiment.Experiment(simulator, makers[options.odometry], options.policy)
            for rollout in trial.run(episodes, jobs):
                runs[simulator].append(rollout)
                progress.update()
    facts = {
        "scene": chosen.sim.scene or f"generated {chosen.sim.building} {chosen.sim.home}",
        "simulator": chosen.sim.simulator,
        "camera": chosen.sim.camera,
        "odometry": options.odometry,
        "sensors": options.sensors,
        "policy": options.policy or "follower",
        "seed": chosen.sim.seed,
    }
    _print([rollout for run in runs.values() for rollout in run], facts, options.json)
    if options.report:
        report.write_navigation_report(options.report, runs, facts)
        log.info("Report: %s", options.report)


def _check(options: argparse.Namespace) -> None:
    if options.episodes is not None and not 1 <= options.episodes <= MAX_EPISODES:
        raise InputError(f"--episodes must be from 1 to {MAX_EPISODES}, not {options.episodes}")
    if options.jobs is not None and options.jobs < 1:
        raise InputError(f"--jobs must be 1 or more, not {options.jobs}")
    prepare_report(options)


def _settings(options: argparse.Namespace) -> "NavigationSettings":
    from epivot import settings
    from epivot.sim.pointnav.settings import NavigationSettings

    names = ("scene", "up", "building", "home", "simulator", "camera", "seed")
    given = {f"sim.{name}": getattr(options, name) for name in names} | {"odometry.method": options.method}
    if options.sensors != "rgbd":
        given[f"sim.{'depth' if options.sensors == 'rgb' else 'colour'}.cut_probability"] = 1.0
    return settings.layered(NavigationSettings(), options.config, given, "options")


def _plan(options: argparse.Namespace, base: "SimulatorSettings") -> "dict[SimulatorSettings, list[Episode]]":
    """The episodes of each scene."""
    from epivot.settings import updated
    from epivot.sim import open_simulator
    from epivot.sim.pointnav.episodes import find_scene, read_episodes, sample_episodes

    if not options.episode_file:
        with closing(open_simulator(base)) as simulator:
            return {base: sample_episodes(simulator.floor, options.episodes or DEFAULT_EPISODES, base.seed)}
    plan: dict[SimulatorSettings, list[Episode]] = {}
    scenes, place = read_episodes(options.episode_file, base.seed), Path(base.scene)
    left = options.episodes or MAX_EPISODES
    for scene_id, episodes in scenes.items():
        if path := find_scene(scene_id, place):
            plan.setdefault(updated(base, {"scene": str(path)}), []).extend(episodes[:left])
            if (left := left - len(episodes)) <= 0:
                break
        elif place.is_dir():
            raise InputError(
                f"the scene {scene_id} is not under {place.resolve()}: give its folder as --scene"
            )
    if not plan:
        raise InputError(
            f"{options.episode_file} has no episode in {place}; its first is in {next(iter(scenes))}"
        )
    return plan


def _print(rollouts: "list[Rollout]", facts: dict[str, object], as_json: bool) -> None:
    from epivot.sim.pointnav.metrics import errors_by_action, steps_of, summarise
    from epivot.sim.pointnav.report import error_table, score_table

    steps = steps_of(rollouts)
    if not as_json:
        print(_as_text(score_table(rollouts)), _as_text(error_table(steps)), sep="\n\n")
        return
    means = summarise(rollouts)
    details = {
        "episodes": len(rollouts),
        "intervals": {name: [mean.low, mean.high] for name, mean in means.items()},
        "pose_error": [error._asdict() for error in errors_by_action(steps)],
    }
    print(json.dumps({name: mean.value for name, mean in means.items()} | details | facts))


def _as_text(table: "Table") -> str:
    rows = [list(map(str, row)) for row in (table.columns, *table.rows)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows
    )
