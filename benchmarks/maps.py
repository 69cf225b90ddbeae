"""Maps: accuracy, relocalisation, wrong places, the grid, objects, cost and growth.

python benchmarks/maps.py DATA [--tables laps restarts] [--buildings home11 hospital] [--route 2] [--write]

The first run renders the drives into the cache, about 30 GB. The cost needs the other systems' environment:
see benchmarks/odometry.py.
"""

import argparse
import math
import re
import resource
import shutil
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cached_property
from multiprocessing import get_context
from pathlib import Path

import cv2
import numpy as np
from drives import Drive, errand, follow, lap
from peers import PYTHON, run_peer, unpacked
from scipy import ndimage
from scipy.spatial import KDTree
from tables import Table, parse

from epivot.frame import Frame, Sensors
from epivot.geometry import Array, Pose, distance_m, invert, transform
from epivot.mapping import Map, MapFile, Mapper, locate_frame, occupancy_grid
from epivot.mapping.grid import FREE, OCCUPIED
from epivot.mapping.objects import ObjectPlaces
from epivot.mapping.offline import map_recording, spot_objects, timing_of
from epivot.mapping.path import PathLog
from epivot.odometry import Odometry
from epivot.recordings import open_recording
from epivot.retrieval import Gallery, Identifier
from epivot.retrieval.spotter import Spotter
from epivot.sim import BuiltinSimulator, FloorMap, SensorFaults, SimulatorSettings, Tour, photograph
from epivot.sim.floor import CELL_M
from epivot.trajectory import align, compare

# Three buildings, and generated ones by their kind and seed. The last three are full of look-alikes.
BUILDINGS = "small_house small_warehouse hospital home11 home12 shop1 warehouse1 corridors1"
ERRANDS = 20  # in each building
FRAMES_BEFORE_KIDNAP = 20
OWN_QUERIES, FOREIGN_QUERIES = 80, 120  # in each building's map
WRONG_M = 0.5


class Building:
    def __init__(self, name: str, options: argparse.Namespace, route: str | None = None) -> None:
        """The route is a seed, with an `r` after it for the other way round."""
        self.name, self.route_name, self._options = name, route or options.route, options
        self.generated = re.fullmatch(r"([a-z]+)(\d+)", name)

    @cached_property
    def simulator(self) -> BuiltinSimulator:
        if self.generated:
            return BuiltinSimulator(
                SimulatorSettings(building=self.generated[1], home=int(self.generated[2]))
            )
        return BuiltinSimulator(SimulatorSettings(scene=str(self._options.data / f"scenes/{self.name}.glb")))

    @cached_property
    def route(self) -> Array:
        cells = lap(self.simulator, self._seed, 6 if self.name == "hospital" else 8)
        return cells[::-1] if self.route_name.endswith("r") else cells

    @cached_property
    def laps(self) -> Drive:
        """250 m, or a lap and a half of a generated building."""

        def frames() -> Iterator[tuple[Frame, Pose]]:
            length_m = (
                1.5 * np.linalg.norm(np.diff(self.route, axis=0), axis=1).sum() if self.generated else 250
            )
            return follow(self.simulator, np.vstack([self.route] * 12), length_m, seed=self._seed)

        return self._drive("", frames)

    def errand(self, number: int) -> Drive:
        return self._drive(f"_q{number}", lambda: errand(self.simulator, self.route, number, 2.0))

    def kidnap(self, number: int) -> Drive:
        """A cut from two seconds of the laps to the errand, with the odometry running on."""

        def frames() -> Iterator[tuple[Frame, Pose]]:
            laps, errand_ = self.laps, self.errand(number)
            start = (number + 1) * len(laps.truth) // (ERRANDS + 2)
            for index in range(start, start + FRAMES_BEFORE_KIDNAP):
                yield (last := laps.frame(index)), laps.truth.poses[index]
            shift_ns = last.stamp_ns + 10**8 - errand_.estimates[0].stamp_ns
            for (frame, _), truth in zip(errand_, errand_.truth.poses, strict=True):
                yield replace(frame, stamp_ns=frame.stamp_ns + shift_ns), truth

        return self._drive(f"_k{number}", frames)

    @cached_property
    def mapped(self) -> "Mapped":
        return Mapped(self._options.cache / f"{self.name}_{self.route_name}.map", self.laps)

    @property
    def _seed(self) -> int:
        return int(self.route_name.removesuffix("r"))

    def _drive(self, suffix: str, frames) -> Drive:
        return Drive.cached(self._options.cache / f"{self.name}_{self.route_name}{suffix}", frames)


class Mapped:
    """A map of a drive, with each keyframe's true pose."""

    def __init__(self, path: Path, drive: Drive) -> None:
        path.unlink(missing_ok=True)
        self.path, self.log, self.truth = path, PathLog(), []
        with Map(path, growing=True) as map_:
            mapper = Mapper(map_)
            for number, estimate in enumerate(drive.estimates):
                mapper.move(estimate)
                if mapper.due:
                    mapper.look(drive.frame(number))
                self.log.add(estimate, mapper)
                self.truth += [drive.truth.poses[number]] * (len(map_) - len(self.truth))
            mapper.finish()
            self.trajectory, self.poses = self.log.in_map(map_), map_.poses
            errors = [invert(self.truth[edge.b]) @ self.truth[edge.a] @ edge.a_T_b for edge in map_.loops]
            self.loops, self.false_loops = len(errors), sum(distance_m(error) > WRONG_M for error in errors)

    def error_m(self, map_T_camera: Pose, world_T_camera: Pose) -> float:
        """Against the nearest keyframe, so that the map's own drift does not count."""
        key = np.linalg.norm(self.poses[:, :3, 3] - map_T_camera[:3, 3], axis=1).argmin()
        return distance_m(invert(self.truth[key] @ invert(self.poses[key]) @ map_T_camera) @ world_T_camera)


def desk(options: argparse.Namespace) -> None:
    recordings, path = options.data / "recordings", options.cache / "desk.map"
    table = Table("map_recordings", "Recording", "ATE of the odometry, cm", "After optimisation")
    for name in ("hololens", "tum_cabinet", "tum_xyz", "tum_desk"):
        recording = open_recording(recordings / name)
        path.unlink(missing_ok=True)
        with Map(path, growing=True) as map_:
            run = map_recording(recording, Odometry(), map_, truth=recording.ground_truth)
        table.row(name, 100 * run.figures()["odometry_ate_m"], 100 * run.figures()["ate_m"])
    fitted = compare(run.path, recording.ground_truth)
    world_T_map = fitted.estimate.poses[0] @ invert(run.path.at(fitted.estimate.stamps_ns[0]))
    table = Table("map_cold", "Sensors", "Within 8 cm, %", "Further off, %", "Median error, cm")
    recording = open_recording(recordings / "tum_xyz")
    with Map(path) as map_:
        for sensors in Sensors:
            poses = [
                (frame.stamp_ns, locate_frame(map_, frame))
                for frame in list(recording.frames(sensors))[:: options.stride]
            ]
            truth = recording.ground_truth.at
            errors_m = np.array(
                [np.nan if p is None else distance_m(invert(truth(at)) @ world_T_map @ p) for at, p in poses]
            )
            shares = errors_m < 0.08, errors_m >= 0.08
            table.row(sensors.value, *map(_percent, shares), 100 * np.nanmedian(errors_m))


def laps(options: argparse.Namespace) -> None:
    errors = "ATE of the odometry, cm", "After optimisation", "With the scale fitted"
    columns = "Driven, m", *errors, "Frames placed, %", "Loops", "False", "MB a metre"
    table = Table("map_laps", "Building", "Route", *columns, keys=2)
    back = [Building(one.name, options, "0r") for one in options.buildings if not one.generated]
    for building in options.buildings + back:
        truth, mapped = building.laps.truth, building.mapped
        fits = (mapped.log.odometry, False), (mapped.trajectory, False), (mapped.trajectory, True)
        table.row(
            building.name,
            building.route_name,
            round(truth.length_m),
            *(f"{100 * compare(path, truth, fit_scale=scaled).ate_m:.1f}" for path, scaled in fits),
            f"{100 * len(mapped.trajectory) / len(truth):.0f}",
            mapped.loops,
            mapped.false_loops,
            mapped.path.stat().st_size / 1e6 / truth.length_m,
        )


def grid(options: argparse.Namespace) -> None:
    columns = "Occupied cells within 10 cm of a wall, %", "Walls within 10 cm of one, %", "Path free, %"
    table = Table("map_grid", "Building", *columns)
    for building in options.buildings:
        mapped = building.mapped
        with Map(mapped.path) as map_:
            cells = occupancy_grid(map_)
            floor = FloorMap(building.simulator.scene, height_m=map_.settings.grid.max_height_m)
        world_T_map, _ = align(mapped.poses[:, :3, 3], np.array(mapped.truth)[:, :3, 3])
        occupied, free = (transform(world_T_map, cells.centres(value))[:, :2] for value in (OCCUPIED, FREE))
        # A wall counts if the grid says that the floor just before it is free.
        clear = floor.clearance_m > 0
        before = np.argwhere(clear & (floor.clearance_m < 1.5 * CELL_M))
        before = before[KDTree(free).query(floor.to_world(before)[:, :2])[0] < 1.5 * CELL_M]
        nearest = ndimage.distance_transform_edt(clear, return_distances=False, return_indices=True)
        walls = floor.to_world(np.unique(nearest[:, before[:, 0], before[:, 1]].T, axis=0))[:, :2]
        shares = (
            KDTree(floor.to_world(np.argwhere(~clear))[:, :2]).query(occupied)[0] <= 0.1,
            KDTree(occupied).query(walls)[0] <= 0.1,
            cells.at(transform(invert(world_T_map), building.laps.truth.positions)) == FREE,
        )
        table.row(building.name, *map(_percent, shares))


def restarts(options: argparse.Namespace) -> None:
    """The last column's drives are in the next building."""
    columns = f"Located after {ERRANDS} restarts", f"After {ERRANDS} kidnaps", "Wrongly"
    table = Table("map_restarts", "Building", *columns, f"Located in {ERRANDS // 4} drives elsewhere")
    for building, other in zip(options.buildings, np.roll(options.buildings, -1), strict=True):
        with Map(building.mapped.path) as map_:
            errors_m = np.array(
                [
                    [_first_error_m(building, n, map_, carried) for n in range(ERRANDS)]
                    for carried in (False, True)
                ]
            )
            drives = ((Mapper(map_), other.errand(number)) for number in range(ERRANDS // 4))
            located = sum(any(mapper.update(*pair) for pair in drive) for mapper, drive in drives)
        counts = *np.sum(errors_m < WRONG_M, 1), np.sum(errors_m >= WRONG_M)
        table.row(building.name, *counts, "" if other is building else located)


def _first_error_m(building: Building, number: int, map_: Map, carried: bool) -> float:
    drive, mapper = building.kidnap(number) if carried else building.errand(number), Mapper(map_)
    for index, (pair, truth) in enumerate(zip(drive, drive.truth.poses, strict=True)):
        if (location := mapper.update(*pair)) and index >= FRAMES_BEFORE_KIDNAP * carried:
            return building.mapped.error_m(location.map_T_camera, truth)
    return np.nan


def wrong(options: argparse.Namespace) -> None:
    """Single frames of the errands, with each sensor in turn."""
    columns = "Frames of its own building", "Located", "Wrongly", "Frames of the others", "Located there"
    table = Table("map_wrong", "Map", *columns)
    for seed, building in enumerate(options.buildings):
        mapped, others = building.mapped, [one for one in options.buildings if one is not building]
        with Map(mapped.path) as map_:
            own = [(locate_frame(map_, frame), truth) for frame, truth in _queries([building], OWN_QUERIES)]
            foreign = [locate_frame(map_, frame) for frame, _ in _queries(others, FOREIGN_QUERIES, seed)]
        errors_m = np.array([mapped.error_m(pose, truth) for pose, truth in own if pose is not None])
        located = sum(pose is not None for pose in foreign)
        table.row(building.name, len(own), len(errors_m), np.sum(errors_m >= WRONG_M), len(foreign), located)


def _queries(buildings: list[Building], count: int, seed: int = 0) -> Iterator[tuple[Frame, Pose]]:
    rng = np.random.default_rng(seed)
    for number in range(count if buildings else 0):
        drive = buildings[number % len(buildings)].errand(number % ERRANDS)
        index = rng.integers(len(drive.truth))
        yield drive.frame(index).only([*Sensors][number % 3]), drive.truth.poses[index]


def objects(options: argparse.Namespace) -> None:
    """A home's tour there and back for 200 m, and after a restart its second half. A search every 2 s."""
    settings = SimulatorSettings(home=11, camera="challenge", colour=SensorFaults(noise=0.2))
    simulator, path, things = (
        BuiltinSimulator(settings),
        options.cache / "objects.map",
        options.cache / "objects.db",
    )
    tour = Tour(simulator, 0.2)
    both_ways = np.vstack([tour.commands, -np.array(tour.commands[::-1])])
    rounds = math.ceil(200 / (0.2 * np.abs(both_ways[:, 0]).sum()))
    for file in (path, things):
        file.unlink(missing_ok=True)
    with Gallery(things) as gallery:
        for placed in simulator.objects:
            for view in photograph(placed.name):
                gallery.add(placed.name, view)
    simulator.reset(tour.start)
    columns = "Driven, m", "Objects", "In the map once", "More often", "Median error, cm", "Largest"
    table, half = Table("map_objects", "Run", *columns), len(tour.commands) // 2
    for name, unseen, commands in (
        ("The first", [], np.vstack([both_ways] * rounds)),
        ("After a restart", both_ways[:half], both_ways[half : 2 * half]),
    ):
        for command in unseen:
            simulator.drive(*command, 0.2)
        with Gallery(things) as gallery, Map(path, growing=True) as map_:
            odometry, mapper = Odometry(), Mapper(map_, simulator.base_T_camera)
            places, spotter = ObjectPlaces(map_.file), Spotter(Identifier(gallery))
            for number, command in enumerate(commands):
                frame = simulator.observe().uncut
                if (location := mapper.update(frame, odometry.track(frame))) and number % 10 == 0:
                    spot_objects(spotter, places, map_, frame, location.map_T_camera)
                simulator.drive(*command, 0.2)
            mapper.finish()
            places.save()
        with Map(path) as map_:
            remembered = ObjectPlaces(map_.file).objects()
        truth = {placed.name: placed.position_m for placed in simulator.objects}
        counts = np.array([sum(one.name == each for one in remembered) for each in truth])
        errors_cm = [
            100 * math.dist(transform(tour.start, one.position_m), truth[one.name]) for one in remembered
        ]
        driven_m = round(0.2 * np.abs(commands[:, 0]).sum())
        table.row(
            name,
            driven_m,
            len(truth),
            np.sum(counts == 1),
            np.sum(counts > 1),
            np.median(errors_cm),
            max(errors_cm),
        )


def cost(options: argparse.Namespace) -> None:
    columns = "Odometry", "With mapping", "ORB-SLAM3 with loop closing", "Share of that"
    table = Table("map_cost", "CPU ms a frame", *columns)
    for name in ("tum_xyz", "tum_desk"):
        frames, path = (
            list(open_recording(options.data / "recordings" / name).frames()),
            options.cache / "cost.map",
        )
        for _ in range(2):  # the first loads the compiled loops
            path.unlink(missing_ok=True)
            with Map(path, growing=True) as map_:
                odometry, mapper, spent_s = Odometry(), Mapper(map_), np.zeros(2)
                for frame in frames:
                    started_s, estimate, tracked_s = (
                        time.process_time(),
                        odometry.track(frame),
                        time.process_time(),
                    )
                    mapper.timing = timing_of(odometry)
                    mapper.update(frame, estimate)
                    if frame is frames[-1]:
                        mapper.finish()
                    spent_s += tracked_s - started_s, time.process_time() - started_s
        odometry_ms, both_ms = 1e3 * spent_s / len(frames)
        with unpacked(frames, Sensors.RGBD) as folder:
            result = run_peer("ORB-SLAM3 with loops", folder, options.peers_python)
        table.row(
            name,
            odometry_ms,
            both_ms,
            *((result[1].mean(), both_ms / result[1].mean()) if result else ("crashes", "")),
        )


def growth(options: argparse.Namespace) -> None:
    """Ten laps of a home are mapped, and then driven again in that map."""
    simulator, path = Building("home11", options).simulator, options.cache / "growth.map"
    route = np.vstack([lap(simulator, 1, stops=2)] * 10)
    drive = Drive.cached(options.cache / "ten_laps", lambda: follow(simulator, route, math.inf))
    ends, sizes = {laps * len(drive.truth) // 10: laps for laps in (1, 2, 5, 10)}, {}
    path.unlink(missing_ok=True)
    with Map(path, growing=True) as map_:
        mapper = Mapper(map_)
        for number, pair in enumerate(drive, 1):
            mapper.update(*pair)
            if number in ends:
                map_.save()
                sizes[number] = len(map_), path.stat().st_size / 1e6
    with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
        resident_mb = fresh.submit(_resident_mb, path, drive).result()
    table = Table("map_growth", "Laps", "Driven, m", "Keyframes", "File, MB", "Memory when only locating, MB")
    for number, count in ends.items():
        table.row(
            count, round(drive.truth.length_m * count / 10), *sizes[number], round(resident_mb[number - 1])
        )


def _resident_mb(path: Path, drive: Drive) -> list[float]:
    """The process's memory after each frame."""
    pages = []
    with Map(path) as map_:
        mapper = Mapper(map_)
        for pair in drive:
            mapper.update(*pair)
            pages.append(int(Path("/proc/self/statm").read_text().split()[1]))
    return [count * resource.getpagesize() / 1e6 for count in pages]


def queries(options: argparse.Namespace) -> None:
    """The large map is copies of a home's keyframes, side by side, so every shortlist is full."""
    building, path = Building("home11", options), options.cache / "large.map"
    frames, count = [frame for frame, _ in _queries([building], 30)], len(building.mapped.poses)
    table = Table("map_queries", "Map", "Keyframes", "CPU ms a query", "Seconds to open")
    for name, copies in ("A home", 1), ("Copies of it", math.ceil(10_000 / count)):
        shutil.copy(building.mapped.path, path)
        with MapFile(path) as file, file.writing() as db:
            for copy in range(1, copies):
                _copy_keyframes(db, count, copy)
        started_s = time.process_time()
        with Map(path) as map_:
            opened_s = time.process_time() - started_s
            locate_frame(map_, frames[0])
            started_s = time.process_time()
            for frame in frames:
                locate_frame(map_, frame)
            table.row(name, len(map_), round(1e3 * (time.process_time() - started_s) / len(frames)), opened_s)
    path.unlink()


def _percent(chosen: Array) -> str:
    return f"{100 * np.mean(chosen):.1f}"


def _copy_keyframes(db, count: int, copy: int) -> None:
    first, x_m = copy * count, 30.0 * copy
    changes = {
        "keyframes": ("id", {"id": first}),
        "poses": ("keyframe", {"keyframe": first, "x": x_m}),
        "descriptions": ("keyframe", {"keyframe": first}),
        "edges": ("b", {"a": first, "b": first}),
    }
    for table, (key, added) in changes.items():
        columns = [name for _, name, *_ in db.execute(f"PRAGMA table_info({table})")]
        values = ", ".join(f"{name} + {added[name]}" if name in added else name for name in columns)
        db.execute(f"INSERT INTO {table} SELECT {values} FROM {table} WHERE {key} < {count}")
    link = "SELECT 0, ?, kind, ?, 0, 0, 0, 0, 0, 1, information FROM edges LIMIT 1"
    db.execute(f"INSERT INTO edges {link}", (first, x_m))


def main() -> None:
    tables = {
        table.__name__: table for table in (desk, laps, grid, restarts, wrong, objects, cost, growth, queries)
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="holds recordings/ and scenes/")
    parser.add_argument("--tables", nargs="+", choices=tables, default=list(tables))
    parser.add_argument("--buildings", nargs="+", default=BUILDINGS.split(), help="scenes, or KIND and SEED")
    parser.add_argument("--route", default="2", help="a seed; an r after it reverses the route")
    parser.add_argument("--stride", type=int, default=1, help="of the frames that are located cold")
    parser.add_argument("--cache", type=Path, default=Path("out/drives"))
    parser.add_argument("--peers-python", type=Path, default=PYTHON, help="that of ORB-SLAM3's environment")
    options = parse(parser)
    options.buildings = [Building(name, options) for name in options.buildings]
    options.cache.mkdir(parents=True, exist_ok=True)
    cv2.setNumThreads(1)  # as the commands and the nodes do
    for name in options.tables:
        tables[name](options)


if __name__ == "__main__":
    main()
