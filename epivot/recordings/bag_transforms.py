"""A bag's TF, read only as far as it is needed."""

from collections.abc import Sequence

from epivot.errors import InputError
from epivot.geometry import BODY_T_OPTICAL, Pose
from epivot.recordings.storage import TF_TYPES, Storage
from epivot.recordings.transforms import TransformTree


class BagTransforms(TransformTree):
    def __init__(self, storage: Storage) -> None:
        super().__init__(live=False)
        self._storage, self._unread = storage, set(storage.named(*TF_TYPES))

    def read(self, static: bool) -> None:
        names = [name for name in self._unread if ("static" in name) == static]
        self._unread -= set(names)
        for message in self._storage.messages(names):
            self.add(message, static)

    def find(self, target: str, source: str, at_ns: int | None = None) -> Pose | None:
        """As `lookup`. /tf is read only if /tf_static is not enough: it is most of a robot's messages."""
        if self.lookup(target, source) is None:
            self.read(static=False)
        return self.lookup(target, source, at_ns)

    def find_base(self, optical: str, given: str | None) -> str | None:
        """The base of the robot that carries that camera, if the bag has one."""
        self.read(static=True)
        base = given or self.robot_base(optical)
        if base is None or base.rpartition("/")[2] not in ("base_link", "base_footprint"):
            self.read(static=False)  # the camera may be on a head that moves
            base = given or self.robot_base(optical)
            # The top of a camera's own frames is no robot, and says nothing about the floor.
            if not given and (base is None or not self.is_robot(base)):
                return None
        if base is not None and self.find(base, optical) is not None:
            return base
        if given:
            raise InputError(f"{self._storage.path} has no TF from {given!r} to {optical!r}")
        return None

    def place_camera(self, frame: str, cameras: Sequence[str], given_base: str | None) -> Pose | None:
        """Its optical frame on the base, which unless given is that of the first of `cameras` to have one."""
        for static in True, False:
            self.read(static)
            base = given_base or next(filter(None, map(self.robot_base, cameras)), None)
            if base is not None and (pose := self.lookup(base, frame)) is not None:
                return pose @ BODY_T_OPTICAL if self.has_body_axes(base, frame) else pose
        return None
