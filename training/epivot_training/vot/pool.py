"""Views held in the training device's memory, from which batches of pairs are drawn."""

import random
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import torch
from torch import Tensor

from epivot.frame import Action
from epivot.odometry.preprocess import ViewSettings
from epivot.odometry.propose import NO_ACTION
from epivot_training.vot import shards
from epivot_training.vot.network import Pairs
from epivot_training.vot.solver import invert_pose

Views = dict[str, Tensor]  # a shard's arrays


class Pool:
    """A ring: a shard that is not in it replaces the oldest. So the data may be larger than memory, and
    `collect` may go on adding and removing shards during training."""

    def __init__(
        self, folders: Sequence[Path], view: ViewSettings, capacity: int, device: torch.device, seed: int
    ) -> None:
        self._folders, self._view, self._capacity, self._device = folders, view, capacity, device
        self._random = random.Random(seed)
        self._reader = ThreadPoolExecutor(1)
        self._starts: dict[Path, int] = {}  # of each shard that was read, counted in views
        self._written = 0
        self._views: Views = {}
        while self._written < min(capacity, 10_000) and (first := self._read_next()):
            self._insert(*first)
        self._next: Future = self._reader.submit(self._read_next)

    def draw(self, count: int, gaps: Sequence[float]) -> Pairs:
        """`gaps[k]` is the share of pairs whose views are k steps apart."""
        if self._next.done():
            if fresh := self._next.result():
                self._insert(*fresh)
            self._next = self._reader.submit(self._read_next)
        key = torch.randint(min(self._written, self._capacity), (count,), device=self._device)
        luck = torch.rand(count, device=self._device) * sum(gaps)
        gap = torch.stack([luck >= sum(gaps[:k]) for k in range(1, len(gaps))]).sum(0)
        # The last view of a walk has no later one, so it ends a pair instead.
        key = (key - ((self._views["remaining"][key] == 0) & self._follows(key)).long()) % self._capacity
        return pairs_at(self._views, key, gap.minimum(self._views["remaining"][key]))

    def _follows(self, index: Tensor) -> Tensor:
        """Whether the view before is of the same walk."""
        before = (index - 1) % self._capacity
        return (self._views["remaining"][before] == self._views["remaining"][index] + 1) & (index > 0)

    def _read_next(self) -> tuple[Path, Views] | None:
        held = {path for path, start in self._starts.items() if start >= self._written - self._capacity}
        waiting = [path for path in shards.find(self._folders) if path not in held]
        if not waiting:
            return None
        path = self._random.choice([path for path in waiting if path not in self._starts] or waiting)
        try:
            views = to_tensors(shards.read(path, self._view))
        except FileNotFoundError:
            return self._read_next()
        # Pinned memory lets the copy to the GPU overlap with training.
        return path, {
            name: value.pin_memory() if self._device.type == "cuda" else value
            for name, value in views.items()
        }

    def _insert(self, path: Path, views: Views) -> None:
        count = min(len(views["remaining"]), self._capacity)
        slots = torch.arange(self._written, self._written + count, device=self._device) % self._capacity
        for name, values in views.items():
            if name not in self._views:
                self._views[name] = values.new_empty((self._capacity, *values.shape[1:]), device=self._device)
            self._views[name][slots] = values[-count:].to(self._device, non_blocking=True)
        self._starts[path] = self._written
        self._written += count


def to_tensors(shard: shards.Shard) -> Views:
    return {name: torch.from_numpy(array) for name, array in shard._asdict().items()}


def pairs_at(views: Views, key: Tensor, gap: Tensor) -> Pairs:
    new = (key + gap) % len(views["remaining"])
    both = torch.cat([key, new])
    depth_m = views["depth_mm"][both][:, None] / 1000
    new_pose = views["start_T_camera"][new]
    key_T_new = torch.cat([invert_pose(views["start_T_camera"][key]) @ new_pose, new_pose[:, 3:]], 1)
    action = torch.where(gap == 1, views["action"][new], torch.where(gap == 0, int(Action.STOP), NO_ACTION))
    rgb = views["rgb"][both].permute(0, 3, 1, 2) / 255
    intrinsics, sensors, static = (views[name][both] for name in ("intrinsics", "sensors", "static"))
    return Pairs(rgb, depth_m, intrinsics, sensors, depth_m, key_T_new, action, static.flatten(1)[:, None])
