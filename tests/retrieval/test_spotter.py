import math
from dataclasses import replace

import cv2
import numpy as np
import pytest

from epivot.camera import Camera
from epivot.frame import Frame
from epivot.geometry import exp, planar_pose
from epivot.retrieval.boxes import overlap
from epivot.retrieval.proposals import find_candidates
from epivot.retrieval.spotter import Spotter
from epivot.sim import BuiltinSimulator, SensorFaults, SimulatorSettings, on_floor, photograph

NAMES = ("beach_ball", "cereal_box", "rubber_duck", "traffic_cone")


@pytest.fixture(scope="module")
def simulator():
    return BuiltinSimulator(SimulatorSettings(home=2, camera="challenge", colour=SensorFaults(noise=0.2)))


@pytest.fixture(scope="module")
def sights(simulator):
    """For each object: where it is, and the robot's pose and observation where most of it shows."""
    found = {}
    for placed in (one for one in simulator.objects if one.name in NAMES):
        poses = [on_floor((*placed.position_m[:2], 0), turn) @ planar_pose(-1.6, 0, 0) for turn in range(6)]
        poses = [pose for pose in poses if simulator.floor.main.is_free(pose[:3, 3])]
        shown = [
            (simulator.render(pose @ simulator.base_T_camera).instance == placed.instance).sum()
            for pose in poses
        ]
        simulator.reset(pose := poses[shown.index(max(shown))])
        found[placed.name] = placed.position_m, pose @ simulator.base_T_camera, simulator.observe()
    return found


@pytest.fixture
def spotter(identifier, views):
    for name in NAMES:
        for view in views(name)[::2]:
            identifier.enrol(name, view)
    return Spotter(identifier)


def test_what_stands_out_in_depth_is_a_candidate(sights):
    for name, (_, _, seen) in sights.items():
        assert max(overlap(box, seen.boxes[name]) for box in find_candidates(seen.frame)) > 0.5


@pytest.mark.parametrize("quarters", [1, 2, 3])
@pytest.mark.slow
def test_a_rolled_camera_names_and_places_as_an_upright_one(spotter, sights, quarters):
    _, world_T_camera, seen = sights["cereal_box"]
    [upright] = Spotter(spotter.identifier).look(seen.frame, world_T_camera)
    rgb, depth_m = (
        np.ascontiguousarray(np.rot90(image, quarters)) for image in (seen.frame.rgb, seen.frame.depth_m)
    )
    (height, width), focal_px = depth_m.shape, seen.frame.camera.fx
    frame = Frame(
        0, Camera(width, height, focal_px, focal_px, (width - 1) / 2, (height - 1) / 2), rgb, depth_m
    )
    pose = world_T_camera @ exp([0, 0, 0, 0, 0, quarters * math.pi / 2])
    [searched] = Spotter(spotter.identifier).look(frame, pose)
    [boxed] = Spotter(spotter.identifier).look(frame, pose, [searched.box])
    assert searched.identification.object == boxed.identification.object == "cereal_box"
    assert math.dist(searched.remembered.position_m, upright.remembered.position_m) < 0.03


@pytest.mark.slow
def test_live_enrolment_collects_the_sides_that_a_turning_object_shows(identifier):
    sides, spotter = photograph("toy_truck", sides=36, size_px=112)[::2], Spotter(identifier)

    def frame(number, side):
        rgb = np.full((240, 320, 3), side[0, 0], np.uint8)
        left, top = 160 - side.shape[1] // 2, 120 - len(side) // 2
        rgb[top : top + len(side), left : left + side.shape[1]] = side
        return Frame(number * 3 * 10**8, Camera.from_fov(320, 240, 60), rgb), (
            left,
            top,
            left + side.shape[1],
            top + len(side),
        )

    enrolment = spotter.enrol("truck", *frame(0, sides[0]))
    for number, side in enumerate(sides[1:8], 1):
        spotter.look(frame(number, side)[0])
    assert 2 <= enrolment.views == identifier.gallery.objects()["truck"] < 8 and not enrolment.finished
    spotter.look(frame(20, photograph("rubber_duck", 1, 112)[0])[0])
    assert enrolment.finished and enrolment.views == identifier.gallery.objects()["truck"]
    assert spotter.enrol("lorry", *frame(21, sides[0])).also_enrolled_as == "truck"


@pytest.mark.slow
def test_objects_are_named_and_remembered_where_they_are(spotter, sights):
    for number, (_, world_T_camera, seen) in enumerate(sights.values()):
        for look in range(3):
            spotter.look(replace(seen.frame, stamp_ns=number * 10**10 + look * 10**8), world_T_camera)
    assert sorted(one.name for one in spotter.memory.objects) == sorted(NAMES)
    assert max(math.dist(one.position_m, sights[one.name][0]) for one in spotter.memory.objects) < 0.1


def test_a_followed_object_is_described_again_only_when_stale_or_the_gallery_changes(
    spotter, sights, views, described
):
    _, _, seen = sights["rubber_duck"]

    def look(seconds):
        described.clear()
        [spotted] = spotter.look(
            replace(seen.frame, stamp_ns=int(seconds * 1e9)), boxes=[seen.boxes["rubber_duck"]]
        )
        return spotted.track, spotted.identification.object, len(described)

    assert [look(seconds)[2] for seconds in (0, 0.7, 1.4, 2.1, 2.8)] == [1, 0, 0, 1, 0]
    assert look(3) == (0, "rubber_duck", 0)
    spotter.identifier.gallery.remove(["rubber_duck"])
    assert look(3.1) == (0, None, 1)


def test_a_name_does_not_pass_to_another_object_in_the_same_box(spotter, sights, views):
    _, _, seen = sights["rubber_duck"]
    x0, y0, x1, y1 = box = seen.boxes["rubber_duck"]
    swapped = seen.frame.rgb.copy()
    swapped[y0:y1, x0:x1] = cv2.resize(views("beach_ball")[2], (x1 - x0, y1 - y0))
    frames = seen.frame, replace(seen.frame, rgb=swapped, stamp_ns=seen.frame.stamp_ns + 1)
    names = [spotter.look(frame, boxes=[box])[0].identification.object for frame in frames]
    assert names == ["rubber_duck", "beach_ball"]


def test_the_budget_spreads_new_boxes_over_frames(spotter, sights, described):
    _, _, seen = sights["rubber_duck"]
    boxes = [(x, 50, x + 60, 150) for x in range(0, 500, 100)]
    described.clear()
    assert [len(spotter.look(replace(seen.frame, stamp_ns=n), None, boxes, budget=2)) for n in range(3)] == [
        2,
        4,
        5,
    ]
    assert len(described) == 5


def test_between_searches_a_named_box_moves_with_the_image(spotter, sights, views, described):
    frame = replace(sights["cereal_box"][2].frame, stamp_ns=0)
    [found] = spotter.look(frame)
    described.clear()
    for number in range(1, 6):
        rgb, depth_m = (np.roll(image, 9 * number, axis=1) for image in (frame.rgb, frame.depth_m))
        [moved] = spotter.follow(replace(frame, stamp_ns=number * 10**8, rgb=rgb, depth_m=depth_m))
        assert moved.box == pytest.approx(np.add(found.box, [9 * number, 0] * 2), abs=2)
    assert (moved.track, moved.identification.object) == (found.track, "cereal_box")
    assert moved.placement.position_m[2] == pytest.approx(found.placement.position_m[2], abs=0.05)
    assert not described

    x0, y0, x1, y1 = map(round, moved.box)
    rgb[y0:y1, x0:x1] = cv2.resize(views("beach_ball")[2], (x1 - x0, y1 - y0))
    assert not spotter.follow(replace(frame, stamp_ns=6 * 10**8, rgb=rgb, depth_m=depth_m))


def test_a_removed_object_is_followed_no_further(spotter, sights):
    frame = replace(sights["cereal_box"][2].frame, stamp_ns=0)
    assert spotter.look(frame) and spotter.follow(replace(frame, stamp_ns=1))
    spotter.identifier.gallery.remove(["cereal_box"])
    assert not spotter.follow(replace(frame, stamp_ns=2))
