from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from epivot.camera import Camera
from epivot.errors import InputError
from epivot.geometry import BODY_T_OPTICAL, exp, invert, planar_pose, yaw_rad
from epivot.recordings.pairing import Stream
from epivot.recordings.rig import Rig
from epivot.recordings.transforms import TransformTree

COLOUR = Camera.from_fov(320, 240, 60)
DEPTH = Camera.from_fov(212, 160, 88)
COLOUR_T_DEPTH = exp([0.05, 0.002, -0.004, 0.01, -0.02, 0.005])
BLACK = np.zeros((240, 320, 3), np.uint8)


def render(camera, world_T_camera):
    """A slanted wall, with a square board in front of it."""
    pixels = np.stack(np.meshgrid(np.arange(camera.width), np.arange(camera.height)), axis=-1)
    rays, origin = camera.rays(pixels) @ world_T_camera[:3, :3].T, world_T_camera[:3, 3]
    normal = np.array([0.2, 0.1, 1])
    wall, board = (2 - normal @ origin) / (rays @ normal), (0.8 - origin[2]) / rays[:, 2]
    on_board = np.abs(origin + board[:, None] * rays)[:, :2].max(axis=1) < 0.15
    return np.where(on_board, board, wall).reshape(camera.height, camera.width).astype(np.float32)


@pytest.fixture
def rig(messages):
    rig = Rig()
    rig.set_info(Stream.COLOUR, messages.info(COLOUR))
    return rig


@pytest.mark.parametrize(
    "lens", [{}, {"distortion": (-0.2, 0.05, 0.002, 0, 0)}, {"distortion": (0.1, 0, 0, 0), "fisheye": True}]
)
def test_depth_is_registered_to_colour(rig, messages, lens):
    colour = replace(COLOUR, **lens)
    rig.set_info(Stream.COLOUR, messages.info(colour))
    rig.set_info(Stream.DEPTH, messages.info(DEPTH, "depth"))
    rig.transforms.add(messages.tf("/colour", "depth", COLOUR_T_DEPTH))
    frame = rig.frame(None, messages.image(render(DEPTH, COLOUR_T_DEPTH), "32FC1", frame="depth"))
    expected = render(colour.resized(*frame.depth_m.shape[::-1]), np.eye(4))
    seen = frame.depth_m > 0
    assert frame.camera == colour
    assert seen.mean() > 0.96
    assert np.mean(np.abs(frame.depth_m - expected)[seen] < 0.01) > 0.99


def test_registered_depth_of_another_size_passes_unchanged(rig, messages):
    depth_m = render(COLOUR.resized(160, 120), np.eye(4))
    images = messages.image(BLACK, "rgb8", 10**9), messages.image(depth_m, "32FC1", 10**9 + 5_000_000)
    without_info = rig.frame(*images)
    rig.set_info(Stream.DEPTH, messages.info(COLOUR.resized(160, 120)))
    for frame in (without_info, rig.frame(*images)):
        assert np.array_equal(frame.depth_m, depth_m)
        assert (frame.stamp_ns, frame.depth_delay_s, rig.optical_frame) == (10**9, 0.005, "colour")


def test_what_registration_lacks_is_named(rig, messages):
    depth = messages.image(render(DEPTH, np.eye(4)), "32FC1", frame="depth")
    with pytest.raises(InputError, match="no camera info"):
        Rig().frame(None, depth)
    with pytest.raises(InputError, match="depth is in frame 'depth' and colour in 'colour'"):
        rig.frame(None, depth)
    rig.set_info(Stream.DEPTH, messages.info(DEPTH, "depth"))
    with pytest.raises(InputError, match="no TF from 'depth' to 'colour'"):
        rig.frame(None, depth)


def test_a_depth_camera_alone_is_its_own_reference(messages):
    rig = Rig()
    rig.set_info(Stream.DEPTH, messages.info(DEPTH, "depth"))
    frame = rig.frame(None, messages.image(render(DEPTH, np.eye(4)), "32FC1", frame="depth"))
    assert (frame.camera, rig.optical_frame) == (DEPTH, "depth")


def test_calibration_follows_a_resized_image_but_not_another_shape(rig, messages):
    assert rig.frame(messages.image(BLACK[::2, ::2], "rgb8"), None).camera == COLOUR.resized(160, 120)
    with pytest.raises(InputError, match="colour is 320×180, but its calibration is 320×240"):
        rig.frame(messages.image(BLACK[:180], "rgb8"), None)


def test_empty_camera_info_leaves_the_last_good_one(rig, messages):
    with pytest.raises(InputError):
        rig.set_info(Stream.COLOUR, replace(messages.info(DEPTH), width=0))
    assert rig.frame(messages.image(BLACK, "rgb8"), None).camera == COLOUR


def test_transforms_are_found_across_branches_and_survive_a_loop(messages):
    tree, link_T_colour = TransformTree(), exp([1, 2, 3, 0.3, 0.2, 0.1])
    tree.add(messages.tf("link", "colour", link_T_colour))
    assert tree.lookup("colour", "depth") is None
    tree.add(messages.tf("link", "depth", COLOUR_T_DEPTH))
    np.testing.assert_allclose(
        tree.lookup("colour", "depth"), invert(link_T_colour) @ COLOUR_T_DEPTH, atol=1e-12
    )
    tree.add(messages.tf("colour", "link", np.eye(4)))
    assert tree.lookup("colour", "elsewhere") is None


def test_aligned_depth_whose_camera_info_states_no_distortion_is_left_as_it_is(rig, messages):
    rig.set_info(Stream.COLOUR, messages.info(replace(COLOUR, distortion=(-0.2, 0.05, 0, 0, 0))))
    rig.set_info(Stream.DEPTH, messages.info(COLOUR))
    depth_m = render(COLOUR, np.eye(4))
    assert np.array_equal(rig.frame(None, messages.image(depth_m, "32FC1")).depth_m, depth_m)


def test_depth_that_misses_the_colour_view_is_refused(rig, messages):
    rig.set_info(Stream.DEPTH, messages.info(DEPTH, "depth"))
    rig.transforms.add(messages.tf("colour", "depth", exp([15, 0, 0, 0, 0, 0])))  # millimetres, as metres
    with pytest.raises(InputError, match="no depth lands in the colour image: check the TF"):
        rig.frame(None, messages.image(render(DEPTH, np.eye(4)), "32FC1", frame="depth"))


def test_clipped_depth_is_left_out_before_it_is_registered(rig, messages):
    rig.set_info(Stream.DEPTH, messages.info(DEPTH, "depth"))
    rig.transforms.add(messages.tf("colour", "depth", COLOUR_T_DEPTH))
    true_m = render(DEPTH, COLOUR_T_DEPTH)
    clipped, open_ended = (
        rig.frame(
            None, messages.image(np.where(true_m < 2, true_m, np.float32(beyond)), "32FC1", frame="depth")
        )
        for beyond in (2, np.inf)
    )
    assert np.mean(clipped.depth_m != open_ended.depth_m) < 0.001


def test_a_joint_is_read_at_the_stamp_and_a_clock_may_jump_back(messages):
    tree, second = TransformTree(), 10**9
    for tenth in (100, 102, 101):
        tree.add(messages.tf("base", "head", planar_pose(0, 0, tenth - 100), tenth * second // 10))
    angles = [yaw_rad(tree.lookup("base", "head", round(at * second))) for at in (9, 10.05, 10.175, 11)]
    assert angles == pytest.approx([0, 0.5, 1.75, 2])
    assert [tree.lag_ns("head", "base", at * second) for at in (10, 11)] == [0, 0.8 * second]
    tree.add(messages.tf("base", "head", planar_pose(0, 0, 0.3), second))
    assert yaw_rad(tree.lookup("base", "head", 10 * second)) == pytest.approx(0.3)


def tilted(pitch_deg, roll_deg=0):
    return exp([0, 0, 0, 0, np.radians(pitch_deg), 0]) @ exp([0, 0, 0, np.radians(roll_deg), 0, 0])


@pytest.mark.parametrize(
    ("frame", "body_axes", "body", "in_urdf"),
    [
        ("camera_link", True, tilted(0), False),
        ("camera_link", True, tilted(15), False),
        ("camera", True, tilted(-30), False),
        ("camera", True, tilted(60), False),
        ("camera_link", True, tilted(90), True),
        ("rgb_camera_link", False, tilted(15), False),
        ("rgb_camera_link", False, tilted(-45), False),
        ("rgb_camera_link", False, tilted(20, 90), False),
        ("rgb_camera_link", False, tilted(0, 180), False),
        ("ceiling_optical_frame", False, tilted(-90), False),
        ("ceiling", False, tilted(-90), True),
    ],
)
def test_the_mount_is_of_an_optical_frame_whatever_the_images_name(messages, frame, body_axes, body, in_urdf):
    rig = Rig()
    rig.set_info(Stream.COLOUR, messages.info(COLOUR, frame))
    link, optical = (frame, "unused") if body_axes else ("link", frame)
    if in_urdf:
        rig.transforms.add(messages.tf("base", link, body))
        rig.transforms.add(messages.tf(link, optical, BODY_T_OPTICAL))
    else:
        rig.transforms.add(messages.tf("base", frame, body if body_axes else body @ BODY_T_OPTICAL))
    np.testing.assert_allclose(rig.mount("base"), body @ BODY_T_OPTICAL, atol=1e-9)


@pytest.mark.parametrize(
    ("chain", "base"),
    [
        ("map odom base_footprint base_link lens", "base_footprint"),
        ("world odom_combined torso head lens", "torso"),
        ("r1/odometry r1/rover lens", "r1/rover"),
        ("start chassis lens", "chassis"),
        ("odom lens", None),
    ],
)
def test_the_robots_base_is_found_among_other_names(messages, chain, base):
    tree = TransformTree()
    for parent, child in pairwise(chain.split()):
        tree.add(messages.tf(parent, child, np.eye(4)))
    assert tree.robot_base("lens") == base
