"""Whether the scale of colour alone may outvote the wheels.

That scale was learnt from the wheels, so it can outvote them through a slip, but not for good.
"""

from epivot.odometry import tuning

_SETTLING_M = 3 * tuning.WHEEL_STRETCH_M
_LONGEST_SLIP_M = 15 * tuning.WHEEL_STRETCH_M
_SLIP_FOR_AGREEMENT = 5  # the metres of slip that each metre of agreement lets the scale outvote


class WheelAgreement:
    def __init__(self, from_depth: bool) -> None:
        self._has_wheels = False
        self._unsettled_m = 0.0  # how far the wheels must still give a lost scale
        self._slip_m = _LONGEST_SLIP_M if from_depth else _SETTLING_M  # how far it may still outvote them

    @property
    def is_settling(self) -> bool:
        """The window is linearised at the scale that it has, so after a poor guess it is sure too soon."""
        return self._has_wheels and self._unsettled_m > 0

    def note_lost_scale(self) -> None:
        self._unsettled_m, self._slip_m = _SETTLING_M, 0.0

    def refutes_scale(self, metres: float, accepted: bool) -> bool:
        """Takes a step of the wheels. True if they have been rejected for so long that the scale is wrong."""
        self._has_wheels = True
        if self.is_settling:
            self._unsettled_m -= metres * accepted
        elif accepted:
            self._slip_m = min(self._slip_m + _SLIP_FOR_AGREEMENT * metres, _LONGEST_SLIP_M)
        else:
            self._slip_m -= metres
        if refuted := self._slip_m < 0:
            self.note_lost_scale()
        return refuted
