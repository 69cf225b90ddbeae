"""Recorded colour and depth: TUM folders, and ROS 1 and ROS 2 bags."""

from pathlib import Path

from epivot.errors import InputError
from epivot.recordings.folder import LISTS, Folder
from epivot.recordings.recording import Recording

__all__ = ["Recording", "open_recording"]


def open_recording(
    path: Path | str, *, calibration: Path | None = None, depth_scale: float | None = None
) -> Recording:
    """`calibration` (a ROS calibration file) and `depth_scale` (units a metre) replace what it states."""
    path = Path(path)
    if not path.exists():
        raise InputError(f"{path} does not exist")
    if any((path / name).exists() for name in LISTS.values()):
        return Folder(path, calibration, depth_scale)
    raise InputError(f"{path} is not a recording: it has no rgb.txt or depth.txt")
