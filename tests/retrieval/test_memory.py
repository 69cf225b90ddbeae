import numpy as np
import pytest

from epivot.camera import Camera
from epivot.frame import Frame
from epivot.geometry import camera_mount, invert, planar_pose, transform, yaw_rad
from epivot.retrieval.memory import ObjectMemory
from epivot.retrieval.placement import locate, object_points, place

CAMERA, BOX = Camera.from_fov(320, 240, 70), (180, 100, 220, 140)


def frame(stamp_ns=0, object_m=1.5, wall_m=3.0, shrink=1):
    depth_m = np.full((240, 320), wall_m, np.float32)
    depth_m[100:140, 180:220] = object_m
    return Frame(stamp_ns, CAMERA, depth_m=depth_m[::shrink, ::shrink])


@pytest.mark.parametrize("shrink", [1, 2])
def test_a_loose_box_places_the_object_and_not_the_wall(shrink):
    loose, surface = (165, 85, 240, 150), 1.5 * CAMERA.rays([199.5, 119.5])[0]
    assert np.linalg.norm(locate(frame(shrink=shrink), loose) - surface) < 0.08
    assert set(object_points(frame(shrink=shrink), loose)[:, 2]) == {1.5}


def test_without_depth_there_is_no_place():
    assert locate(frame(object_m=0), BOX) is None
    assert locate(frame(), (400, 0, 500, 50)) is None
    assert locate(Frame(0, CAMERA, np.zeros((240, 320, 3), np.uint8)), BOX) is None


def test_sightings_in_one_place_are_one_object_and_in_two_places_two():
    memory = ObjectMemory()
    for stamp_ns, x in enumerate([1.0, 4.0, 1.1, 4.1]):
        memory.observe("mug", np.array([x, 0, 0]), stamp_ns)
    assert [(one.position_m[0], one.stamp_ns, one.sightings) for one in memory.objects] == [
        (1.05, 2, 2),
        (4.05, 3, 2),
    ]


def test_two_that_are_seen_together_stay_two_however_close():
    memory = ObjectMemory()
    for stamp_ns in range(3):
        ids = [memory.observe("can", np.array([x, 0, 0]), stamp_ns).id for x in (0.0, 0.08)]
        assert ids == [0, 1]


def test_an_object_found_in_two_pieces_is_one():
    memory = ObjectMemory()
    memory.observe("ball", np.array([0, 0, 0.17]), 0, size_m=0.4)
    memory.observe("ball", np.array([0, 0, 0.33]), 0, size_m=0.24)
    assert len(memory.objects) == 1


def test_depth_from_behind_a_remembered_object_is_its_background():
    memory, here, later = ObjectMemory(), np.eye(4), frame(stamp_ns=1)
    memory.observe("mug", locate(frame(), BOX), 0)
    assert memory.is_in_front("mug", later, here, BOX, 3.0)
    assert not memory.is_in_front("mug", later, here, BOX, 1.6)
    assert not memory.is_in_front("can", later, here, BOX, 3.0)
    assert not memory.is_in_front("mug", later, here, (100, 100, 140, 140), 3.0)
    assert not memory.is_in_front("mug", frame(), here, BOX, 3.0)  # both show in one frame


@pytest.mark.parametrize(("now_m", "kept"), [(3.0, False), (1.5, True), (0.8, True), (0.0, True)])
def test_an_object_is_forgotten_only_when_its_place_is_seen_empty(now_m, kept):
    memory = ObjectMemory()
    memory.observe("mug", locate(frame(), BOX), 0, size_m=0.26)
    memory.observe("behind the camera", np.array([0, 0, -1.0]), 0)
    for stamp_ns in (1, 2, 3):
        assert len(memory.objects) == 2
        memory.forget_absent(frame(stamp_ns, object_m=now_m), np.eye(4))
    assert [one.name for one in memory.objects] == ["mug"] * kept + ["behind the camera"]


def test_restored_objects_are_seen_again_and_their_ids_are_not_given_out():
    earlier, memory = ObjectMemory(), ObjectMemory()
    for x in range(3):
        earlier.observe("mug", np.array([x, 0, 0]), 0)
    memory.restore(earlier.objects[1:])
    assert [memory.observe("mug", np.array([x, 0, 0]), 1).id for x in (2, 0)] == [2, 3]


@pytest.mark.parametrize("heading_rad", [0.0, 0.5, -1.0])
def test_a_box_on_a_table_gets_its_heading_its_sides_and_an_honest_covariance(heading_rad):
    random, sides_m = np.random.default_rng(0), np.array([0.3, 0.1, 0.08])
    top, front = (random.uniform(-0.5, 0.5, (600, 3)) * sides_m for _ in range(2))
    top[:, 2], front[:, 1] = sides_m[2] / 2, -sides_m[1] / 2
    table = random.uniform(-0.2, 0.2, (600, 3)) * (1, 1, 0) - (0, 0, sides_m[2] / 2)
    odom_T_box, odom_T_camera = planar_pose(1, 0, heading_rad), camera_mount(0.7, 0.6)
    points = transform(invert(odom_T_camera) @ odom_T_box, np.vstack([top, front, table]))

    box = place(points, odom_T_camera[2, :3]).transformed(odom_T_camera)
    assert abs(np.sin(yaw_rad(box.pose) - heading_rad)) < 0.1 and box.rotation[2, 2] == pytest.approx(1)
    assert box.extents_m == pytest.approx(sides_m, abs=0.025)
    error_m = box.position_m - odom_T_box[:3, 3]
    assert error_m @ np.linalg.solve(box.covariance, error_m) < 7.8  # the 95 % region
    assert (
        0.01**2 < np.linalg.eigvalsh(box.covariance).min() < np.linalg.eigvalsh(box.covariance).max() < 0.1**2
    )
    assert np.linalg.eigvalsh(box.pose_covariance).min() > 0
