from dataclasses import replace

import numpy as np
import pytest

from epivot.geometry import planar_pose, transform
from epivot.mapping import Map, MapFile
from epivot.mapping.objects import ObjectPlaces
from epivot.retrieval.memory import ObjectMemory


def see(places, frame, map_T_camera, name, at_s):
    """An object a metre ahead of the camera, as a node that has just started would remember it."""
    memory, frame = ObjectMemory(), replace(frame, stamp_ns=round(at_s * 1e9))
    places.recall(memory)
    seen = memory.observe(name, transform(map_T_camera, [0, 0, 1]), frame.stamp_ns)
    seen = replace(seen, extents_m=np.array([0.1, 0.08, 0.05]), rotation=map_T_camera[:3, :3])
    places.remember([*(one for one in memory.objects if one.id != seen.id), seen], frame, map_T_camera)
    places.save()
    return seen


def test_an_object_outlasts_a_restart_under_another_localiser_with_its_time_and_picture(home, tmp_path):
    for at_s in (5, 9):
        with MapFile(tmp_path / "places", create=True) as file:
            seen = see(ObjectPlaces(file), home.frames[0], home.poses[0], "mug's <b>", at_s)
    with MapFile(tmp_path / "places") as file:
        (found,) = (places := ObjectPlaces(file)).objects()
        assert (found.id, found.name, found.stamp_ns, found.sightings) == (seen.id, "mug's <b>", 9 * 10**9, 2)
        assert found.position_m == pytest.approx(seen.position_m)
        assert np.allclose(found.extents_m, seen.extents_m) and np.allclose(found.rotation, seen.rotation)
        picture, middle = places.picture(found.id), home.frames[0].rgb[60:120, 130:190]
        assert picture.mean((0, 1)) == pytest.approx(middle.mean((0, 1)), abs=5)


def test_an_object_moves_with_its_keyframe_when_another_process_closes_a_loop(home, own_copy):
    with Map(own_copy, growing=True) as map_, MapFile(own_copy) as file:
        places = ObjectPlaces(file)
        seen = see(places, home.frames[0], map_.poses[-1], "mug", 1)
        map_.move(np.arange(len(map_)) > 3, correction := planar_pose(0.5, 0.2, 0.1))
        map_.save()
        assert places.objects()[0].position_m == pytest.approx(transform(correction, seen.position_m))


def test_two_sightings_that_a_loop_brings_together_are_one_object(home, own_copy):
    with Map(own_copy, growing=True) as map_:
        places, last = ObjectPlaces(map_.file), len(map_) - 1
        see(places, home.frames[0], map_.poses[0], "mug", 1)
        later = see(places, home.frames[0], map_.poses[last], "mug", 100)
        assert len(places.objects()) == 2
        map_.move(np.arange(len(map_)) == last, map_.poses[0] @ np.linalg.inv(map_.poses[last]))
        map_.save()
        assert [one.id for one in places.objects()] == [later.id]


def test_a_forgotten_object_is_gone_and_its_id_is_not_used_again(home, tmp_path):
    with MapFile(tmp_path / "places", create=True) as file:
        first = see(places := ObjectPlaces(file), home.frames[0], home.poses[0], "mug", 1)
        places.clear()
        assert ObjectPlaces(file).objects() == []
        assert see(ObjectPlaces(file), home.frames[0], home.poses[0], "mug", 2).id > first.id
