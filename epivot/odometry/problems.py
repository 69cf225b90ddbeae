"""Ways in which the input contradicts its calibration. Each kind is logged once."""

import logging
from collections.abc import Iterator

log = logging.getLogger(__name__)


class Problems:
    def __init__(self) -> None:
        self._standing: dict[str, str] = {}
        self._logged: set[str] = set()

    def __iter__(self) -> Iterator[str]:
        return iter(self._standing.values())

    def has(self, kind: str) -> bool:
        return kind in self._standing

    def report(self, kind: str, text: str) -> None:
        self._standing[kind] = text
        if kind not in self._logged:
            self._logged.add(kind)
            log.warning("%s", text[0].upper() + text[1:])

    def clear(self, kind: str) -> None:
        self._standing.pop(kind, None)
