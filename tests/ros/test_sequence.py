"""The order in which vot_node takes several cameras' frames, and when it goes on without any."""

from vot_node.sequence import Sequence

MS = 1_000_000
START = 10**11


def play(arrivals, reorders=True):
    """Each arrival is a camera and a stamp in ms. Gives what is tracked: camera, stamp, whether published."""
    sequence = Sequence(reorders)
    turns = [turn for camera, ms in arrivals for turn, _ in sequence.add(camera, START + ms * MS, None, None)]
    return sequence, [(turn.camera, (turn.stamp_ns - START) // MS, turn.is_output) for turn in turns]


def arriving(first, second, second_earlier_ms=0):
    """By the time of arrival."""
    times = [(ms, 0, ms) for ms in first] + [(ms - second_earlier_ms, 1, ms) for ms in second]
    return [(camera, ms) for _, camera, ms in sorted(times)]


def test_a_quicker_second_camera_waits_for_the_first_which_alone_is_published():
    first, second = range(0, 2000, 50), range(320, 1900, 33)
    sequence, turns = play(arriving(first, second, second_earlier_ms=200))
    assert [ms for _, ms, _ in turns] == sorted([*first, *second])
    assert [ms for _, ms, published in turns if published] == list(first) and not sequence.dropped


def test_the_second_camera_is_published_while_the_first_is_silent():
    first, second = [*range(0, 500, 50), *range(1500, 2000, 50)], range(20, 1950, 50)
    for reorders in (True, False):
        _, turns = play(arriving(first, second), reorders)
        published = [ms for _, ms, is_output in turns if is_output]
        assert len(turns) == len(first) + len(second)
        assert published == sorted(set(published)) and set(first) < set(published)
        assert set(range(670, 1500, 50)) < set(published) and not set(range(1520, 2000, 50)) & set(published)


def test_a_camera_on_another_clock_is_dropped_and_costs_the_first_nothing():
    for offset_ms in (-60_000, 60_000):
        sequence, turns = play([each for ms in range(0, 5000, 50) for each in ((0, ms), (1, ms + offset_ms))])
        assert turns == [(0, ms, True) for ms in range(0, 5000, 50)]
        assert sequence.dropped[1] > 30


def test_a_clock_that_jumps_back_is_followed():
    lap = arriving(range(0, 2000, 50), range(20, 1950, 50))
    _, turns = play(lap + lap)
    assert turns[: len(lap)] == turns[len(lap) :] == [(camera, ms, camera == 0) for camera, ms in lap]


def test_it_coasts_only_while_the_aids_go_on_and_stays_behind_the_images_that_return():
    sequence, lag_ms = Sequence(reorders=True), 80
    assert sequence.blind_stamp(START) is None
    for ms in range(0, 500, 50):
        sequence.add(0, START + ms * MS, None, START + (ms + lag_ms) * MS)
        assert sequence.blind_stamp(START + (ms + lag_ms + 40) * MS) is None
    stamps = [sequence.blind_stamp(START + ms * MS) for ms in range(550, 1001, 50)]
    assert [(at_ns - START) // MS for at_ns in stamps if at_ns] == list(range(670, 921, 50))
    assert sequence.blind_stamp(START + 1000 * MS) is None
    ((turn, _),) = sequence.add(0, START + 950 * MS, None, START + 1030 * MS)
    assert turn.is_output
    # A simulator's discrete action: a second of samples at once, and then the image.
    assert sequence.blind_stamp(START + 2030 * MS) is sequence.blind_stamp(START + 2030 * MS) is None
