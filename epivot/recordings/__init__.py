"""Recorded colour and depth: TUM folders, and ROS 1 and ROS 2 bags."""

from pathlib import Path

from epivot.errors import InputError
from epivot.recordings.folder import LISTS, Folder
from epivot.recordings.pairing import Stream
from epivot.recordings.recording import Recording

__all__ = ["Recording", "open_recording"]


def open_recording(
    path: Path | str,
    *,
    calibration: Path | None = None,
    depth_scale: float | None = None,
    colour_topic: str | None = None,
    depth_topic: str | None = None,
) -> Recording:
    """`calibration` (a ROS calibration file) and `depth_scale` (units a metre) replace what it states."""
    path = Path(path)
    if not path.exists():
        raise InputError(f"{path} does not exist")
    if any((path / name).exists() for name in LISTS.values()):
        if colour_topic or depth_topic:
            raise InputError(f"{path} is a TUM folder, which has no topics to choose from")
        return Folder(path, calibration, depth_scale)

    # Imported here, so that a folder waits for neither rosbags nor the compiled decoders.
    from epivot.recordings.bag import Bag
    from epivot.recordings.storage import bag_files

    if not bag_files(path):
        raise InputError(f"{path} is neither a TUM folder (rgb.txt, depth.txt) nor a bag (.bag, .db3, .mcap)")
    return Bag(path, calibration, depth_scale, {Stream.COLOUR: colour_topic, Stream.DEPTH: depth_topic})
