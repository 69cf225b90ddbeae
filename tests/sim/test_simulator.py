"""The contract of the simulator interface, held against both implementations."""

import math
import sys

import numpy as np
import pytest
import trimesh

from epivot.errors import InputError, SetupError
from epivot.frame import Action, Sensors
from epivot.geometry import camera_mount, invert, make_pose, planar_pose, transform, yaw_rad
from epivot.settings import updated
from epivot.sim import SimulatorSettings, open_simulator
from epivot.sim.pointnav.episodes import length_m
from epivot.sim.scene_files import save_glb

EXACT = {"colour.noise": 0, "depth.noise": 0, "motor_noise": 0}


def place(simulator):
    return *simulator.world_T_base[:2, 3], yaw_rad(simulator.world_T_base)


def points_seen(simulator):
    frame = simulator.observe().frame
    rows, columns = np.nonzero(frame.depth_m)
    rays = frame.camera.rays(np.column_stack([columns, rows]))
    return transform(simulator.world_T_camera, rays * frame.depth_m[rows, columns, None]), frame.rgb[
        rows, columns
    ]


@pytest.mark.parametrize(("camera", "shape"), [("paper", (192, 341)), ("challenge", (360, 640))])
def test_each_pixel_lies_on_the_surface_of_its_colour(simulate, camera, shape):
    simulator = simulate(camera=camera, **EXACT)
    simulator.reset(planar_pose(5, 3, 0.6))
    points, colours = points_seen(simulator)
    assert simulator.observe().frame.depth_m.shape == shape
    assert simulator.world_T_camera[2, 3] == pytest.approx(0.88, abs=0.025)
    for colour, axis, at_m in (((255, 0, 0), 0, 8), ((0, 255, 0), 1, 6), ((128, 128, 128), 2, 0)):
        surface = points[np.abs(colours - np.array(colour)).max(axis=1) < 3]
        assert len(surface) > 2000
        assert surface[:, axis] == pytest.approx(at_m, abs=0.003)


def test_left_in_the_world_is_left_in_the_image(simulate):
    simulator = simulate(**EXACT)
    simulator.reset(planar_pose(5, 3, math.pi / 4))
    rgb = simulator.observe().frame.rgb
    assert rgb[96, [20, -20]].tolist() == [[0, 255, 0], [255, 0, 0]]


def test_a_file_with_y_up_gives_the_same_world(simulate, room, tmp_path):
    file_T_world = make_pose([[1, 0, 0], [0, 0, 1], [0, -1, 0]], [0, 0, 0])
    save_glb([mesh.moved(file_T_world) for mesh in room.meshes], tmp_path / "y up.glb")
    simulator = simulate(scene=str(tmp_path / "y up.glb"), **EXACT)
    simulator.reset(planar_pose(5, 3, 0))
    frame = simulator.observe().frame
    assert (frame.depth_m[96, 170], frame.rgb[96, 170].tolist()) == (pytest.approx(3, abs=0.003), [255, 0, 0])


def test_actions_without_noise_are_a_quarter_metre_and_thirty_degrees(simulate):
    simulator = simulate(**EXACT)
    simulator.reset(planar_pose(1, 4, 0))
    start_ns = simulator.stamp_ns
    actions = Action.FORWARD, Action.LEFT, Action.FORWARD, Action.RIGHT, Action.STOP, Action.RIGHT
    assert not any(map(simulator.step, actions))
    assert place(simulator) == pytest.approx((1.25 + 0.25 * math.sqrt(0.75), 4.125, -math.pi / 6), abs=1e-4)
    frame = simulator.observe().frame
    assert (frame.action, frame.stamp_ns - start_ns) == (Action.RIGHT, 6_000_000_000)


def test_driving_follows_an_arc(simulate):
    simulator = simulate()
    simulator.reset(planar_pose(1, 4, 0))
    assert not simulator.drive(0.5, 0.5, math.pi)
    assert place(simulator) == pytest.approx((2, 5, math.pi / 2), abs=1e-4)
    assert simulator.observe().frame.action is None


def test_the_robot_stops_a_radius_from_a_wall_and_does_not_slide(simulate):
    simulator = simulate(**EXACT)
    simulator.reset(planar_pose(2, 0.5, math.pi / 4))
    assert simulator.drive(1, 0, 3)
    x, y, _ = place(simulator)
    assert 0.15 < 3.95 - x < 0.3
    assert y - 0.5 == pytest.approx(x - 2, abs=0.01)
    assert simulator.step(Action.FORWARD)
    assert place(simulator)[:2] == pytest.approx((x, y), abs=0.02)
    assert not simulator.drive(-0.5, 0, 1)


def test_the_shortest_path_goes_round_the_screen(simulate):
    floor = simulate().floor
    path = floor.shortest_path((2, 1, 0), (6, 1, 0))
    assert path[[0, -1], :2] == pytest.approx(np.array([[2, 1], [6, 1]]), abs=1e-4)
    assert length_m(path) == pytest.approx(6.03, abs=0.17)  # two tangents, two arcs and the screen's edge
    assert length_m(floor.shortest_path((1, 4, 0), (7, 5, 0))) == pytest.approx(math.hypot(6, 1), abs=1e-3)


def test_the_top_down_map_is_placed_in_the_world(simulate):
    free, (x0, x1, y0, y1) = simulate().floor.top_down(0)
    rows, columns = np.nonzero(free)
    x, y = x0 + (columns + 0.5) * (x1 - x0) / free.shape[1], y0 + (rows + 0.5) * (y1 - y0) / free.shape[0]
    assert (x.min(), x.max(), y.min(), y.max()) == pytest.approx((0.22, 7.78, 0.22, 5.78), abs=0.1)
    assert y[np.abs(x - 4) < 0.05].min() == pytest.approx(3.22, abs=0.1)


def test_a_robot_stays_on_the_storey_where_it_starts(simulate, room, tmp_path):
    upstairs = [mesh.moved(make_pose(np.eye(3), (0, 0, 2.7))) for mesh in room.meshes[:-1]]  # no screen
    save_glb([*room.meshes, *upstairs], tmp_path / "two.glb")
    simulator = simulate(scene=str(tmp_path / "two.glb"), up="z")
    for z_m, blocked in ((2.7, False), (0, True)):
        simulator.reset(make_pose(np.eye(3), (2, 1, z_m + 0.15)))  # episode files float above the floor
        assert simulator.drive(1, 0, 4) == blocked
        assert simulator.world_T_base[2, 3] == pytest.approx(z_m, abs=0.03)
    assert simulator.floor.shortest_path((2, 1, 0), (2, 1, 2.7)) is None


def test_a_seed_repeats_a_run_however_often_it_is_observed(simulate):
    simulator = simulate()

    def run(seed, watched):
        simulator.reset(seed=seed)
        for action in (Action.FORWARD, Action.LEFT, Action.FORWARD):
            simulator.step(action)
            if watched:
                simulator.observe()
        frame = simulator.observe().frame
        return frame.stamp_ns, place(simulator), frame.rgb.tobytes(), frame.depth_m.tobytes()

    first, again, other = run(1, False), run(1, True), run(2, False)
    assert first[1:] == again[1:]
    assert all(a != b for a, b in zip(first, other, strict=True))
    assert first[0] < again[0]


def test_motor_noise_is_the_locobots(simulate):
    simulator, motions = simulate(), {}
    for action in (Action.FORWARD, Action.LEFT, Action.RIGHT):
        for seed in range(600):
            simulator.reset(planar_pose(2, 4, 1), seed)
            before = simulator.world_T_base
            simulator.step(action)
            motion = invert(before) @ simulator.world_T_base
            motions.setdefault(action, []).append((*(100 * motion[:2, 3]), math.degrees(yaw_rad(motion))))
    assert np.mean(motions[Action.FORWARD], axis=0) == pytest.approx((25.85, -2.1, 0.89), abs=0.7)
    assert np.std(motions[Action.FORWARD], axis=0) == pytest.approx((4.1, 7.5, 4.55), rel=0.08)
    assert np.mean(motions[Action.LEFT], axis=0)[2] == pytest.approx(31.2, abs=0.4)
    assert np.mean(motions[Action.RIGHT], axis=0)[2] == pytest.approx(-31.2, abs=0.4)


def test_sensors_are_cut_on_a_schedule_that_starts_at_each_reset(simulate):
    simulator = simulate(width_px=32, colour={"cut_during_s": "1-3"}, depth={"cut_during_s": "2-4, 5-5.5"})
    for _ in range(2):
        simulator.reset()
        seen = []
        for _ in range(7):
            observation = simulator.observe()
            assert observation.uncut.sensors is Sensors.RGBD
            seen.append(observation.frame and observation.frame.sensors.value)
            simulator.drive(0, 0, 1)
        assert seen == ["rgbd", "depth", None, "rgb", "rgbd", "rgb", "rgbd"]


@pytest.mark.parametrize("probability", [0, 0.25, 1])
def test_a_sensor_is_cut_with_its_probability(simulate, probability):
    simulator, cut = simulate(width_px=16, depth={"cut_probability": probability}), []
    for _ in range(300):
        simulator.drive(0, 0, 0.1)
        cut.append(simulator.observe().frame.sensors is Sensors.RGB)
    assert np.mean(cut) == pytest.approx(probability, abs=0.25 * min(probability, 1 - probability))


@pytest.mark.parametrize("where", [{"place_objects": True}, {"scene": ""}], ids=["file", "generated"])
def test_placed_objects_have_true_boxes_and_block_the_way(simulate, where):
    simulator = simulate(camera="challenge", width_px=320, **where, **EXACT)
    ball = next(placed for placed in simulator.objects if placed.name == "beach_ball")
    for heading in np.arange(0, math.tau, 0.2):
        stand = planar_pose(*ball.position_m[:2], heading) @ planar_pose(-1.4, 0, 0)
        free = math.dist(simulator.floor.snap(stand[:3, 3])[:2], stand[:2, 3]) < 1e-3
        if free and not simulator.floor.advance(stand[:3, 3], transform(stand, (0.8, 0, 0)))[1]:
            break
    simulator.reset(stand)
    observation = simulator.observe()
    x0, y0, x1, y1 = observation.boxes["beach_ball"]
    centre = transform(invert(simulator.world_T_camera), ball.position_m)
    assert ((x0 + x1 - 1) / 2, (y0 + y1 - 1) / 2) == pytest.approx(simulator.camera.project(centre)[0], abs=2)
    assert x1 - x0 == pytest.approx(0.36 * simulator.camera.fx / centre[2], abs=2)
    assert observation.frame.rgb[y0:y1, x0:x1].min(axis=2).max() > 150  # a white panel, so it is lit
    assert simulator.drive(1.4, 0, 1)


def test_impossible_commands_are_refused_and_change_nothing(simulate):
    simulator = simulate()
    before = place(simulator), simulator.stamp_ns
    with pytest.raises(InputError, match="cannot stand"):
        simulator.reset(planar_pose(40, 0, 0))
    with pytest.raises(InputError, match="not finite"):
        simulator.reset(planar_pose(math.nan, 0, 0))
    for command in ((math.nan, 0, 1), (0, math.inf, 1), (1, 0, -1), (1e300, 0, 1)):
        with pytest.raises(InputError, match="cannot drive"):
            simulator.drive(*command)
    assert (place(simulator), simulator.stamp_ns) == before


@pytest.mark.parametrize(
    ("keep", "message"), [(0, "not a binary glTF"), (2000, "cut off"), (None, "no scene file")]
)
def test_a_broken_scene_file_is_named(simulate, room_file, tmp_path, keep, message):
    if keep is not None:
        (tmp_path / "broken.glb").write_bytes(room_file.read_bytes()[:keep])
    with pytest.raises(InputError, match=message):
        simulate(scene=str(tmp_path / "broken.glb"), up="z")


@pytest.mark.parametrize("schedule", ["10", "5-2", "1-2,", "soon"])
def test_a_bad_schedule_is_refused(schedule):
    with pytest.raises(InputError, match="cut_during_s"):
        updated(SimulatorSettings(), {"depth.cut_during_s": schedule})


def test_missing_habitat_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "habitat_sim", None)
    with pytest.raises(SetupError, match="conda install habitat-sim"):
        open_simulator(SimulatorSettings("habitat"))


def test_a_ply_with_z_up_stands_upright(simulate, room_file, tmp_path):
    """As Replica's are. Left to itself, habitat-sim would lay it on its side."""
    mesh = trimesh.util.concatenate(trimesh.load(room_file).dump())
    trimesh.Trimesh(mesh.vertices, mesh.faces, process=False).export(tmp_path / "room.ply")
    world_T_camera = planar_pose(2, 4.5, 0) @ camera_mount(1.0)
    expected_m = simulate().render(world_T_camera).depth_m
    depth_m = simulate(scene=str(tmp_path / "room.ply"), up="z").render(world_T_camera).depth_m
    assert np.mean(np.abs(depth_m - expected_m) < 0.01) > 0.99
