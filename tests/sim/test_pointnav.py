import gzip
import json
import math
from types import SimpleNamespace

import numpy as np
import pytest

from epivot.errors import InputError
from epivot.frame import Action, Sensors
from epivot.geometry import invert, planar_pose, yaw_rad
from epivot.sim.pointnav.episodes import Episode, length_m, read_episodes, sample_episodes
from epivot.sim.pointnav.metrics import score, steps_of, summarise
from epivot.sim.pointnav.policy import Follower
from epivot.sim.pointnav.robots import DeadReckoningRobot, OracleRobot, TrackingRobot
from epivot.sim.pointnav.rollout import run_episode

AROUND_THE_SCREEN = Episode("0", planar_pose(2, 1, 3), np.array([6.0, 1, 0]), 5)


def follow(simulator, robot, episode=AROUND_THE_SCREEN):
    return run_episode(episode, robot, Follower(simulator.floor), simulator.floor)


class Spy:
    """A tracker that is always right, about the camera and since its first frame."""

    def __init__(self, simulator):
        self.simulator = simulator

    def reset(self):
        self.frames, self.origin = [], None

    def track(self, frame):
        self.frames.append(frame)
        self.origin = self.simulator.world_T_camera if self.origin is None else self.origin
        return SimpleNamespace(odom_T_camera=invert(self.origin) @ self.simulator.world_T_camera)


@pytest.mark.parametrize("name", ["small_house", "small_warehouse", "hospital"])
def test_only_odometry_decides_success(simulate, kind, data, name):
    simulator = simulate(scene=str(data / "scenes" / f"{name}.glb"))
    episodes = sample_episodes(simulator.floor, 100 if kind == "habitat" else 30, seed=0)
    oracle, actions = (
        [follow(simulator, robot, episode) for episode in episodes]
        for robot in (OracleRobot(simulator), DeadReckoningRobot(simulator))
    )
    assert summarise(oracle)["success"].value >= 0.98
    assert summarise(actions)["success"].value <= 0.2
    assert all(2 <= length_m(rollout.shortest_path) <= 15.01 for rollout in oracle)
    assert max(episode.goal_m[2] for episode in episodes) < 0.3  # none is on a roof


def test_episodes_depend_on_the_seed_alone(simulate):
    floor = simulate().floor
    few, more, other = (
        [
            (*episode.world_T_start.ravel(), *episode.goal_m, episode.seed)
            for episode in sample_episodes(floor, *draw)
        ]
        for draw in ((3, 1), (5, 1), (3, 2))
    )
    assert few == more[:3]
    assert not set(few) & set(other)


def test_actions_alone_are_enough_when_the_motors_are_exact(simulate):
    simulator = simulate(motor_noise=0)
    rollout = follow(
        simulator, DeadReckoningRobot(simulator), Episode("0", planar_pose(1, 4, 3), np.array([7.0, 5, 0]), 0)
    )
    assert score(rollout).spl > 0.95
    assert rollout.believed_poses == pytest.approx(rollout.true_poses, abs=1e-3)


def test_a_tracker_gets_images_and_actions_and_its_camera_poses_become_the_bases(simulate):
    simulator = simulate(camera="challenge", width_px=32, colour={"cut_probability": 1})
    rollout = follow(simulator, TrackingRobot(simulator, spy := Spy(simulator)))
    assert [frame.action for frame in spy.frames] == [None, *rollout.actions]
    assert {frame.sensors for frame in spy.frames} == {Sensors.DEPTH}
    assert rollout.believed_poses == pytest.approx(rollout.true_poses)
    assert rollout.true_poses == pytest.approx(follow(simulator, OracleRobot(simulator)).true_poses)


def test_actions_fill_in_while_both_sensors_are_cut(simulate):
    simulator = simulate(width_px=32, colour={"cut_probability": 1}, depth={"cut_during_s": "0-1,4-6"})
    rollout = follow(simulator, TrackingRobot(simulator, spy := Spy(simulator)))
    assert [frame.action is None for frame in spy.frames[:5]] == [True, False, False, True, False]
    assert np.flatnonzero(steps_of([rollout]).error_m > 1e-6).tolist() == [0, 3, 4, 5]


def test_a_policy_that_never_stops_fails_after_500_steps_and_keeps_both_sensors(simulate):
    simulator, seen = simulate(width_px=16, depth={"cut_probability": 1}), set()
    spin = SimpleNamespace(reset=seen.clear, act=lambda situation: seen.add(situation.look().sensors) or 2)
    rollout = run_episode(AROUND_THE_SCREEN, OracleRobot(simulator), spin, simulator.floor)
    assert (rollout.actions.tolist(), rollout.stopped, seen) == ([Action.LEFT] * 500, False, {Sensors.RGBD})


def test_a_goal_outside_the_building_is_refused(simulate):
    simulator = simulate()
    with pytest.raises(InputError, match="episode far has no way"):
        follow(
            simulator, OracleRobot(simulator), Episode("far", planar_pose(2, 1, 0), np.array([30.0, 1, 0]), 0)
        )


def test_habitat_labs_episodes_are_turned_into_the_world_frame(tmp_path):
    entry = {
        "episode_id": "7",
        "scene_id": "gibson/Adrian.glb",
        "start_position": [1, 0.2, -3],
        "start_rotation": [0, math.sin(0.25), 0, math.cos(0.25)],
        "goals": [{"position": [4, 0.2, 5], "radius": None}],
        "info": {"geodesic_distance": 9},
    }
    (tmp_path / "content").mkdir()
    for name, entries in (("val.json.gz", []), ("content/Adrian.json.gz", [entry])):
        (tmp_path / name).write_bytes(gzip.compress(json.dumps({"episodes": entries}).encode()))
    (episode,) = read_episodes(tmp_path / "val.json.gz")["gibson/Adrian.glb"]
    assert (episode.name, *episode.world_T_start[:3, 3], *episode.goal_m) == ("7", 1, 3, 0.2, 4, -5, 0.2)
    assert yaw_rad(episode.world_T_start) == pytest.approx(math.pi / 2 + 0.5)


@pytest.mark.parametrize(
    "content",
    [
        b"plain",
        gzip.compress(b"{}" * 99)[:20],
        *map(gzip.compress, (b'{"episodes": []}', b'{"episodes": [{}]}')),
    ],
    ids=["not gzip", "cut off", "empty", "no fields"],
)
def test_a_bad_episode_file_is_named(tmp_path, content):
    (tmp_path / "val.json.gz").write_bytes(content)
    with pytest.raises(InputError, match=r"val\.json\.gz"):
        read_episodes(tmp_path / "val.json.gz")
