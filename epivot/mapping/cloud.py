"""The map as one coloured point cloud."""

from pathlib import Path

import cv2
import numpy as np
from numpy.lib.recfunctions import repack_fields
from numpy.typing import NDArray
from tqdm import tqdm

from epivot import geometry
from epivot.mapping.map import Map
from epivot.mapping.obstacles import filtered_depth_m

_VOXEL_M = 0.02
_GREY = 160  # for a keyframe without colour
_BATCH = 64  # keyframes
_POINT = np.dtype([("position", "<f4", 3), ("colour", "u1", 3), ("depth_m", "<f4")])
_HEADER = """ply
format binary_little_endian 1.0
element vertex {}
property float x
property float y
property float z
property uchar red
property uchar green
property uchar blue
end_header
"""


def write_cloud(map_: Map, path: Path) -> int:
    """A binary PLY file in the map's frame, with each voxel's nearest reading. Returns how many points."""
    batch = [np.zeros(0, _POINT)]
    for number in tqdm(
        np.flatnonzero(map_.joined).tolist(), "Cloud", unit="keyframe", leave=False, disable=None
    ):
        batch.append(_points(map_, number))
        if len(batch) > _BATCH and sum(map(len, batch)) > 2 * len(batch[0]):
            batch = [_thinned(np.concatenate(batch))]
    points = _thinned(np.concatenate(batch))
    with path.open("wb") as file:
        file.write(_HEADER.format(len(points)).encode())
        file.write(repack_fields(points[["position", "colour"]]).tobytes())
    return len(points)


def _points(map_: Map, number: int) -> NDArray:
    keyframe = map_.keyframe(number)
    depth_m, rgb = filtered_depth_m(keyframe), keyframe.frame.rgb
    used = (depth_m > 0) & (depth_m < map_.settings.grid.max_range_m)
    points = np.zeros(used.sum(), _POINT)
    points["position"] = geometry.transform(map_.poses[number], keyframe.points(depth_m)[used])
    points["colour"] = (
        _GREY if rgb is None else cv2.resize(rgb, depth_m.shape[::-1], interpolation=cv2.INTER_AREA)[used]
    )
    points["depth_m"] = depth_m[used]
    return points


def _thinned(points: NDArray) -> NDArray:
    points = points[np.argsort(points["depth_m"])]
    voxels = np.floor(points["position"] / _VOXEL_M).astype(np.int64) @ [1 << 42, 1 << 21, 1]
    return points[np.unique(voxels, return_index=True)[1]]
