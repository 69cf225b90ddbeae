"""The frames that wait for a busy node: a stall is caught up on, and lasting overload skips to the newest."""

import math
from collections import deque
from typing import Generic, TypeVar

Item = TypeVar("Item")

_HARMLESS = 3
_SLACK = 10  # frames that were held up on their way come in a burst
_LEAST_GAIN = 0.25  # on the camera, in frames for each one handled
_CALM = 150  # frames in a row that did not wait, after which an overload is over


class Backlog(Generic[Item]):
    def __init__(self, catches_up: bool) -> None:
        self.waiting: deque[Item] = deque()
        self.skipped = 0
        self._catches_up = catches_up
        self._allowed = math.inf
        self._calm_needed = 0

    @property
    def overloaded(self) -> bool:
        return self._catches_up and self._calm_needed > 0

    def take(self) -> Item | None:
        count = len(self.waiting)
        if count <= 1:
            self._calm_needed = max(self._calm_needed - count, 0)
            self._allowed = math.inf
        elif not self._catches_up or self.overloaded or count > max(self._allowed, _HARMLESS):
            self.skipped += count - 1
            self.waiting, self._calm_needed = deque([self.waiting[-1]]), _CALM
        elif count > _HARMLESS:
            self._allowed = min(self._allowed - _LEAST_GAIN, count + _SLACK)
        return self.waiting.popleft() if self.waiting else None
