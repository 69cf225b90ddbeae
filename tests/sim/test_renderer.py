from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from epivot.camera import Camera
from epivot.errors import InputError
from epivot.geometry import camera_mount, exp, make_pose, planar_pose, transform
from epivot.sim import FloorMap, Mesh, Renderer, Scene
from epivot.sim.scene import join

CAMERA = Camera(64, 48, 50, 55, 30.2, 25.7)
PIXELS = np.indices((48, 64))[::-1].reshape(2, -1).T


def ground(texture=None, repeats=1.0, half_m=4.0, **more):
    uv = np.array([[0.0, 0], [1, 0], [0, 1], [1, 1]])
    vertices = np.column_stack([(2 * uv - 1) * (half_m, -half_m), np.zeros(4)])
    return Mesh(vertices, np.array([[0, 2, 1], [1, 2, 3]]), uv * repeats, np.ones((4, 3)), texture, **more)


def world_points(view, world_T_camera):
    return transform(world_T_camera, CAMERA.rays(PIXELS) * view.depth_m.reshape(-1, 1))


def ray_cast_depth(scene, world_T_camera, pixels):
    """Möller and Trumbore's test of each ray against every triangle's front."""
    vertices, faces = join(scene.meshes)
    a, b, c = vertices[faces.T].astype(float)
    offset = world_T_camera[:3, 3] - a
    normal, depths = np.cross(b - a, c - a), []
    for ray in CAMERA.rays(pixels) @ world_T_camera[:3, :3].T:
        facing, twist = np.maximum(-normal @ ray, 1e-30), np.cross(offset, ray)
        u, v, t = (
            np.einsum("ij,ij->i", *pair) / facing
            for pair in ((c - a, twist), (a - b, twist), (offset, normal))
        )
        depths.append(t[(facing > 1e-30) & (u >= 0) & (v >= 0) & (u + v <= 1) & (t > 0.01)].min())
    return depths


def test_depth_in_a_furnished_home_is_that_of_ray_casting(home, rng):
    renderer, floor = Renderer(home), FloorMap(home)
    for _ in range(4):
        pose = (
            make_pose(np.eye(3), floor.random_point(rng))
            @ camera_mount(0.7)
            @ exp([0, 0, 0, *rng.normal(size=3)])
        )
        pixels = rng.permutation(PIXELS)[:40]
        rendered = renderer.render(CAMERA, pose).depth_m[pixels[:, 1], pixels[:, 0]]
        assert rendered == pytest.approx(ray_cast_depth(home, pose, pixels), rel=1e-4)


@given(
    st.tuples(st.floats(0.05, 3.9), st.floats(0.05, 5.9), st.floats(0.05, 2.4)),
    st.tuples(*[st.floats(-3, 3)] * 3),
)
def test_a_closed_room_has_no_cracks_from_any_pose(room, position, turn):
    pose = make_pose(exp([0, 0, 0, *turn])[:3, :3], position)
    assert Renderer(room).render(CAMERA, pose).depth_m.min() > 0


def test_textures_and_colours_are_perspective_correct_on_triangles_that_reach_behind_the_camera():
    ramp = np.zeros((256, 256, 3), np.uint8)
    ramp[..., 0], ramp[..., 1], ramp[..., 2] = np.arange(256), np.arange(256)[:, None], 255
    mesh = ground(ramp)
    mesh.colours[:, 2] = mesh.uv[:, 0]
    pose = planar_pose(0.3, -0.2, 0.7) @ camera_mount(0.8, 0.8)
    view = Renderer(Scene([mesh])).render(CAMERA, pose)
    x, y, z = world_points(view, pose).T
    assert z == pytest.approx(0, abs=1e-5)
    expected = 255 * (np.column_stack([x, -y, x]) + 4) / 8
    assert np.abs(view.rgb.reshape(-1, 3) - expected).max() < 2


def test_a_fine_pattern_is_sharp_nearby_and_an_even_grey_far_away():
    chequers = np.kron(np.indices((8, 8)).sum(axis=0) % 2 * 255, np.ones((8, 8))).astype(np.uint8)
    renderer = Renderer(Scene([ground(np.dstack([chequers] * 3), repeats=100, half_m=50)]))
    near, far = (renderer.render(CAMERA, camera_mount(height, np.pi / 2)).rgb for height in (0.3, 40))
    assert (near.min(), near.max()) == (0, 255)
    assert np.abs(far - 127.5).max() < 3


def test_the_nearer_mesh_gives_its_instance_and_empty_pixels_are_zero():
    small = ground(half_m=0.5, instance=7).moved(make_pose(np.eye(3), (0, 0, 1)))
    view = Renderer(Scene([small, ground(half_m=2, instance=3)])).render(CAMERA, camera_mount(5, np.pi / 2))
    assert view.instance[25, [30, 15, 0]].tolist() == [7, 3, 0]
    assert view.depth_m[25, [30, 15, 0]] == pytest.approx([4, 5, 0])
    assert view.rgb[25, [30, 0]].tolist() == [[255] * 3, [0] * 3]


@pytest.mark.parametrize("two_sided", [False, True])
def test_only_a_two_sided_mesh_shows_from_behind(two_sided):
    view = Renderer(Scene([ground(two_sided=two_sided)])).render(CAMERA, camera_mount(-1, -np.pi / 2))
    assert view.depth_m == pytest.approx(float(two_sided))


def test_a_distorted_camera_and_a_broken_pose_are_refused(room):
    with pytest.raises(InputError, match="pinhole"):
        Renderer(room).render(replace(CAMERA, distortion=(0.1, 0, 0, 0)), np.eye(4))
    with pytest.raises(InputError, match="not finite"):
        Renderer(room).render(CAMERA, np.full((4, 4), np.nan))
