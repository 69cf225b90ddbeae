import numpy as np

from epivot.odometry.intruders import Intruders

LENS, PERIOD_S = (60.0, 60.0, 39.5, 29.5), 1 / 15
ROOM = np.maximum(1 / 4, (np.arange(60) - 29.5) / 60 / 0.9)[:, None].repeat(80, 1).astype(np.float32)


def with_person(left):
    """They stand on the floor, two metres away."""
    inverse_depth = ROOM.copy()
    inverse_depth[:, max(left, 0) : left + 20] = np.maximum(1 / 2, ROOM[:, :1])
    return inverse_depth


def masks(images):
    intruders, found = Intruders(), []
    for image in images:
        found.append(intruders.find(image, LENS, np.eye(4), PERIOD_S))
        intruders.remember(image, np.eye(4), placed=True)
    return found


def test_a_walker_is_cut_out_whole_but_not_the_floor_under_them():
    lefts = range(-19, 50)
    for left, moving in list(zip(lefts, masks([ROOM, *map(with_person, lefts)])[1:], strict=True))[25:]:
        assert moving[:50, left + 1 : left + 19].mean() > 0.95
        assert not moving[:, : left - 1].any() and not moving[:, left + 21 :].any()


def test_one_who_stands_becomes_scenery_and_is_found_again_on_leaving():
    found = masks([ROOM, *map(with_person, [*range(-18, 30, 2), *[30] * 40, 32, 34, 36, 38, 40])])
    assert found[30] is not None and found[64] is None
    assert found[-1][:50, 52:58].all()


def test_a_whole_new_scene_is_not_an_intruder():
    assert all(moving is None for moving in masks([ROOM] * 5 + [2 * ROOM] * 5))
