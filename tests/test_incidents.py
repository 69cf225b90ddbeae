import numpy as np

from epivot.camera import Camera
from epivot.frame import Frame, Sensors
from epivot.incidents import MOST_SHOWN, Incidents
from epivot.odometry import Estimate, Reason, Source, State

CAMERA, RGB = Camera.from_fov(8, 6, 70), np.zeros((6, 8, 3), np.uint8)
LETTERS = {
    ".": {},
    "c": {"state": State.COASTING, "reason": Reason.BLANK},
    "m": {"state": State.LOST, "reason": Reason.NO_MATCH, "mask": np.ones((2, 2), bool)},
    "w": {"rejected": (Source.WHEELS,)},
    "n": {"rejected": (Source.NETWORK,)},
    "r": {"sensors": Sensors.RGB},
}


def incidents_of(letters):
    """A letter a frame, at 10 Hz."""
    incidents, none = Incidents(), np.zeros((6, 6))
    for index, letter in enumerate(letters):
        fields = {"state": State.TRACKING, "sensors": Sensors.RGBD, **LETTERS[letter]}
        estimate = Estimate(
            index * 10**8, np.eye(4), none, none[0], none, scale_measured=True, keyframe=False, **fields
        )
        incidents.add(Frame(estimate.stamp_ns, CAMERA, RGB), estimate)
    return incidents


def test_a_short_pause_does_not_end_an_incident_and_its_most_masked_frame_is_kept():
    worst = incidents_of("..cc..mc.......c.ww.n").worst
    assert [(one.first, one.last, one.summary) for one in worst] == [
        (2, 7, "coasting (blank) in 3, lost (no match) in 1"),
        (15, 15, "coasting (blank) in 1"),
        (17, 18, "wheels frozen or outvoted in 2"),
    ]
    assert worst[0].view[0].stamp_ns == 6 * 10**8


def test_depth_is_missing_only_if_it_stays_away_from_a_run_that_had_it():
    assert [len(incidents_of(run)) for run in ("..r..", "rrrrrrr", "..rrrrr")] == [0, 0, 1]


def test_a_long_run_keeps_the_worst_and_counts_them_all():
    incidents = incidents_of("ccc......." + 30 * "c......." + 50 * "w")
    assert (len(incidents), len(incidents.worst)) == (32, MOST_SHOWN)
    assert incidents.worst[0].last == 2
