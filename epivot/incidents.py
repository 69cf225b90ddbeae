"""The stretches of a run in which tracking degraded, each with one frame to show for it."""

from collections import Counter
from dataclasses import dataclass, field

from epivot.frame import Frame, Sensors
from epivot.odometry import Estimate, Reason, Source, State

MOST_SHOWN = 8
NOT_TRACKING = "not tracking"
_MISSING = {Sensors.RGB: "no depth", Sensors.DEPTH: "no colour"}
_SAME_INCIDENT_NS = 500_000_000  # after a shorter pause it goes on
_FEWEST_MISSING = 5  # frames; most recordings have a few images without a partner


@dataclass(eq=False)
class Incident:
    kind: str
    first: int  # the frames' numbers in the run
    last: int
    last_ns: int
    causes: Counter[str] = field(default_factory=Counter)  # frames, by what happened in them
    view: tuple[Frame, Estimate] | None = None  # the frame of which most was masked

    @property
    def summary(self) -> str:
        return ", ".join(f"{cause} in {count}" for cause, count in self.causes.most_common())


class Incidents:
    """Only the worst keep their images, so a long run needs little memory."""

    def __init__(self) -> None:
        self._latest: dict[str, Incident] = {}  # by kind
        self._worst: list[Incident] = []  # of the earlier ones
        self._sensors: set[Sensors] = set()
        self._frames = self._dropped = 0

    def add(self, frame: Frame, estimate: Estimate) -> None:
        self._sensors.add(estimate.sensors)
        for kind, cause in _troubles(estimate).items():
            incident = self._latest.get(kind)
            if incident is None or not self._continues(incident, frame.stamp_ns):
                self._retire(incident)
                incident = self._latest[kind] = Incident(kind, self._frames, self._frames, frame.stamp_ns)
            incident.last, incident.last_ns = self._frames, frame.stamp_ns
            incident.causes[cause] += 1
            if incident.view is None or estimate.masked > incident.view[1].masked:
                incident.view = frame, estimate
        self._frames += 1

    def __len__(self) -> int:
        return self._dropped + len(self._candidates())

    @property
    def worst(self) -> list[Incident]:
        """In the order in which they began."""
        return sorted(_ranked(self._candidates())[:MOST_SHOWN], key=lambda incident: incident.first)

    def _continues(self, incident: Incident, stamp_ns: int) -> bool:
        return incident.last == self._frames - 1 or 0 <= stamp_ns - incident.last_ns <= _SAME_INCIDENT_NS

    def _candidates(self) -> list[Incident]:
        return self._worst + list(filter(self._matters, self._latest.values()))

    def _retire(self, incident: Incident | None) -> None:
        if incident and self._matters(incident):
            ranked = _ranked([*self._worst, incident])
            self._worst, self._dropped = ranked[:MOST_SHOWN], self._dropped + len(ranked[MOST_SHOWN:])

    def _matters(self, incident: Incident) -> bool:
        """A sensor that the run never had is not missing."""
        missing = incident.kind in _MISSING.values()
        return not missing or (len(self._sensors) > 1 and incident.causes.total() >= _FEWEST_MISSING)


def _troubles(estimate: Estimate) -> dict[str, str]:
    """What happened in a frame, by the kind of incident. The network only proposes, and is often outvoted."""
    troubles = {
        source.value: f"{source.value} frozen or outvoted"
        for source in estimate.rejected
        if source is not Source.NETWORK
    }
    if estimate.state is not State.TRACKING:
        troubles[NOT_TRACKING] = f"{estimate.state.value} ({estimate.reason.value})"
    if estimate.reason is not Reason.BLANK and (missing := _MISSING.get(estimate.sensors)):
        troubles[missing] = missing
    return troubles


def _ranked(incidents: list[Incident]) -> list[Incident]:
    return sorted(incidents, key=lambda one: (one.kind != NOT_TRACKING, -one.causes.total()))
