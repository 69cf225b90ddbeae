import random
from collections import Counter
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from epivot.recordings.pairing import Pairer, Stream

COLOUR, DEPTH = Stream
PERIOD = 33_333_333
START = 100 * 10**9


def ticks(count, period=PERIOD, offset=0, jitter=0, seed=0):
    noise = random.Random(seed)
    return [START + offset + index * period + noise.randint(-jitter, jitter) for index in range(count)]


def in_time_order(colour, depth):
    return sorted([(COLOUR, s) for s in colour] + [(DEPTH, s) for s in depth], key=lambda image: image[1])


def pair_all(images, pairer=None):
    pairer = pairer or Pairer()
    pairs = [pair for stream, stamp in images for pair in pairer.add(stream, stamp, stamp)]
    return pairs + pairer.flush()


def live(colour, depth, depth_lag_s=0.0):
    """Each frame with its latency, and the pairer, on a clock that polls exactly at the deadlines."""
    arrivals = [(s / 1e9, COLOUR, s) for s in colour] + [(s / 1e9 + depth_lag_s, DEPTH, s) for s in depth]
    pairer, timed = Pairer(), []
    for now_s, stream, stamp in [*sorted(arrivals), (1e9, None, 0)]:
        while (due_s := pairer.deadline_s) is not None and due_s < now_s:
            timed += [(pair, due_s - pair.stamp_ns / 1e9) for pair in pairer.poll(due_s)]
        if stream:
            timed += [(pair, now_s - pair.stamp_ns / 1e9) for pair in pairer.add(stream, stamp, stamp, now_s)]
    return timed, pairer


def whole(pairs):
    return [pair for pair in pairs if pair.colour is not None and pair.depth is not None]


@st.composite
def streams(draw):
    seed = draw(st.integers(0, 2**16))
    colour = ticks(25, jitter=3_000_000, seed=seed)
    period = draw(st.sampled_from([PERIOD // 2, PERIOD, 2 * PERIOD, 6 * PERIOD]))
    depth = ticks(25, period, draw(st.integers(-PERIOD, PERIOD)), jitter=3_000_000, seed=seed + 1)
    lose = random.Random(seed)
    return [[stamp for stamp in stream if lose.random() > 0.2] for stream in (colour, depth)]


@given(streams(), st.integers(0, 2**16))
def test_arrival_order_changes_nothing(both, seed):
    turns = [COLOUR] * len(both[0]) + [DEPTH] * len(both[1])
    random.Random(seed).shuffle(turns)
    sources = dict(zip(Stream, map(iter, both), strict=True))
    assert pair_all([(stream, next(sources[stream])) for stream in turns]) == pair_all(in_time_order(*both))


@given(st.lists(st.tuples(st.sampled_from(Stream), st.integers(0, 120), st.booleans()), max_size=80))
def test_any_stamps_give_ascending_frames_and_account_for_every_image(events):
    pairer, pairs = Pairer(), []
    for index, (stream, tick, poll) in enumerate(events):
        pairs += pairer.add(stream, tick * PERIOD // 2, index, index * 0.03)
        pairs += pairer.poll(index * 0.03 + 0.02) if poll else []
    pairs += pairer.flush()
    used = [image for pair in pairs for image in (pair.colour, pair.depth) if image is not None]
    assert len(set(used)) == len(used) == len(events) - pairer.dropped.total()
    assert sum(b.stamp_ns <= a.stamp_ns for a, b in pairwise(pairs)) <= pairer.restarts
    ticks_apart = (
        events[pair.colour][1] - events[pair.depth][1]
        for pair in pairs
        if None not in (pair.colour, pair.depth)
    )
    assert all(abs(apart) * PERIOD // 2 <= 50_000_000 for apart in ticks_apart)


@given(st.integers(-PERIOD // 2, PERIOD // 2), st.integers(0, 2**16))
def test_free_running_streams_are_nearly_all_paired(offset, seed):
    colour, depth = ticks(200, jitter=2_000_000, seed=seed), ticks(200, PERIOD, offset, 2_000_000, seed + 1)
    pairs = whole(pair_all(in_time_order(colour, depth)))
    assert len(pairs) >= 198
    assert all(pair.stamp_ns == pair.colour for pair in pairs)


@pytest.mark.parametrize("rate_hz", [5, 30, 60, 90])
def test_a_missing_image_never_shifts_the_pairs(rate_hz):
    stamps = ticks(40, 10**9 // rate_hz)
    pairs = pair_all(in_time_order(stamps[1:20] + stamps[21:], stamps[:30] + stamps[31:]))
    assert [pair.stamp_ns for pair in pairs] == stamps
    assert [pair.depth - pair.colour for pair in whole(pairs)] == [0] * 37


def test_a_whole_frame_leaves_with_its_second_image():
    timed, _ = live(ticks(20), ticks(20), depth_lag_s=0.004)
    assert [latency for _, latency in timed] == pytest.approx([0.004] * 20)


@pytest.mark.parametrize("every", [2, 3, 6])
def test_slower_depth_is_all_used_and_holds_colour_back_little(every):
    colour = ticks(60)
    timed, _ = live(colour, colour[::every], depth_lag_s=0.004)
    assert [pair for pair, _ in timed] == pair_all(in_time_order(colour, colour[::every]))
    assert len(whole(pair for pair, _ in timed)) == 60 // every
    assert max(latency for _, latency in timed) < 2 * PERIOD / 1e9


@pytest.mark.parametrize("stopped", Stream)
def test_frames_go_on_when_a_stream_stops_and_use_it_when_it_returns(stopped):
    stamps = ticks(90)
    broken = stamps[:30] + stamps[60:]
    timed, pairer = live(*((broken, stamps) if stopped is COLOUR else (stamps, broken)), depth_lag_s=0.004)
    assert [pair.stamp_ns for pair, _ in timed] == stamps
    assert max(latency for _, latency in timed) < 2 * PERIOD / 1e9
    assert max(latency for _, latency in timed[35:60]) < 0.005
    assert len(whole(pair for pair, _ in timed[61:])) == 29
    assert pairer.dropped.total() <= 1


def test_a_camera_without_depth_is_not_kept_waiting():
    timed, _ = live(ticks(20), [])
    assert [latency for _, latency in timed[6:]] == [0] * 14


@pytest.mark.parametrize("lag_s", [0.06, 0.12, 0.3])
def test_a_stream_that_always_lags_is_waited_for(lag_s):
    timed, _ = live(ticks(90), ticks(90), lag_s)
    assert len(whole(pair for pair, _ in timed[30:])) == 60


def test_odd_stamps_are_counted_and_cost_only_their_own_images():
    stamps = ticks(10)
    images = in_time_order(stamps, stamps)
    images[8:8] = [(COLOUR, stamps[3]), (DEPTH, stamps[1] + 5), (COLOUR, 0)]
    pairer = Pairer()
    assert [pair.stamp_ns for pair in whole(pair_all(images, pairer))] == stamps
    assert pairer.dropped == Counter({(COLOUR, "repeated"): 1, (DEPTH, "late"): 1, (COLOUR, "zero"): 1})
    assert pairer.restarts == 0


def test_time_may_start_at_zero():
    assert len(whole(pair_all(in_time_order([0, PERIOD], [0, PERIOD])))) == 2


@pytest.mark.parametrize("length", [10, 60])
def test_a_looping_bag_restarts_and_loses_nothing(length):
    stamps, pairer = ticks(length), Pairer()
    pairs = whole(pair_all(3 * in_time_order(stamps, stamps), pairer))
    assert [pair.stamp_ns for pair in pairs] == 3 * stamps
    assert pairer.restarts == 2


def test_a_stream_that_missed_the_loop_rejoins():
    stamps = ticks(90)
    pairs = pair_all(in_time_order(stamps, stamps[:20]) + in_time_order(stamps, stamps[40:]))
    assert [pair.stamp_ns for pair in whole(pairs)] == stamps[:20] + stamps[40:]


def test_one_stamp_from_the_future_does_not_stall_the_streams():
    stamps = ticks(60)
    images = in_time_order(stamps, stamps)
    images.insert(20, (COLOUR, 5 * START))
    assert [pair.stamp_ns for pair in whole(pair_all(images))][-45:] == stamps[-45:]
