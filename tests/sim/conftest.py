import importlib.util
from contextlib import ExitStack, closing

import numpy as np
import pytest

from epivot.settings import updated
from epivot.sim import Scene, SimulatorSettings, generate_home, open_simulator
from epivot.sim.homes.materials import Material
from epivot.sim.homes.shapes import Piece
from epivot.sim.scene_files import save_glb

needs_habitat = pytest.mark.skipif(not importlib.util.find_spec("habitat_sim"), reason="needs habitat-sim")


@pytest.fixture(params=["builtin", pytest.param("habitat", marks=needs_habitat)])
def kind(request):
    return request.param


@pytest.fixture(scope="session")
def habitat_sim():
    from epivot.sim.habitat import import_habitat

    if not importlib.util.find_spec("habitat_sim"):
        pytest.skip("needs habitat-sim")
    return import_habitat()


@pytest.fixture(scope="session")
def room():
    """8 m along x, 6 m along y and 2.5 m high, with a red wall at +x and a green one at +y.

    A blue screen at x = 4 stands from y = 0 to y = 3.
    """
    piece, grey = Piece(), Material((0.5, 0.5, 0.5))
    piece.sheet(grey, (0, 6, 0), (8, 0, 0), (0, -6, 0), 1)
    piece.sheet(Material(), (0, 0, 2.5), (8, 0, 0), (0, 6, 0), 8)
    piece.sheet(Material((1, 0, 0)), (8, 6, 2.5), (0, -6, 0), (0, 0, -2.5), 8)
    piece.sheet(Material((0, 1, 0)), (0, 6, 2.5), (8, 0, 0), (0, 0, -2.5), 8)
    piece.sheet(grey, (0, 0, 2.5), (0, 6, 0), (0, 0, -2.5), 8)
    piece.sheet(grey, (8, 0, 2.5), (-8, 0, 0), (0, 0, -2.5), 8)
    piece.box(Material((0, 0, 1)), (0.1, 3, 2), (4, 1.5, 0))
    return Scene(piece.meshes)


@pytest.fixture(scope="session")
def room_file(room, tmp_path_factory):
    path = tmp_path_factory.mktemp("scenes") / "room.glb"
    save_glb(room.meshes, path)
    return path


@pytest.fixture(scope="session")
def home():
    return generate_home(0)


@pytest.fixture
def simulate(kind, room_file):
    """Opens the room in each simulator, closing the previous one: habitat-sim has one context a process."""
    with ExitStack() as stack:

        def open_with(**values):
            stack.close()
            settings = updated(SimulatorSettings(kind, str(room_file)), values)
            return stack.enter_context(closing(open_simulator(settings)))

        yield open_with


@pytest.fixture
def rng():
    return np.random.default_rng(0)
