import math
from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from epivot.camera import Camera
from epivot.cli import main
from epivot.errors import InputError
from epivot.geometry import camera_mount, planar_pose
from epivot.sim import (
    BUILDINGS,
    BuiltinSimulator,
    FloorMap,
    Renderer,
    Scene,
    SimulatorSettings,
    Tour,
    generate_building,
)
from epivot.sim.homes.fittings import glazing
from epivot.sim.homes.materials import Material, Materials
from epivot.sim.homes.objects import OBJECTS
from epivot.sim.homes.shapes import Piece, pose_at
from epivot.sim.scene import join


@pytest.mark.parametrize("kind", BUILDINGS[1:])
def test_a_building_is_closed_connected_and_holds_the_objects(kind, rng):
    scene = generate_building(kind, 3)
    floor, camera = FloorMap(scene), Camera.from_fov(64, 48, 90)
    assert floor.reachable.sum() > 0.95 * floor.free.sum()
    assert {placed.name for placed in scene.objects} == set(OBJECTS)
    assert any(mesh.glass for mesh in scene.meshes) == (kind != "corridors")
    renderer = Renderer(Scene([mesh for mesh in scene.meshes if not mesh.glass]))
    for _ in range(30):
        pose = planar_pose(*floor.random_point(rng)[:2], rng.uniform(0, math.tau)) @ camera_mount(0.88)
        assert renderer.render(camera, pose).depth_m.all()


def test_a_kind_and_a_seed_give_one_building(home):
    assert np.array_equal(join(generate_building("home", 0).meshes)[0], join(home.meshes)[0])
    first, again, other = (join(generate_building("hall", seed).meshes)[0] for seed in (0, 0, 1))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_corridors_form_a_ring():
    floor = FloorMap(generate_building("corridors", 0))
    enclosed = ndimage.binary_fill_holes(floor.reachable) & ~floor.reachable
    assert enclosed.sum() > 0.3 * floor.reachable.size


def test_glass_stops_the_robot_but_neither_light_nor_most_depth(rng):
    room, camera = Piece(), Camera.from_fov(160, 120, 60)
    room.box(Material((0.9, 0.1, 0.1)), (0.1, 60, 9), (4.05, 0, 0))
    room.sheet(Material(), (-2, 6, 0), (6, 0, 0), (0, -12, 0), 1.0)
    room.add(glazing(Materials(rng), 12, 3), pose_at((2, 0, 0), math.pi / 2))
    assert FloorMap(Scene(room.meshes)).advance((0, 0, 0), (3, 0, 0))[1]

    def behind_glass(dirt, yaw_rad=0.0):
        """The colour and the depth where the wall shows, as medians."""
        film = np.full((1, 1, 3), dirt, np.uint8)
        meshes = [replace(mesh, texture=film) if mesh.glass else mesh for mesh in room.meshes]
        view = Renderer(Scene(meshes)).render(camera, planar_pose(0, 0, yaw_rad) @ camera_mount(1.5))
        return np.median(view.rgb[40:60, 60:100], (0, 1)), np.median(view.depth_m[40:60, 60:100])

    for dirt, expected_m in ((0, 4), (80, 0), (150, 2)):
        (red, green, _), depth_m = behind_glass(dirt)
        assert 2 * green < red < 229
        assert depth_m == pytest.approx(expected_m, abs=1e-3)
    assert behind_glass(0, yaw_rad=1.15)[1] == 0


@pytest.mark.parametrize("kind", BUILDINGS[1:])
@pytest.mark.slow
def test_a_tour_touches_nothing(kind):
    simulator = BuiltinSimulator(SimulatorSettings(building=kind, width_px=160))
    tour = Tour(simulator, 0.2)
    simulator.reset(tour.start)
    assert len(tour.commands) > 100
    assert not any(simulator.drive(*command, 0.2) for command in tour.commands)


def test_navigate_takes_a_kind(capsys):
    command = ["navigate", "--odometry", "oracle", "--episodes", "2", "--jobs", "1", "--json", "--building"]
    assert main([*command, "shop"]) == 0
    assert '"success": 1.0' in (printed := capsys.readouterr().out)
    assert "generated shop 0" in printed
    assert main([*command, "castle"]) == 1
    with pytest.raises(InputError, match="choose from home, shop"):
        generate_building("castle", 0)
