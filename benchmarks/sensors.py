"""Every subset of a simulated robot's sensors, and long drives with an IMU and wheels.

python benchmarks/sensors.py DATA [--tables subsets long laps] [--cache FOLDER]

The robot has the default camera and noise, a consumer IMU, and wheels that are a few per cent off. It is not
told that the floor is flat. Rendering takes about five minutes, once; a table then takes about three.
"""

import argparse
import itertools
import math
import pickle
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from drives import follow, lap, pursue
from tables import Table, parse

from epivot.frame import Frame
from epivot.geometry import Array, Pose, invert
from epivot.odometry import Estimate, Odometry
from epivot.sim import BuiltinSimulator, SimulatorSettings
from epivot.sim.settings import ImuSettings, SecondCameraSettings, StereoSettings, WheelSettings
from epivot.sim.simulator import Observation

IMAGES = {"colour": {"rgb"}, "depth": {"depth_m"}, "RGB-D": {"rgb", "depth_m"}, "stereo": {"rgb", "right"}}
AIDS = "IMU", "wheels", "second camera"
SHORT = ("home10", "home11", "home12", "small_house", "small_warehouse")
LONG = (  # the building, the length, the images and the aids
    ("small_warehouse", 137, "RGB-D", ()),
    ("small_warehouse", 137, "RGB-D", ("IMU",)),
    ("small_warehouse", 137, "colour", ("IMU",)),
    ("hospital", 120, "depth", ("wheels",)),
    ("hospital", 120, "colour", ("wheels", "IMU")),
)
_SHORT_M = 10


class Drive(NamedTuple):
    file: Path
    settings: SimulatorSettings

    @classmethod
    def cached(cls, building: str, length_m: float, options: argparse.Namespace) -> "Drive":
        generated, is_short = building.startswith("home"), length_m <= _SHORT_M
        settings = SimulatorSettings(
            scene="" if generated else str(options.data / f"scenes/{building}.glb"),
            home=int(building[4:]) if generated else 0,
            imu=ImuSettings(enabled=True, time_offset_s=0.008),
            wheels=WheelSettings(enabled=True),
            stereo=StereoSettings(enabled=is_short),
            second_camera=SecondCameraSettings(enabled=is_short),
        )
        drive = cls(options.cache / f"{building}_{length_m}.pickle", settings)
        if not drive.file.exists():
            simulator, unfinished = BuiltinSimulator(settings), drive.file.with_suffix(".part")
            with unfinished.open("wb") as file:
                for _ in pursue(simulator, np.vstack([lap(simulator, 0)] * 8), length_m, seed=len(building)):
                    pickle.dump((replace(simulator.observe(), frame=None), simulator.world_T_base), file)
            unfinished.rename(drive.file)
        return drive

    def __iter__(self) -> Iterator[tuple[Observation, Pose]]:
        with self.file.open("rb") as file:
            while file.peek(1):
                yield pickle.load(file)


class Result(NamedTuple):
    error_m: Array  # at each frame, from the same start
    tilt_deg: Array
    length_m: float


def estimates(drive: Drive, images: str, aids: Iterable[str]) -> Iterator[tuple[Estimate, Pose]]:
    odometry = Odometry(base_T_camera=drive.settings.base_T_camera)
    for seen, world_T_base in drive:
        if seen.imu is not None and "IMU" in aids:
            odometry.add_imu(seen.imu)
        if seen.second and "second camera" in aids:
            odometry.mounts[seen.second.source] = drive.settings.second_camera.base_T_camera
            odometry.track(_only(seen.second, "colour" if images == "stereo" else images))
        wheels = seen.wheels if "wheels" in aids else None
        odom_T_base, covariance = (wheels.odom_T_base, wheels.twist_covariance) if wheels else (None, None)
        yield odometry.track(_only(seen.uncut, images), odom_T_base, None, covariance), world_T_base


def _only(frame: Frame, images: str) -> Frame:
    return replace(frame, action=None, **dict.fromkeys({"rgb", "depth_m", "right"} - IMAGES[images]))


def judged(drive: Drive, images: str, aids: Iterable[str]) -> Result:
    """Of the base, as the node publishes it: in a level frame if there is an IMU."""
    mount, found, truth = drive.settings.base_T_camera, [], []
    for estimate, world_T_base in estimates(drive, images, aids):
        level_T_odom = mount if estimate.level_T_odom is None else estimate.level_T_odom
        found.append(level_T_odom @ estimate.odom_T_camera @ invert(mount))
        truth.append(world_T_base)
    poses, true = np.array(found), invert(truth[0]) @ np.array(truth)
    return Result(
        np.linalg.norm(poses[:, :3, 3] - true[:, :3, 3], axis=1),
        np.degrees(np.arccos(poses[:, 2, 2].clip(-1, 1))),
        float(np.linalg.norm(np.diff(true[:, :3, 3], axis=0), axis=1).sum()),
    )


def subsets(options: argparse.Namespace) -> None:
    """The median over the drives of the root mean square error, in cm."""
    drives = [Drive.cached(building, _SHORT_M, options) for building in SHORT]
    table = Table("subsets", "With", *IMAGES)
    for count in range(len(AIDS) + 1):
        for aids in itertools.combinations(AIDS, count):
            errors_m = [
                [math.sqrt(np.mean(judged(drive, images, aids).error_m ** 2)) for drive in drives]
                for images in IMAGES
            ]
            table.row(
                ", ".join(aids) or "nothing else", *(f"{100 * np.median(each):.1f}" for each in errors_m)
            )


def long(options: argparse.Namespace) -> None:
    table = Table(
        "long drives",
        "Drive",
        "Sensors",
        "Worst error, % of the distance",
        "Worst tilt after 10 s",
        "Worst tilt before",
        keys=2,
    )
    for building, length_m, images, aids in LONG:
        error_m, tilt_deg, driven_m = judged(Drive.cached(building, length_m, options), images, aids)
        cells = (
            f"{100 * error_m.max() / driven_m:.2f}",
            f"{tilt_deg[100:].max():.2f}°",
            f"{tilt_deg[:100].max():.2f}°",
        )
        table.row(f"{building}, {driven_m:.0f} m", ", ".join([images, *aids]), *cells)


def laps(options: argparse.Namespace) -> None:
    """With colour and depth alone, and no mount."""
    table = Table(
        "laps without aids", "Laps of 120 m", "Camera", "Worst error, % of the distance", "Worst tilt", keys=2
    )
    for building, camera in itertools.product(
        ("small_house", "small_warehouse", "hospital"), ("paper", "challenge")
    ):
        scene = str(options.data / "scenes" / f"{building}.glb")
        simulator, odometry = BuiltinSimulator(SimulatorSettings(scene=scene, camera=camera)), Odometry()
        drive = follow(simulator, np.vstack([lap(simulator, 1)] * 8), 120, seed=1)
        found, true = map(
            np.array,
            zip(*((odometry.track(frame).odom_T_camera, pose) for frame, pose in drive), strict=True),
        )
        found = true[0] @ found
        error_m = np.linalg.norm((found - true)[:, :3, 3], axis=1).max()
        tilt_deg = np.degrees(np.arccos(np.einsum("ni,ni->n", found[:, 2, :3], true[:, 2, :3]).min()))
        table.row(building, camera, f"{100 * error_m / 120:.2f}", f"{tilt_deg:.2f}°")


def main() -> None:
    tables = {"subsets": subsets, "long": long, "laps": laps}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="holds scenes/")
    parser.add_argument("--tables", nargs="+", choices=tables, default=list(tables))
    parser.add_argument("--cache", type=Path, default=Path(tempfile.gettempdir()) / "epivot_sensors")
    options = parse(parser)
    options.cache.mkdir(parents=True, exist_ok=True)
    cv2.setNumThreads(1)
    for name in options.tables:
        tables[name](options)


if __name__ == "__main__":
    main()
