"""Recorded images, wheels and IMUs: folders, videos, and ROS 1 and ROS 2 bags."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from epivot.errors import InputError
from epivot.recordings.folder import Folder
from epivot.recordings.hints import Hints
from epivot.recordings.layouts import find_layout
from epivot.recordings.recording import Recording
from epivot.recordings.video import VIDEO_SUFFIXES, Video

__all__ = ["Hints", "Recording", "open_recording"]

_LEVELS = 3  # an unpacked archive has a folder of its own, and KITTI's are in dataset/sequences/
_MOST_ENTRIES = 1000


def open_recording(path: Path | str, **hints: Any) -> Recording:
    """`hints` are the fields of `Hints`. A folder that holds just one recording stands for it."""
    path, given = Path(path), Hints(**hints)
    if not path.exists():
        raise InputError(f"{path} does not exist")
    level = [path]
    for _ in range(_LEVELS + 1):
        found = {place: opener for place in level if (opener := _opener(place))}
        if len(found) == 1:
            return found.popitem()[1](given)
        if found:
            names = ", ".join(str(place.relative_to(path)) for place in list(found)[:10])
            raise InputError(f"{path} holds {len(found)} recordings; name one of them: {names}")
        inside = (child for place in level if place.is_dir() for child in sorted(place.iterdir()))
        level = [child for child in inside if not child.name.startswith((".", "__"))][:_MOST_ENTRIES]
    raise InputError(
        f"{path} is neither a TUM folder (rgb.txt, depth.txt), a EuRoC or KITTI sequence, a folder of "
        "images, a video nor a bag (.bag, .db3, .mcap)"
    )


def _opener(path: Path) -> Callable[[Hints], Recording] | None:
    if path.is_file() and path.suffix.lower() in VIDEO_SUFFIXES:
        return partial(Video, path)
    is_ros2_bag = path.is_dir() and (path / "metadata.yaml").exists() and any(path.glob("*.[dm][bc][3a]*"))
    if path.is_dir() and not is_ros2_bag and (layout := find_layout(path)):
        return lambda hints: Folder(path, layout(hints), hints)

    # Imported here, so that a folder waits for neither rosbags nor the compiled decoders.
    from epivot.recordings.bag import Bag
    from epivot.recordings.storage import bag_files

    return partial(Bag, path) if bag_files(path) else None
