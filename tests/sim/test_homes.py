import subprocess
import sys

import numpy as np
import pytest

from epivot.errors import InputError
from epivot.sim import BuiltinSimulator, FloorMap, Library, SimulatorSettings, Tour, generate_home, photograph
from epivot.sim.homes.library import Model
from epivot.sim.homes.materials import Material
from epivot.sim.homes.objects import OBJECTS
from epivot.sim.homes.plan import plan_rooms
from epivot.sim.homes.shapes import Piece
from epivot.sim.scene import bounds, join


@pytest.fixture
def library():
    orange, piece = np.full((16, 16, 3), (250, 120, 10), np.uint8), Piece()
    piece.box(Material((0.2, 0.4, 0.6)), (0.3, 0.2, 0.3))
    piece.blob(Material(texture=orange), (0.2, 0.2, 0.2), (0, 0, 0.3))
    models = [Model(place, piece.meshes) for place in ("floor", "surface", "wall")]
    return Library(models, [orange], [255 - orange], ["a crate"])


def test_a_seed_gives_one_home(home):
    assert np.array_equal(join(generate_home(0).meshes)[0], join(home.meshes)[0])
    assert not np.array_equal(bounds(generate_home(1).meshes), bounds(home.meshes))


def test_doorways_join_every_room_of_a_plan(rng):
    def doors(room):
        return {tuple(doorway.centre_m) for doorway in room.doorways}

    for trial in range(300):
        size_m = rng.uniform((9.5, 9), (24, 18))
        rooms = plan_rooms(rng, size_m, rng.uniform(6, 20), corridor=trial % 2)
        assert sum(room.size.prod() for room in rooms) == pytest.approx(size_m.prod())
        reached = [rooms[0]]
        for room in reached:
            reached += [other for other in rooms if other not in reached and doors(room) & doors(other)]
        assert len(reached) == len(rooms)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.slow
def test_a_tour_shows_every_object_whole_and_touches_nothing(seed):
    camera, period_s = ("paper", 0.2) if seed % 2 else ("challenge", 0.05)
    simulator = BuiltinSimulator(SimulatorSettings(home=seed, camera=camera, width_px=160))
    floor, tour, seen = simulator.floor.main, Tour(simulator, period_s), set()
    assert floor.reachable.sum() > 0.9 * floor.free.sum()
    simulator.reset(tour.start)
    for number, command in enumerate(tour.commands):
        assert not simulator.drive(*command, period_s)
        if number % round(0.4 / period_s) == 0:
            assert simulator.render(simulator.world_T_camera).depth_m.all()
            for name, (x0, y0, x1, y1) in simulator.observe().boxes.items():
                seen |= {name} if min(x0, y0, 160 - x1, 90 - y1) > 0 and y1 - y0 > 10 else set()
    assert seen == set(OBJECTS)
    assert (np.abs(np.diff(tour.commands, axis=0)) / period_s <= (2.81, 4.81)).all()


def test_photographs_are_tight_crops_from_different_sides():
    for name in OBJECTS:
        crops = photograph(name, sides=4)
        assert len({crop.tobytes() for crop in crops}) == 4
        assert all(max(crop.shape) > 200 and crop.std() > 20 for crop in crops)


def test_a_saved_library_comes_back_and_is_mixed_into_homes(library, tmp_path):
    library.save(tmp_path / "library.npz")
    loaded = Library.load(tmp_path / "library.npz")
    assert (loaded.credits, [model.place for model in loaded.models]) == (
        ["a crate"],
        ["floor", "surface", "wall"],
    )
    for before, after in zip(library.models[2].meshes, loaded.models[2].meshes, strict=True):
        assert after.vertices[after.faces] == pytest.approx(before.vertices[before.faces], abs=1e-3)
        assert after.colours == pytest.approx(before.colours)
    assert np.abs(loaded.pictures[0] - library.pictures[0].astype(int)).max() < 4
    home = generate_home(0, loaded)
    assert any(mesh.faces is loaded.models[0].meshes[0].faces for mesh in home.meshes)
    assert any(mesh.texture is loaded.pictures[0] for mesh in home.meshes)
    assert FloorMap(home).reachable.sum() > 4000


def test_a_newer_or_damaged_library_is_refused(tmp_path):
    np.savez(tmp_path / "newer.npz", version=2)
    (tmp_path / "damaged.npz").write_bytes(b"PK\x03\x04 and no more")
    for name, message in (
        ("newer.npz", "version 2"),
        ("damaged.npz", "cannot read"),
        ("none.npz", "cannot read"),
    ):
        with pytest.raises(InputError, match=message):
            Library.load(tmp_path / name)


def test_generated_homes_do_not_need_trimesh():
    code = "import sys, epivot.sim; epivot.sim.generate_home(0); assert 'trimesh' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
