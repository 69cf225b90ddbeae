"""Calibrates a bag's camera before its images are read: from the user's files, or the first camera info."""

from collections.abc import Mapping
from pathlib import Path

from epivot.calibration import Calibration
from epivot.camchain import ChainCamera
from epivot.errors import InputError
from epivot.geometry import invert
from epivot.recordings.decoding import decode_colour, decode_depth
from epivot.recordings.hints import Hints
from epivot.recordings.pairing import AnyStream, Side, Stream
from epivot.recordings.rig import Rig
from epivot.recordings.storage import Storage
from epivot.recordings.topics import ImageTopic, find_info


class BagCalibration:
    def __init__(self, storage: Storage, hints: Hints, rig: Rig) -> None:
        self._storage, self._hints, self._rig = storage, hints, rig
        self.topics: dict[AnyStream, str] = {}  # of the camera infos that are in use

    def set_main(self, images: Mapping[AnyStream, ImageTopic], chained: ChainCamera | None) -> dict[str, str]:
        """Of colour and depth. Returns the camera infos that cannot be used, with the reason."""
        self.topics = {s: name for s, topic in images.items() if (name := find_info(self._storage, topic))}
        main, topic = next(iter(images.items()))
        given = self._hints.calibration or self._hints.fov_deg
        if given and (calibration := self._hints.given_calibration(*self._image_size(main, topic))):
            own = chained.calibration if chained and chained.calibration.width else calibration
            self._rig.set_calibration(main, own, "", topic.name)
            # Depth that is aligned with colour repeats its camera info, and so shares the replacement.
            matrices = {stream: self._first_matrix(name) for stream, name in self.topics.items()}
            self.topics = {s: name for s, name in self.topics.items() if matrices[s] != matrices.get(main)}
        refusals = {stream: self._take_first_info(stream, images[stream]) for stream in self.topics}
        if not given and (refusal := refusals.get(main, "no camera info")):
            raise InputError(
                f"{self._storage.path} has {refusal} for {topic.name}: pass --camera FILE, or --fov"
            )
        refusal = refusals.get(Stream.DEPTH)
        return {self.topics[Stream.DEPTH]: f"it has {refusal}"} if refusal else {}

    def set_right(self, topic: ImageTopic, left: ChainCamera | None, right: ChainCamera | None) -> None:
        self._rig.set_image_frame(Side.RIGHT, topic.frame)
        if file := self._hints.right_calibration:
            given = Calibration.read(Path(file)).sized(*self._image_size(Side.RIGHT, topic))
            self._rig.set_calibration(Side.RIGHT, given, "", topic.name)
        elif left and right:
            self._rig.set_calibration(Side.RIGHT, right.calibration, "", topic.name)
            self._rig.left_T_right = invert(left.first_T_camera) @ right.first_T_camera
        elif info := find_info(self._storage, topic):
            self.topics[Side.RIGHT] = info
            if refusal := self._take_first_info(Side.RIGHT, topic):
                raise InputError(f"it has {refusal}")
        else:
            raise InputError(
                "it has no camera info: pass --right-camera FILE, or Kalibr's camchain as --camera"
            )

    def _first_matrix(self, name: str) -> list[float]:
        info = next(self._storage.messages([name]), None)
        return list(getattr(info, "k", getattr(info, "K", ())))

    def _take_first_info(self, stream: AnyStream, images: ImageTopic) -> str | None:
        """So that the images before it are not lost. Returns what is wrong, if none can be used."""
        cause = "it is damaged"
        for info in self._storage.messages([self.topics[stream]]):
            try:
                self._rig.set_info(stream, info, images.name)
                return None
            except InputError as error:
                cause = str(error)
        return f"only unusable camera info on {self.topics[stream]} ({cause})"

    def _image_size(self, stream: AnyStream, images: ImageTopic) -> tuple[int, int]:
        decode = decode_depth if stream is Stream.DEPTH else decode_colour
        failure = InputError("it is damaged")
        for message in self._storage.messages([images.name]):
            try:
                height, width = decode(message).shape[:2]
                return width, height
            except InputError as error:
                failure = error
        raise InputError(f"no image on {images.name} could be read: {failure}")
