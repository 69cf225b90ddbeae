"""One pass of a command over a recording's frames."""

import time
from collections.abc import Generator
from contextlib import closing

from tqdm import tqdm

from epivot.errors import InputError
from epivot.frame import Frame, Sensors
from epivot.readahead import ReadAhead, cores
from epivot.recordings.recording import Recording

_MOST_DECODERS = 6  # enough to keep up with the odometry on 1920×1080 PNGs


class FrameReader:
    """Decodes ahead, shows a progress bar and counts. A recording that gives no frame is an error."""

    def __init__(self, recording: Recording, sensors: Sensors, stride: int) -> None:
        self._recording, self._sensors, self._stride = recording, sensors, stride
        self._decoders = ReadAhead(cores(_MOST_DECODERS))
        self.expected, self.count = recording.frame_count(sensors, stride), 0

    def __iter__(self) -> Generator[Frame, None, None]:
        with (
            closing(self._recording.frames(self._sensors, self._stride, self._decoders.map)) as frames,
            tqdm(frames, total=self.expected, unit="frame", leave=False, disable=None) as bar,
        ):
            self._started_s = time.process_time()
            for frame in bar:
                self.count += 1
                yield frame
        if not self.count:
            raise InputError(f"{self._recording.path} gave no frames")

    @property
    def cpu_s(self) -> float:
        """Since the pass began, of every thread but those that read and decode."""
        return time.process_time() - self._started_s - self._decoders.cpu_s
