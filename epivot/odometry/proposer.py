"""Asks the network about pairs of frames, and encodes a frame only if it is ever asked about."""

from functools import cached_property

from epivot.frame import Frame
from epivot.odometry.preprocess import View, prepare
from epivot.odometry.propose import Encoding, Proposal, Vot


class Proposer:
    """One frame, as the network sees it."""

    def __init__(self, network: Vot, frame: Frame, number: int) -> None:
        self._network, self.action, self._number = network, frame.action, number
        self._content: Frame | View = frame

    def shrink(self) -> View:
        """This lets go of the full-size images."""
        if isinstance(self._content, Frame):
            self._content = prepare(self._content, self._network.view_settings)
        return self._content

    def propose_from(self, key: "Proposer") -> Proposal:
        action = self.action if key._number == self._number - 1 else None  # it tells of one step only
        return self._network.propose(key._encoding, self._encoding, action)

    @cached_property
    def _encoding(self) -> Encoding:
        return self._network.encode_view(self.shrink())
