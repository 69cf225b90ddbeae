"""Wall time, CPU time and peak memory of everything that a user calls, through the real commands.

python benchmarks/interfaces.py FOLDER [--only REGEX] [--prepare]

Inputs are generated once and kept in FOLDER, which needs 20 GB. `make test-all` sets up ROS and the training
environment. This process imports nothing large, because a child's peak memory starts at its parent's.
"""

import argparse
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tables import Table, parse

ROOT = Path(__file__).resolve().parents[1]
PYTHON = shlex.quote(sys.executable)
EPIVOT = shlex.quote(str(Path(sys.executable).with_name("epivot")))
TRAIN = 'PYTHONPATH="$ROOT:$ROOT/training" "$ROOT/.venv/training/bin/python" -m epivot_training'
INPUT = re.compile(r"\$INPUTS/([\w-]+)")

RECORDINGS = {
    "folder": ("a TUM folder", ""),
    "bag": ("a ROS 1 bag", "/run.bag"),
    "db3": ("an SQLite bag", "/run"),
    "mcap": ("an MCAP bag", "/run"),
    "compressed": ("an MCAP bag of JPEG and PNG", "/run"),
}
NODES = {
    "vot_node": "VotNode",
    "map_node": "MapNode",
    "retrieval_node": "RetrievalNode",
    "habitat_bridge": "Bridge",
}


class Row(NamedTuple):
    interface: str
    job: str
    command: str  # for sh, in a folder that all rows share
    setup: str = ""  # not timed


def rows() -> Iterator[Row]:
    yield Row("`epivot --help`", "", f"{EPIVOT} --help")
    yield Row("`epivot-train --help`", "", f"{TRAIN} --help")
    for command in ("engine build", "doctor"):  # without a camera, the doctor may find something to fix
        yield Row(f"`epivot {command}`", "", f"{EPIVOT} {command}" + " || true" * (command == "doctor"))
    for rows_of_a_part in (_tracking, _retrieval, _nodes, _simulation_and_training, _demo):
        yield from rows_of_a_part()


def _tracking() -> Iterator[Row]:
    def track(kind: str, frames: int, size: str) -> str:
        return f'{EPIVOT} track "$INPUTS/{kind}-{frames}-{size}{RECORDINGS[kind][1]}" --output path.txt'

    yield Row("`track`, start-up", "2 frames", track("folder", 2, "320x240"))
    for kind, (name, _) in RECORDINGS.items():
        for frames, size in ((300, "320x240"), (3000, "320x240"), (300, "640x480"), (300, "1920x1080")):
            job = f"{frames:,} frames of {size.replace('x', '×')}"
            yield Row(f"`track`, {name}", job, track(kind, frames, size))
    for frames in (300, 3000):
        command = f"{track('folder', frames, '320x240')} --report page.html"
        yield Row("`track --report`, a TUM folder", f"{frames:,} frames of 320×240", command)


def _retrieval() -> Iterator[Row]:
    def add(count: int, size: str = "640x480") -> str:
        return f'{EPIVOT} gallery add {count}.db "$INPUTS/photos-{count}-{size}"'

    def enrolled(count: int) -> str:
        return f"[ -e {count}.db ] || {add(count)}"

    for count, size in ((10, "640x480"), (100, "4000x3000"), (10_000, "640x480")):
        yield Row("`gallery add`", f"{count:,} photographs of {size.replace('x', '×')}", add(count, size))
    yield Row("`gallery list`", "10,000 views", f"{EPIVOT} gallery list 10000.db", enrolled(10_000))
    one, hundred = '"$INPUTS/photos-100-640x480/object 0/0.jpg"', '"$INPUTS/photos-100-640x480"/*/*'
    for views in (10, 10_000):
        for job, images in (("1 photograph", one), ("100 photographs", hundred)):
            command = f"{EPIVOT} identify {views}.db {images}"
            yield Row("`identify`", f"{job}, {views:,} views", command, enrolled(views))
    command = f"{EPIVOT} identify 10.db {hundred} --report page.html"
    yield Row("`identify --report`", "100 photographs, 10 views", command, enrolled(10))
    for views in (10, 10_000):
        yield _node("retrieval_node", f"{views:,} views", f"gallery:={views}.db")._replace(
            setup=enrolled(views)
        )


def _nodes() -> Iterator[Row]:
    yield (start := _node("vot_node", "", "autostart:=true"))
    empty_cache, build = 'export NUMBA_CACHE_DIR="$PWD/numba"', f"{EPIVOT} engine build"
    yield Row("`epivot engine build`", "the first time", f"{empty_cache}; {build}")
    first = f"{empty_cache}; {start.command}", f"{empty_cache}; [ -e numba ] || {build}"
    yield Row(start.interface, "the first time after that", *first)
    yield _node("map_node", "a new map", "map:=new.map")
    yield _node("habitat_bridge", "a generated home", "home:=4711")


def _node(package: str, job: str, parameter: str) -> Row:
    """A node is configured and active when its constructor returns."""
    script = (
        "from habitat_bridge.demo.processes import keep_ros_on_this_machine; keep_ros_on_this_machine();"
        f"import rclpy, {package}.node; rclpy.init(); {package}.node.{NODES[package]}(); rclpy.shutdown()"
    )
    workspace = 'COLCON_CURRENT_PREFIX="$ROOT/ros_ws/install"; . "$COLCON_CURRENT_PREFIX/setup.sh"'
    return Row(
        f"`{package}`, start-up", job, f"{workspace}; {PYTHON} -c '{script}' --ros-args -p {parameter}"
    )


def _simulation_and_training() -> Iterator[Row]:
    navigate = f"{EPIVOT} navigate --home 4711 --episodes"
    yield Row("`navigate`", "1 episode", f"{navigate} 1")
    yield Row("`navigate`", "40 episodes", f"{navigate} 40")
    yield Row("`navigate --report`", "10 episodes", f"{navigate} 10 --report page.html")

    def collect(views: int) -> str:
        return f"{TRAIN} collect --seed 4711 --views {views} --output views-{views}"

    for views in (256, 5120):
        yield Row("`collect`", f"{views:,} views", collect(views))
    for steps in (2, 20):
        command = f"{TRAIN} vot views-256 --set loop.steps={steps} --output run-{steps}"
        yield Row("`vot`", f"{steps} steps of 32 pairs", command, collect(256))
    command = f"{TRAIN} evaluate shipped views-256 --report page.html"
    yield Row("`evaluate --report`", "256 views", command, collect(256))


def _demo() -> Iterator[Row]:
    """Cold is a new clone with empty caches, so it downloads and compiles everything."""
    demo = 'XDG_CACHE_HOME="$PWD/cache" HF_HOME="$PWD/cache/hub" make -C clone demo'
    clone = '[ -e clone ] || git clone "$ROOT" clone'
    yield Row("`make demo`", "cold", demo, clone)
    yield Row("`make demo`", "warm", demo, f"{clone}; [ -e clone/out ] || {demo}")


def run(command: str, folder: Path, inputs: Path) -> tuple[float, float, float]:
    """Wall seconds, CPU seconds of all its processes, and the megabytes of the largest one."""
    environment = {**os.environ, "ROOT": str(ROOT), "INPUTS": str(inputs)}
    with tempfile.TemporaryFile("w+") as log:
        started_s = time.perf_counter()
        process = subprocess.Popen(command, shell=True, cwd=folder, env=environment, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        wall_s = time.perf_counter() - started_s
        if status:
            log.seek(0)
            raise ChildProcessError(f"{command} failed:\n{log.read()[-2000:]}")
    return wall_s, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6


def prepare(chosen: list[Row], inputs: Path) -> None:
    """Generates what is missing, then fills the caches of compiled loops and engines."""
    names = {name for row in chosen for name in INPUT.findall(row.command + row.setup)}
    for name in sorted(name for name in names if not (inputs / name).exists()):
        print(f"Generating {name}", file=sys.stderr)
        subprocess.run([sys.executable, ROOT / "benchmarks/interface_inputs.py", inputs, name], check=True)
    run(f"{EPIVOT} engine build", inputs, inputs)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", default="", metavar="REGEX", help="the rows whose `interface | job` match")
    parser.add_argument("--prepare", action="store_true", help="generate the inputs, and time nothing")
    options = parse(parser)
    chosen = [row for row in rows() if re.search(options.only, f"{row.interface} | {row.job}")]
    inputs, failed = options.folder.resolve(), False
    prepare(chosen, inputs)
    if options.prepare:
        return 0
    table = Table("interfaces", "Interface", "Job", "Wall, s", "CPU, s", "Peak, MB", keys=2)
    with tempfile.TemporaryDirectory(dir=inputs) as scratch:
        for row in chosen:
            try:
                run(row.setup, Path(scratch), inputs)
                wall_s, cpu_s, peak_mb = run(row.command, Path(scratch), inputs)
            except ChildProcessError as error:  # the other rows are still worth having
                print(error, file=sys.stderr)
                failed = True
                continue
            digits = 2 if wall_s < 1 else 1
            table.row(*row[:2], f"{wall_s:.{digits}f}", f"{cpu_s:.{digits}f}", f"{peak_mb:,.0f}")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
