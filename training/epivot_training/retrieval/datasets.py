"""Photographs of objects: CO3Dv2, Stanford Online Products, a CSV index, or `FOLDER/<object>/*`."""

import csv
import gzip
import itertools
import json
import logging
import unicodedata
import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from epivot.errors import InputError
from epivot.geometry import Array
from epivot.retrieval.photos import find_photos
from epivot_training.retrieval.index_file import read_index

log = logging.getLogger(__name__)

Split: TypeAlias = Literal["train", "test"]
_CO3D_VIEWS = 5  # CO3D-Retrieve takes five frames of each video, far apart


@dataclass(frozen=True, eq=False)
class Photo:
    path: Path
    instance: str
    mask: Path | None = None
    projection: Array | None = None  # 3×4, from the object's frame to an image that spans −1 to 1


def read_dataset(path: Path, split: Split) -> list[Photo]:
    """A folder of objects has no splits of its own, and serves as either."""
    try:
        if path.suffix.lower() in (".csv", ".tsv", ".txt"):
            photos = list(_index(path, split))
        elif (path / f"Ebay_{split}.txt").exists():
            photos = list(_online_products(path, split))
        elif annotations := sorted(path.glob("*/frame_annotations.jgz")):
            photos = [photo for file in annotations for photo in _co3d(file, split)]
        else:
            photos = [Photo(file, name) for name, file in find_photos(path)]
    except KeyError as error:
        raise InputError(f"{path} has no field {error}") from error
    except (EOFError, TypeError, ValueError, gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"{path} is damaged: {error}") from error
    if not 1 < len({photo.instance for photo in photos}) < len(photos):
        raise InputError(f"the {split} split of {path} needs two objects or more, and two views of one")
    return photos


def _index(path: Path, split: Split) -> Iterator[Photo]:
    others: Counter[str] = Counter()
    seen: dict[str, tuple[str, str]] = {}
    spellings: dict[str, str] = {}
    for place, row in read_index(path):
        name, its_split = (
            row["path"].replace("\\", "/"),
            unicodedata.normalize("NFKC", row["split"]).lower().rstrip("."),
        )
        instance = spellings.setdefault(row["instance"].casefold(), row["instance"])
        if name in seen:
            if seen[name] != (instance, its_split):
                raise InputError(f"{place}: {name} is listed before, with another instance or split")
            continue
        seen[name] = instance, its_split
        if its_split == split:
            mask = path.parent / row["mask"].replace("\\", "/") if row.get("mask") else None
            yield Photo(path.parent / name, instance, mask, _projection(row.get("projection", ""), place))
        elif its_split not in get_args(Split):
            others[its_split] += 1
    for name, count in others.items():
        log.warning(
            "%s: %d rows are not used, as their split %r is neither train nor test", path, count, name
        )


def _projection(text: str, place: str) -> Array | None:
    try:
        return np.array(text.split(), float).reshape(3, 4) if text else None
    except ValueError as error:
        raise InputError(f"{place}: `projection` must be 12 numbers with spaces between them") from error


def _online_products(folder: Path, split: Split) -> Iterator[Photo]:
    with (folder / f"Ebay_{split}.txt").open(newline="") as file:
        for row in csv.DictReader(file, delimiter=" "):
            yield Photo(folder / row["path"], row["class_id"])


def _co3d(annotations: Path, split: Split) -> Iterator[Photo]:
    """Every second video of a category is a test object."""
    root, frames = annotations.parents[1], json.loads(gzip.decompress(annotations.read_bytes()))
    frames.sort(key=lambda frame: (frame["sequence_name"], frame["frame_number"]))
    videos = [list(video) for _, video in itertools.groupby(frames, lambda frame: frame["sequence_name"])]
    # The annotations also list videos that a partial download lacks.
    videos = [video for video in videos if (root / video[0]["image"]["path"]).exists()]
    for video in videos[split == "test" :: 2]:
        # CO3Dv2 blacks out the frames of its challenge's hidden test set.
        shown = [frame for frame in video if (frame.get("meta") or {}).get("frame_type") != "test_unseen"]
        for number in np.unique(np.arange(_CO3D_VIEWS) * len(shown) // _CO3D_VIEWS) if shown else ():
            frame = shown[number]
            mask = root / frame["mask"]["path"] if frame.get("mask") else None
            projection = _co3d_projection(frame["viewpoint"], *frame["image"]["size"])
            instance = f"{annotations.parent.name}/{frame['sequence_name']}"
            yield Photo(root / frame["image"]["path"], instance, mask, projection)


def _co3d_projection(viewpoint: dict[str, Any], height: int, width: int) -> Array:
    """PyTorch3D multiplies row vectors, and its x and y point left and up."""
    isotropic = viewpoint.get("intrinsics_format", "ndc_norm_image_bounds") == "ndc_isotropic"
    scale = -min(width, height) / np.array([width, height]) if isotropic else -np.ones(2)
    (fx, fy), (cx, cy) = scale * viewpoint["focal_length"], scale * viewpoint["principal_point"]
    camera_from_world = np.column_stack([np.transpose(viewpoint["R"]), viewpoint["T"]])
    return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]]) @ camera_from_world
