import numpy as np
import pytest

from epivot.geometry import between, exp, invert
from epivot.mapping.pose_graph import Edge, chi_squares, optimise
from epivot.odometry.gaussian import diagonal


def helix(seed, count=40):
    """True poses, noisy edges along the path and across its turns, and the poses by the path alone."""
    rng, truth, edges = np.random.default_rng(seed), [np.eye(4)], []
    for _ in range(count - 1):
        truth.append(truth[-1] @ exp([0.5, 0, 0.02, 0.02, 0, np.pi / 8]))
    for a, b in [(a, a + 1) for a in range(count - 1)] + [(a, a + 16) for a in range(0, count - 16, 3)]:
        root = np.sqrt(diagonal(0.03, 0.02)) @ (np.eye(6) + 0.2 * rng.normal(size=(6, 6)))
        measured = invert(truth[a]) @ truth[b] @ exp(root @ rng.normal(size=6))
        edges.append(Edge(a, b, measured, np.linalg.inv(root @ root.T)))
    start = [np.eye(4)]
    for edge in edges[: count - 1]:
        start.append(start[-1] @ edge.a_T_b)
    return np.array(truth), edges, np.array(start), np.arange(count) > 0


@pytest.mark.parametrize("seed", range(3))
def test_the_optimum_is_that_of_gtsam(seed):
    gtsam = pytest.importorskip("gtsam")
    _, edges, start, free = helix(seed)
    graph, values, rotation_first = gtsam.NonlinearFactorGraph(), gtsam.Values(), [3, 4, 5, 0, 1, 2]
    graph.add(gtsam.NonlinearEqualityPose3(0, gtsam.Pose3()))
    for edge in edges:
        noise = gtsam.noiseModel.Gaussian.Information(
            edge.information[np.ix_(rotation_first, rotation_first)]
        )
        graph.add(gtsam.BetweenFactorPose3(edge.a, edge.b, gtsam.Pose3(edge.a_T_b), noise))
    for number, pose in enumerate(start):
        values.insert(number, gtsam.Pose3(pose))
    result = gtsam.GaussNewtonOptimizer(graph, values).optimize()

    ours = optimise(start, edges, free)
    theirs = np.array([result.atPose3(number).matrix() for number in range(len(start))])
    assert np.abs(start - theirs).max() > 0.2
    assert np.abs(ours - theirs).max() < 2e-3
    assert chi_squares(ours, edges).sum() == pytest.approx(2 * graph.error(result), rel=1e-3)


def test_a_false_loop_cannot_fold_the_map():
    _, edges, start, free = helix(0)
    sound = optimise(start, edges, free)
    false = Edge(2, 26, np.eye(4), np.linalg.inv(diagonal(0.01, 0.01)))
    assert np.abs(optimise(sound, [*edges, false], free) - sound).max() > 1
    assert np.abs(optimise(sound, [*edges, false._replace(robust=True)], free) - sound).max() < 0.01


def test_fixed_poses_stay_and_a_singular_edge_moves_only_what_it_measures():
    poses = np.array([np.eye(4), exp([1, 2, 3, 0, 0, 0])])
    edge = Edge(0, 1, np.eye(4), np.diag([100.0, 0, 0, 100, 100, 100]))
    result = optimise(poses, [edge], np.array([False, True]))
    assert np.array_equal(result[0], np.eye(4))
    assert between(np.eye(4), result[1]) == pytest.approx([0, 2, 3, 0, 0, 0], abs=1e-3)
