"""The built-in simulator against real habitat-sim, with its own noise and controls, in the small house."""

import math
from contextlib import closing

import numpy as np
import pytest

from epivot.frame import Action
from epivot.geometry import camera_mount, invert, log
from epivot.sim import SimulatorSettings, noise, open_simulator
from epivot.sim.habitat import from_habitat
from epivot.sim.pointnav.episodes import length_m, sample_episodes


@pytest.fixture(scope="module")
def both(habitat_sim, data):
    scene = str(data / "scenes" / "small_house.glb")
    with closing(open_simulator(SimulatorSettings("habitat", scene))) as habitat:
        yield open_simulator(SimulatorSettings("builtin", scene)), habitat


def test_depth_and_colour_agree(both):
    builtin, habitat = both
    for seed in range(20):
        habitat.reset(seed=seed)
        ours, theirs = builtin.render(habitat.world_T_camera), habitat.render(habitat.world_T_camera)
        assert (np.abs(ours.depth_m - theirs.depth_m) < 0.01).mean() > 0.995
        assert np.abs(ours.rgb - theirs.rgb.astype(int)).mean() < 3


def test_the_camera_is_as_high_above_the_floor_as_its_mount_says(both):
    _, habitat = both
    heights_m = []
    for seed in range(10, 20):
        habitat.reset(seed=seed)
        heights_m.append(
            habitat.render(habitat.world_T_base @ camera_mount(0.88, math.pi / 2)).depth_m[96, 170]
        )
    assert np.median(heights_m) == pytest.approx(0.88, abs=0.003)


def test_poses_and_distances_agree(both, rng):
    compared, ratios = 0, []
    for episode in sample_episodes(both[1].floor, 40, 0):
        lengths_m = []
        for simulator in both:
            simulator.reset(episode.world_T_start, episode.seed)
            path = simulator.floor.shortest_path(
                simulator.world_T_base[:3, 3], simulator.floor.snap(episode.goal_m)
            )
            lengths_m.append(length_m(path))
        ratios.append(lengths_m[0] / lengths_m[1])
        for action in map(Action, rng.choice([1, 1, 2, 3], 12)):
            if sum(simulator.step(action) for simulator in both):
                break
            assert log(invert(both[0].world_T_base) @ both[1].world_T_base) == pytest.approx(0, abs=0.03)
            compared += 1
    assert compared > 250
    # A gap that barely fits the robot can be open on the grid and shut in the navigation mesh.
    assert np.quantile(ratios, (0.1, 0.5, 0.9)) == pytest.approx(1, abs=0.05)


def test_colour_noise_is_habitats(both, habitat_sim):
    builtin, _ = both
    clean = builtin.render(builtin.world_T_camera).rgb
    theirs = habitat_sim.sensors.noise_models.GaussianNoiseModel(intensity_constant=0.1).apply(clean)
    ours, theirs = (image - clean.astype(float) for image in (builtin.observe().frame.rgb, theirs))
    assert ours.std() == pytest.approx(theirs.std(), rel=0.02)
    assert ours.mean() == pytest.approx(theirs.mean(), abs=1)  # habitat-sim rounds down


@pytest.mark.parametrize("scale", [1, 5])
def test_depth_noise_is_habitats(both, habitat_sim, rng, scale):
    _, habitat = both
    model = habitat_sim.sensors.noise_models.RedwoodDepthNoiseModel(noise_multiplier=scale, gpu_device_id=0)
    views = []
    for seed in range(12):
        habitat.reset(seed=seed)
        views.append(habitat.render(habitat.world_T_camera).depth_m)
    clean, theirs = np.array(views), np.array([model.apply(view) for view in views])
    for table, tolerance in ((habitat._depth_distortion, 0.04), (None, 0.2)):
        ours = np.array([noise.noisy_depth(view, rng, scale, table) for view in views])
        assert (ours == 0).mean() == pytest.approx((theirs == 0).mean(), abs=0.005)
        for near_m, far_m in ((0.5, 2), (2, 4), (4, 7)):
            band = (clean > near_m) & (clean < far_m) & (ours > 0) & (theirs > 0)
            errors = [np.quantile(np.abs(noisy - clean)[band], (0.5, 0.9)) for noisy in (ours, theirs)]
            assert errors[0] == pytest.approx(errors[1], rel=tolerance)


@pytest.mark.parametrize(
    ("action", "control", "amount"),
    [
        (Action.FORWARD, "move_forward", 0.25),
        (Action.LEFT, "turn_left", 30),
        (Action.RIGHT, "turn_right", 30),
    ],
)
def test_motor_noise_is_habitats(both, habitat_sim, rng, action, control, amount):
    spec = habitat_sim.PyRobotNoisyActuationSpec(amount, controller="Proportional", noise_multiplier=0.5)
    move, node = (
        habitat_sim.registry.get_move_fn(f"pyrobot_noisy_{control}"),
        both[1]._sim.get_agent(0).scene_node,
    )
    np.random.seed(0)  # noqa: NPY002 (habitat-sim draws from the global generator)
    theirs = []
    for _ in range(1000):
        node.reset_transformation()
        move(node, spec)
        right, forward, _ = from_habitat(node.translation)
        theirs.append((forward, -right, 2 * math.atan2(node.rotation.vector[1], node.rotation.scalar)))
    motions = [noise.noisy_motion(action, rng) for _ in range(4000)]
    ours = np.array([(*motion[:2, 3], log(motion)[5]) for motion in motions])
    assert (np.abs(ours.mean(axis=0) - np.mean(theirs, axis=0)) < 0.1 * ours.std(axis=0)).all()
    assert ours.std(axis=0) == pytest.approx(np.std(theirs, axis=0), rel=0.07)
