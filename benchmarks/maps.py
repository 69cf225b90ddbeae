"""Maps: accuracy, relocalisation, wrong places, the grid, objects, cost and growth.

python benchmarks/maps.py DATA [--tables laps restarts] [--buildings home1 hospital] [--cache FOLDER]

The first run renders the drives into the cache, about 20 GB. The cost needs the other systems' environment:
see benchmarks/odometry.py.
"""

import argparse
import math
import shutil
import time
import tracemalloc
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np
from drives import Drive, errand, follow, lap
from odometry import header, row
from peers import PYTHON, run_peer, unpacked
from scipy import ndimage

from epivot.frame import Frame, Sensors
from epivot.geometry import Array, Pose, distance_m, invert, transform
from epivot.mapping import Map, Mapper, locate_frame, occupancy_grid
from epivot.mapping.grid import FREE, OCCUPIED
from epivot.mapping.objects import ObjectPlaces
from epivot.mapping.offline import map_recording
from epivot.mapping.path import PathLog
from epivot.odometry import Odometry
from epivot.recordings import open_recording
from epivot.retrieval import Gallery, Identifier
from epivot.retrieval.spotter import Spotter
from epivot.sim import BuiltinSimulator, FloorMap, SensorFaults, SimulatorSettings, Tour, photograph
from epivot.sim.floor import CELL_M
from epivot.trajectory import align, compare

BUILDINGS = ("home1", "home2", "small_house", "small_warehouse", "hospital")
ERRANDS = 20  # in each building
FRAMES_BEFORE_KIDNAP = 20
WRONG_M = 0.5


class Building:
    def __init__(self, name: str, options: argparse.Namespace) -> None:
        self.name, self._options, self._is_generated = name, options, name.startswith("home")

    @cached_property
    def simulator(self) -> BuiltinSimulator:
        if self._is_generated:
            return BuiltinSimulator(SimulatorSettings(home=int(self.name[4:])))
        return BuiltinSimulator(SimulatorSettings(scene=str(self._options.data / f"scenes/{self.name}.glb")))

    @cached_property
    def route(self) -> Array:
        return lap(self.simulator, 0, 6 if self.name == "hospital" else 8)

    @cached_property
    def laps(self) -> Drive:
        length_m = 110 if self._is_generated else 250
        return self._drive("", lambda: follow(self.simulator, np.vstack([self.route] * 12), length_m))

    @cached_property
    def lap_back(self) -> Drive:
        return self._drive("_back", lambda: follow(self.simulator, self.route[::-1], math.inf, seed=1))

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
    def one_way(self) -> "Mapped":
        return Mapped(self._options.cache / f"{self.name}.map", self.laps)

    @cached_property
    def both_ways(self) -> "Mapped":
        return Mapped(self._options.cache / f"{self.name}_both.map", self.lap_back, self.one_way)

    def _drive(self, suffix: str, frames) -> Drive:
        return Drive.cached(self._options.cache / (self.name + suffix), frames)


class Mapped:
    """A map of a drive, with each keyframe's true pose."""

    def __init__(self, path: Path, drive: Drive, extended: "Mapped | None" = None) -> None:
        path.unlink(missing_ok=True)
        if extended:
            shutil.copy(extended.path, path)
        self.path, self.log, self.truth = path, PathLog(), list(extended.truth) if extended else []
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
    header("Recording", "ATE of the odometry, cm", "After optimisation, cm", "Keyframes")
    for name in ("hololens", "tum_cabinet", "tum_xyz", "tum_desk"):
        recording = open_recording(recordings / name)
        path.unlink(missing_ok=True)
        with Map(path, growing=True) as map_:
            run = map_recording(recording, Odometry(), map_, truth=recording.ground_truth)
        row(name, 100 * run.figures()["odometry_ate_m"], 100 * run.figures()["ate_m"], run.keyframes)
    fitted = compare(run.path, recording.ground_truth)
    world_T_map = fitted.estimate.poses[0] @ invert(run.path.at(fitted.estimate.stamps_ns[0]))
    header("tum_xyz in the map of tum_desk", "Within 8 cm, %", "Further off, %", "Median error, cm")
    recording = open_recording(recordings / "tum_xyz")
    with Map(path) as map_:
        for sensors in Sensors:
            poses = [(frame.stamp_ns, locate_frame(map_, frame)) for frame in recording.frames(sensors)]
            truth = recording.ground_truth.at
            errors_m = np.array(
                [np.nan if p is None else distance_m(invert(truth(at)) @ world_T_map @ p) for at, p in poses]
            )
            row(
                sensors.value,
                100 * np.mean(errors_m < 0.08),
                100 * np.mean(errors_m >= 0.08),
                100 * np.nanmedian(errors_m),
            )


def laps(options: argparse.Namespace) -> None:
    header(
        "Building",
        "Driven, m",
        "ATE of the odometry, cm",
        "After optimisation",
        "With the scale fitted",
        "Loops",
        "False",
        "MB",
    )
    for building in options.buildings:
        truth, mapped = building.laps.truth, building.one_way
        fits = (mapped.log.odometry, False), (mapped.trajectory, False), (mapped.trajectory, True)
        errors_cm = [100 * compare(path, truth, fit_scale=scaled).ate_m for path, scaled in fits]
        size_mb = mapped.path.stat().st_size / 1e6
        row(building.name, round(truth.length_m), *errors_cm, mapped.loops, mapped.false_loops, size_mb)


def back(options: argparse.Namespace) -> None:
    """One lap the other way round: as a map of its own, and added to the map of the laps."""
    header("Building", "Driven, m", "ATE by itself, cm", "Frames located when added, %", "Loops", "False")
    for building in options.buildings:
        truth, added = building.lap_back.truth, building.both_ways
        alone = Mapped(options.cache / "back.map", building.lap_back)
        ate_cm, located = 100 * compare(alone.trajectory, truth).ate_m, len(added.trajectory) / len(truth)
        loops, false_loops = alone.loops + added.loops, alone.false_loops + added.false_loops
        row(building.name, round(truth.length_m), ate_cm, 100 * located, loops, false_loops)


def grid(options: argparse.Namespace) -> None:
    header(
        "Building",
        "Occupied cells within 10 cm of an obstacle, %",
        "Obstacles beside free cells with one within 10 cm, %",
        "Path free, %",
    )
    for building in options.buildings:
        mapped = building.one_way
        with Map(mapped.path) as map_:
            cells, floor = (
                occupancy_grid(map_),
                FloorMap(building.simulator.scene, height_m=map_.settings.grid.max_height_m),
            )
        world_T_map, _ = align(mapped.poses[:, :3, 3], np.array(mapped.truth)[:, :3, 3])
        centres = (
            np.indices(cells.cells.shape)[::-1].transpose(1, 2, 0) + 0.5
        ) * cells.resolution_m + cells.origin_m
        in_world = transform(world_T_map, np.dstack([centres, np.zeros(cells.cells.shape)]))
        x, y = (
            np.rint(floor.to_grid(in_world))
            .astype(int)
            .clip(0, np.array(floor.free.shape) - 1)
            .transpose(2, 0, 1)
        )
        clearance_m, occupied = floor.clearance_m[x, y], cells.cells == OCCUPIED
        to_free_m, to_occupied_m = (
            ndimage.distance_transform_edt(~one) * cells.resolution_m
            for one in (cells.cells == FREE, occupied)
        )
        surfaces = (clearance_m > 0) & (clearance_m < 1.5 * CELL_M) & (to_free_m < 0.1)
        shares = (
            clearance_m[occupied] <= 0.1,
            to_occupied_m[surfaces] <= 0.1001,
            cells.at(mapped.trajectory.positions) == FREE,
        )
        row(building.name, *(100 * share.mean() for share in shares))


def restarts(options: argparse.Namespace) -> None:
    """In the maps that were driven one way. The last column's drives are in the next building."""
    columns = "After a restart", "After a kidnap", f"Of {ERRANDS // 2} drives in another building, located"
    header(f"Of {ERRANDS}: found within 2 m / wrong", *columns)
    for building, other in zip(options.buildings, np.roll(options.buildings, -1), strict=True):
        cells, mapped = [], building.one_way
        for carried in False, True:
            with Map(mapped.path) as map_:
                errors_m = np.array(
                    [_first_error_m(building, number, map_, mapped, carried) for number in range(ERRANDS)]
                )
            cells.append(f"{np.sum(errors_m < WRONG_M)} / {np.sum(errors_m >= WRONG_M)}")
        with Map(mapped.path) as map_:
            drives = ((Mapper(map_), other.errand(number)) for number in range(ERRANDS // 2))
            located = sum(any(mapper.update(*pair) for pair in drive) for mapper, drive in drives)
        row(building.name, *cells, "" if other is building else located)


def _first_error_m(building: Building, number: int, map_: Map, mapped: Mapped, carried: bool) -> float:
    drive, mapper = building.kidnap(number) if carried else building.errand(number), Mapper(map_)
    for index, (pair, truth) in enumerate(zip(drive, drive.truth.poses, strict=True)):
        if (location := mapper.update(*pair)) and index >= FRAMES_BEFORE_KIDNAP * carried:
            return mapped.error_m(location.map_T_camera, truth)
    return np.nan


def wrong(options: argparse.Namespace) -> None:
    """Single frames of the errands, with each sensor in turn, in the maps that were driven one way."""
    header("Map", "Frames of its own building", "Located", "Wrongly", "Frames of the others", "Located")
    for building in options.buildings:
        mapped, others = building.one_way, [one for one in options.buildings if one is not building]
        with Map(mapped.path) as map_:
            own = [(locate_frame(map_, frame), truth) for frame, truth in _queries(building, 4)]
            foreign = [locate_frame(map_, frame) for other in others for frame, _ in _queries(other, 32)]
        errors_m = np.array([mapped.error_m(pose, truth) for pose, truth in own if pose is not None])
        located = sum(pose is not None for pose in foreign)
        row(building.name, len(own), len(errors_m), np.sum(errors_m >= WRONG_M), len(foreign), located)


def _queries(building: Building, stride: int) -> Iterator[tuple[Frame, Pose]]:
    for number in range(ERRANDS):
        drive = building.errand(number)
        for index in range(number % 4, len(drive.truth), stride):
            yield (
                drive.frame(index).only([*Sensors][(number + index // stride) % 3]),
                drive.truth.poses[index],
            )


def objects(options: argparse.Namespace) -> None:
    """The demo's home and camera: its tour and the way back five times, and then the map file by itself."""
    simulator = BuiltinSimulator(
        SimulatorSettings(home=2, camera="challenge", colour=SensorFaults(noise=0.2))
    )
    tour, path, things = Tour(simulator, 0.2), options.cache / "objects.map", options.cache / "objects.db"

    def frames() -> Iterator[tuple[Frame, Pose]]:
        simulator.reset(tour.start)
        for command in [*tour.commands, *(-np.array(tour.commands[::-1]))] * 5:
            yield simulator.observe().uncut, simulator.world_T_camera
            simulator.drive(*command, 0.2)

    drive = Drive.cached(options.cache / "tours", frames)
    for file in (path, things):
        file.unlink(missing_ok=True)
    with Gallery(things) as gallery, Map(path, growing=True) as map_:
        for placed in simulator.objects:
            for view in photograph(placed.name):
                gallery.add(placed.name, view)
        mapper, places, spotter = (
            Mapper(map_, simulator.base_T_camera),
            ObjectPlaces(map_.file),
            Spotter(Identifier(gallery)),
        )
        for number, (frame, estimate) in enumerate(drive):
            if (location := mapper.update(frame, estimate)) and number % 3 == 0:
                map_.save()
                places.recall(spotter.memory)
                spotter.look(frame, location.map_T_camera)
                places.remember(spotter.memory.objects, frame, location.map_T_camera)
        mapper.finish()
        places.save()
    with Map(path) as map_:
        remembered = ObjectPlaces(map_.file).objects()
    header(f"After {drive.truth.length_m:.0f} m", "Places in the map", "Largest error, cm")
    for placed in simulator.objects:
        found = [transform(tour.start, one.position_m) for one in remembered if one.name == placed.name]
        row(
            placed.name,
            len(found),
            max((100 * math.dist(one, placed.position_m) for one in found), default=""),
        )


def cost(options: argparse.Namespace) -> None:
    header("CPU ms a frame", "Odometry", "With mapping", "ORB-SLAM3 with loop closing", "Share of that")
    for name in ("tum_xyz", "tum_desk"):
        frames, path = (
            list(open_recording(options.data / "recordings" / name).frames()),
            options.cache / "cost.map",
        )
        for _ in range(2):  # the first loads the compiled loops
            path.unlink(missing_ok=True)
            with Map(path, growing=True) as map_:
                odometry, mapper, started_s = Odometry(), Mapper(map_), time.process_time()
                estimates, tracked_s = [odometry.track(frame) for frame in frames], time.process_time()
                for pair in zip(frames, estimates, strict=True):
                    mapper.update(*pair)
                mapper.finish()
                odometry_ms, both_ms = (
                    1e3 * (end_s - started_s) / len(frames) for end_s in (tracked_s, time.process_time())
                )
        with unpacked(frames, Sensors.RGBD) as folder:
            result = run_peer("ORB-SLAM3 with loops", folder, options.peers_python)
        row(
            name,
            odometry_ms,
            both_ms,
            *((result[1].mean(), both_ms / result[1].mean()) if result else ("crashes", "")),
        )


def growth(options: argparse.Namespace) -> None:
    building, path = options.buildings[0], options.cache / "growth.map"
    route = lap(building.simulator, 1, stops=2)
    drive = Drive.cached(
        options.cache / f"{building.name}_ten",
        lambda: follow(building.simulator, np.vstack([route] * 10), math.inf),
    )
    header(f"Laps of {building.name}", "Keyframes", "MB", "MB a metre")
    path.unlink(missing_ok=True)
    with Map(path, growing=True) as map_:
        mapper, count = Mapper(map_), len(drive.truth)
        for number, pair in enumerate(drive, 1):
            mapper.update(*pair)
            if number in (count // 10, count):
                map_.save()
                size_mb, share = path.stat().st_size / 1e6, number / count
                row(round(10 * share), len(map_), size_mb, f"{size_mb / drive.truth.length_m / share:.3f}")

    header("Laps while only locating", "MB allocated")
    tracemalloc.start()
    with Map(path) as map_:
        mapper = Mapper(map_)
        for number, pair in enumerate(drive, 1):
            mapper.update(*pair)
            if number in (count // 10, count // 2, count):
                row(round(10 * number / count), tracemalloc.get_traced_memory()[0] / 1e6)
    tracemalloc.stop()


def queries(options: argparse.Namespace) -> None:
    """The large map is 100 copies of the small one's keyframes, side by side, so every shortlist is full."""
    building, path = options.buildings[0], options.cache / "large.map"
    frames = [frame for frame, _ in _queries(building, 32)]
    header("Keyframes", "CPU ms a query", "Seconds to open")
    for copies in (1, 100):
        shutil.copy(building.one_way.path, path)
        with Map(path, growing=True) as map_, map_.file.writing() as db:
            count = len(map_)
            for copy in range(1, copies):
                _copy_keyframes(db, count, copy)
        started_s = time.process_time()
        with Map(path) as map_:
            opened_s = time.process_time() - started_s
            locate_frame(map_, frames[0])
            started_s = time.process_time()
            for frame in frames:
                locate_frame(map_, frame)
            row(len(map_), 1e3 * (time.process_time() - started_s) / len(frames), opened_s)
    path.unlink()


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
        table.__name__: table
        for table in (desk, laps, back, grid, restarts, wrong, objects, cost, growth, queries)
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="holds recordings/ and scenes/")
    parser.add_argument("--tables", nargs="+", choices=tables, default=list(tables))
    parser.add_argument(
        "--buildings", nargs="+", default=BUILDINGS, help="homeN is generated from the seed N"
    )
    parser.add_argument("--cache", type=Path, default=Path("out/drives"))
    parser.add_argument("--peers-python", type=Path, default=PYTHON, help="that of ORB-SLAM3's environment")
    options = parser.parse_args()
    options.buildings = [Building(name, options) for name in options.buildings]
    options.cache.mkdir(parents=True, exist_ok=True)
    cv2.setNumThreads(1)  # as the commands and the nodes do
    for name in options.tables:
        tables[name](options)


if __name__ == "__main__":
    main()
