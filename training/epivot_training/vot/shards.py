"""Training data on disk. A shard holds walks: runs of views with known poses, from which pairs are drawn."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import msgspec
import numpy as np
from numpy.typing import NDArray

from epivot.errors import InputError
from epivot.frame import Frame
from epivot.geometry import Pose, invert
from epivot.odometry.preprocess import ViewSettings, prepare
from epivot.odometry.propose import NO_ACTION
from epivot.settings import updated
from epivot_training import tensor_file
from epivot_training.vot.views import CELL_PX

SUFFIX = ".shard"
UNKNOWN = -1  # in `static`


class Sample(NamedTuple):
    frame: Frame
    world_T_camera: Pose
    collided: bool = False  # on the way here
    static: NDArray[np.bool_] | None = None  # the pixels that show the static world, if that is known


class Shard(NamedTuple):
    """Each array has a row for each view."""

    rgb: NDArray[np.uint8]
    depth_mm: NDArray[np.int16]
    intrinsics: NDArray[np.float32]
    sensors: NDArray[np.float32]
    start_T_camera: NDArray[np.float32]  # from the walk's first view, so that single precision is enough
    action: NDArray[np.int64]  # the one that led here, or NO_ACTION
    collided: NDArray[np.bool_]
    remaining: NDArray[np.int64]  # how many later views the walk has
    static: NDArray[np.int8]  # for each cell: 1 if it shows the static world, 0 if not, or UNKNOWN


def pack(walks: Iterable[Iterable[Sample]], settings: ViewSettings) -> Shard:
    rows = []
    for walk in map(list, walks):
        for index, (frame, world_T_camera, collided, static) in enumerate(walk):
            view = prepare(frame, settings)
            depth_mm = np.rint(1000 * view.depth_m).astype(np.int16)
            pose = (invert(walk[0].world_T_camera) @ world_T_camera).astype(np.float32)
            action = NO_ACTION if frame.action is None else int(frame.action)
            remaining = len(walk) - 1 - index
            cells = _static_cells(static, settings)
            rows.append(
                (view.rgb, depth_mm, view.intrinsics, view.sensors, pose, action, collided, remaining, cells)
            )
    return Shard(*map(np.array, zip(*rows, strict=True)))


def write(path: Path, shard: Shard, settings: ViewSettings) -> None:
    tensor_file.write(path, "shard", {"view": msgspec.to_builtins(settings)}, shard._asdict())


def read(path: Path, settings: ViewSettings) -> Shard:
    header, arrays = tensor_file.read(path, "shard")
    if (collected := updated(ViewSettings(), header["view"], str(path))) != settings:
        raise InputError(f"{path} was collected as {collected}, but the network takes {settings}")
    if "static" not in arrays:  # format 1
        arrays["static"] = np.repeat(_static_cells(None, settings)[None], len(arrays["rgb"]), 0)
    return Shard(**arrays)


def find(folders: Sequence[Path]) -> list[Path]:
    for folder in folders:
        if not any(folder.glob(f"*{SUFFIX}")):
            raise InputError(f"{folder} holds no shards: make some with `epivot-train collect`")
    return sorted(path for folder in folders for path in folder.glob(f"*{SUFFIX}"))


def _static_cells(pixels: NDArray[np.bool_] | None, settings: ViewSettings) -> NDArray[np.int8]:
    size = settings.width // CELL_PX, settings.height // CELL_PX
    if pixels is None:
        return np.full(size[::-1], UNKNOWN, np.int8)
    return (cv2.resize(pixels.astype(np.float32), size, interpolation=cv2.INTER_AREA) > 0.6).astype(np.int8)
