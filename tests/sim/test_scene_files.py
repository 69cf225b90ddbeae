from dataclasses import replace

import numpy as np
import pytest
import trimesh

from epivot.camera import Camera
from epivot.errors import InputError
from epivot.geometry import camera_mount, make_pose, planar_pose
from epivot.sim import FloorMap, Renderer, generate_home, load_scene
from epivot.sim.homes.materials import Material
from epivot.sim.homes.shapes import Piece
from epivot.sim.scene import bounds
from epivot.sim.scene_files import save_glb

Y_UP_T_Z_UP = make_pose([[1, 0, 0], [0, 0, 1], [0, -1, 0]], [0, 0, 0])
CAMERA = Camera.from_fov(96, 64, 70)


def assert_up_is_found(meshes, path):
    for shift in ((0, 0, 0), (-7, -4, 0), (30, 20, -1.4)):
        shifted = [mesh.moved(make_pose(np.eye(3), shift)) for mesh in meshes]
        for file_T_world in (np.eye(4), Y_UP_T_Z_UP):
            save_glb([replace(mesh, texture=None).moved(file_T_world) for mesh in shifted], path)
            scene = load_scene(path)
            assert np.array(bounds(scene.meshes)) == pytest.approx(np.array(bounds(shifted)), abs=1e-3)
            assert scene.floor_z_m == pytest.approx(shift[2], abs=0.04)


@pytest.mark.parametrize("seed", [1, 3])
def test_either_axis_is_found_to_be_up_in_generated_buildings(seed, tmp_path):
    assert_up_is_found(generate_home(seed).meshes, tmp_path / "scene.glb")


@pytest.mark.parametrize("name", ["small_house", "small_warehouse", "hospital"])
def test_either_axis_is_found_to_be_up_in_real_buildings(data, name, tmp_path):
    assert_up_is_found(load_scene(data / "scenes" / f"{name}.glb").meshes, tmp_path / "scene.glb")


def test_a_shape_that_could_stand_either_way_needs_the_axis_named(tmp_path):
    cube = Piece()
    cube.box(Material(), (4, 4, 4), (0, 0, -2))
    save_glb(cube.meshes, tmp_path / "cube.glb")
    with pytest.raises(InputError, match="cannot tell which axis"):
        load_scene(tmp_path / "cube.glb")
    assert load_scene(tmp_path / "cube.glb", "y").floor_z_m == pytest.approx(2)


def test_a_saved_home_looks_the_same(home, tmp_path, rng):
    home = replace(home, meshes=[replace(mesh, colours=mesh.colours.clip(0, 1)) for mesh in home.meshes])
    save_glb(home.meshes, tmp_path / "home.glb")
    pose = planar_pose(*FloorMap(home).random_point(rng)[:2], 1) @ camera_mount(0.9)
    before, after = (
        Renderer(scene).render(CAMERA, pose) for scene in (home, load_scene(tmp_path / "home.glb"))
    )
    assert after.depth_m == pytest.approx(before.depth_m, abs=1e-4)
    assert np.abs(after.rgb - before.rgb.astype(int)).mean() < 0.5


def test_nodes_are_placed_and_a_mirrored_one_still_faces_out(tmp_path):
    slab = trimesh.creation.box((6, 6, 0.2))
    slab.visual = trimesh.visual.TextureVisuals(
        uv=np.zeros((8, 2)), material=trimesh.visual.material.PBRMaterial(baseColorFactor=(255, 0, 0, 255))
    )
    scene = trimesh.Scene()
    scene.add_geometry(slab, transform=make_pose(np.diag([-1, 1, 1]), (0, 0, 1)))
    scene.export(tmp_path / "slab.glb")
    loaded = load_scene(tmp_path / "slab.glb")
    view = Renderer(loaded).render(CAMERA, camera_mount(3, np.pi / 2))
    assert (loaded.floor_z_m, view.depth_m[32, 48]) == pytest.approx((1.1, 1.9))
    assert view.rgb[32, 48].tolist() == [255, 0, 0]


@pytest.mark.parametrize("suffix", [".ply", ".obj", ".glb"])
def test_vertex_colours_of_a_scan_are_drawn(tmp_path, suffix):
    slab = trimesh.creation.box((6, 6, 0.2))
    slab.visual.vertex_colors = (10, 200, 30, 255)
    slab.export(tmp_path / f"scan{suffix}")
    view = Renderer(load_scene(tmp_path / f"scan{suffix}")).render(CAMERA, camera_mount(3, np.pi / 2))
    assert view.rgb[32, 48].tolist() == [10, 200, 30]


def test_files_that_cannot_be_used_say_why(room, room_file, tmp_path):
    packed = room_file.read_bytes().replace(b'["KHR_materials_unlit"]', b'["KHR_texture_basisu"] ')
    (tmp_path / "packed.glb").write_bytes(packed)
    (tmp_path / "notes.txt").write_text("a room")
    (tmp_path / "empty.obj").write_text("v 0 0 0\n")
    for name, scale in (("millimetres", 1000), ("tiny", 0.01)):
        save_glb(
            [replace(mesh, vertices=mesh.vertices * scale) for mesh in room.meshes], tmp_path / f"{name}.glb"
        )
    for name, message in {
        "packed.glb": "compressed with KHR_texture_basisu",
        "notes.txt": "cannot read",
        "empty.obj": "no triangles",
        "millimetres.glb": "in metres",
        "tiny.glb": "no floor",
    }.items():
        with pytest.raises(InputError, match=message):
            FloorMap(load_scene(tmp_path / name))
