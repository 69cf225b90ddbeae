"""Video files as recordings, through OpenCV's reader."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import cv2
from numpy.typing import NDArray

from epivot.errors import InputError
from epivot.frame import Frame
from epivot.recordings.hints import Hints
from epivot.recordings.pairing import AnyStream, Stream
from epivot.recordings.pixels import check_size, fit_camera, to_rgb
from epivot.recordings.recording import Recording, Shot

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv", ".avi", ".webm", ".mpg", ".mpeg", ".mts")


class Video(Recording):
    def __init__(self, path: Path, hints: Hints) -> None:
        super().__init__(path, hints)
        hints.refuse(
            f"{path} is a video", "colour_topic", "depth_topic", "base_frame", "depth_scale", "time_unit"
        )
        hints.refuse(f"{path} is a video", "right_topic", "right_calibration")
        with self._opened() as reader:
            found, image = reader.read()
            count = int(reader.get(cv2.CAP_PROP_FRAME_COUNT))
        if not found:
            raise InputError(f"{path} is not a video that OpenCV can read")
        check_size(*image.shape[1::-1])
        if (calibration := hints.given_calibration(*image.shape[1::-1])) is None:
            raise InputError(
                f"a video has no calibration: pass --camera FILE, or --fov with the degrees that {path.name} "
                "sees from left to right"
            )
        self._question(calibration.doubt)
        self.camera = fit_camera(calibration.camera(hints.distortion == "removed"), image, "the video")
        self.image_counts = {Stream.COLOUR: max(count, 1)}

    def _shots(self, streams: Collection[AnyStream]) -> Iterator[Shot]:
        rate_hz, count = self._hints.rate_hz, 0
        with self._opened() as reader:
            while (read := reader.read())[0]:
                # A phone's frames are unevenly spaced, so each has a time of its own.
                at_ns = round(1e9 * count / rate_hz if rate_hz else 1e6 * reader.get(cv2.CAP_PROP_POS_MSEC))
                yield Shot(Stream.COLOUR, at_ns, partial(self._frame, at_ns, read[1]))
                count += 1
        # Some containers only estimate their number of frames.
        if count < 0.98 * (stated := self.image_counts[Stream.COLOUR]) - 2:
            self.facts["Damage"] = f"only {count} of the video's {stated} frames could be read"

    def _frame(self, stamp_ns: int, bgr: NDArray) -> Frame:
        return Frame(stamp_ns, self.camera, rgb=to_rgb(bgr))

    @contextmanager
    def _opened(self) -> Iterator[cv2.VideoCapture]:
        reader = cv2.VideoCapture(str(self.path.resolve()), cv2.CAP_FFMPEG)
        try:
            yield reader
        finally:
            reader.release()
