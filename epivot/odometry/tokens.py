"""A frame as the network sees it, encoded only if it is ever asked about."""

from typing import Any

from epivot.frame import Frame


class Tokens:
    def __init__(self, network: Any, frame: Frame) -> None:
        self._network, self._action = network, frame.action
        self._content = frame

    def encoded(self) -> Any:
        """This also lets go of the full-size images."""
        if isinstance(self._content, Frame):
            self._content = self._network.encode(self._content)
        return self._content

    def propose_from(self, key: "Tokens") -> Any:
        return self._network.propose(key.encoded(), self.encoded(), self._action)
