import argparse
from functools import partial
from pathlib import Path

from epivot.cli.recording_options import add_recording_options, open_with_options
from epivot.errors import InputError
from epivot_training.cli import reranker
from epivot_training.cli.settings_options import add_workers_option


def register(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser(
        "collect",
        help="write training or measuring data",
        description="From a recording with poses; from PointNav episodes, if a simulator, scene or robot "
        "camera is named or the network is `paper`; otherwise from varied walks through generated buildings.",
    )
    parser.add_argument("recording", type=Path, nargs="?", metavar="RECORDING", help="a TUM folder or a bag")
    parser.add_argument("--output", type=Path, required=True, help="folder for the shards")
    parser.add_argument("--network", choices=("guided", "paper"), help="whose input size to store")
    parser.add_argument("--config", type=Path, help="a training run's YAML file, for the same purpose")
    parser.add_argument("--seed", type=int, default=0, help="the first shard's seed; the next ones count up")
    group = parser.add_argument_group("simulation")
    group.add_argument("--views", type=int, default=20_000, help="how many to render (default: %(default)s)")
    add_workers_option(group)
    group.add_argument("--keep", type=int, metavar="N", help="delete all but this run's newest N shards")
    group.add_argument("--library", type=Path, help="meshes and photographs to mix into the varied walks")
    group.add_argument("--simulator", choices=("builtin", "habitat"), help="for PointNav episodes")
    group.add_argument("--scene", metavar="FILE", help="a building; default: generated ones")
    group.add_argument("--building", metavar="KIND", help="generate only this kind, such as home or shop")
    group.add_argument(
        "--conditions",
        metavar="NAME,...",
        help="of every varied walk: clean, or any of people, attachment, rolled, grey, infrared, shutter and "
        "revisit; default: a mix",
    )
    group.add_argument("--robot-camera", choices=("paper", "challenge"), help="level, or pitched 20° down")
    group.add_argument("--objects", type=int, metavar="N", help="for the reranker: N families of look-alikes")
    add_recording_options(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    if options.objects is not None:
        reranker.collect(options)
        return

    from epivot import settings
    from epivot.sim import SimulatorSettings
    from epivot_training.vot import collect, episodes, recorded, views, walks

    if min(options.views, options.workers, options.keep or 1) < 1 or options.seed < 0:
        raise InputError("--views, --workers and --keep must be 1 or more, and --seed 0 or more")
    network, view = views.configured_view(options.config, options.network)
    named = {"simulator": options.simulator, "scene": options.scene, "camera": options.robot_camera}
    named = {name: value for name, value in named.items() if value}
    pointnav = bool(named) or (network == "paper" and not options.recording)
    if sum(map(bool, (options.recording, pointnav, options.library or options.conditions))) > 1:
        raise InputError(
            "choose one source: a recording, PointNav episodes, or walks with --library or --conditions"
        )
    if options.building and (options.recording or options.scene):
        raise InputError("--building is for generated buildings, not for a recording or a scene file")
    simulator = settings.updated(SimulatorSettings(), named | {"building": options.building or "home"})
    conditions = options.conditions.split(",") if options.conditions else None
    if unknown := set(conditions or ()) - {"clean", *walks.CONDITIONS}:
        raise InputError(f"--conditions takes clean, {', '.join(walks.CONDITIONS)}; not {unknown.pop()!r}")

    if options.recording:
        recording = open_with_options(options.recording, options)
        truth = recording.poses(options.truth) if options.truth else recording.ground_truth
        count = recorded.collect_recording(recording, truth, options.output, view, options.seed)
        print(f"Collected {count} views. Next: epivot-train vot {options.output} --init shipped --output RUN")
        return
    source: collect.Source = partial(collect.varied_walks, options.library, options.building, conditions)
    if pointnav:
        source = partial(episodes.follower_walks, simulator, options.building)
    # Shards are numbered by seed, so each building needs a name of its own to share a folder.
    parts = ["pointnav", *(Path(value).stem for value in named.values())] if pointnav else conditions or []
    name = "".join(f"{part}-" for part in (*parts, options.building) if part)
    collect.collect(
        source, options.output, view, options.views, options.seed, options.workers, options.keep, name
    )
