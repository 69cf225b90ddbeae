import numpy as np
import pytest
import torch

from epivot import geometry
from epivot_training import epipolar
from epivot_training.vot import guided_losses, solver

NEW_T_KEY = torch.tensor(geometry.exp([0.2, -0.05, 0.1, 0.05, 0.4, -0.03]))[None, :3].float()


@pytest.fixture
def points():
    torch.manual_seed(0)
    return torch.rand(1, 2, 280) - 0.5, 0.2 + 0.6 * torch.rand(1, 1, 280)


def solve(rays, nearness, match_weight, plane_weight, spoil=lambda match: match):
    match, ratio = solver.project(NEW_T_KEY, rays, nearness)
    slopes = 0.2 * torch.randn_like(rays)
    plane = torch.cat([slopes, nearness * ratio - (slopes * match).sum(1, keepdim=True)], 1)
    ones = torch.ones_like(nearness)
    weights = match_weight * torch.eye(2)[..., None] * ones[:, None]
    evidence = solver.Evidence(
        spoil(match), weights, plane, plane_weight * ones, nearness, 100 * ones, torch.full((1, 6), 0.01)
    )
    solution = solver.Solution(torch.eye(3, 4)[None], nearness, torch.zeros(1, 6))
    for _ in range(8):
        solution, _ = solver.Solver()(solution, rays, evidence)
    return (solution.new_T_key - NEW_T_KEY).abs().max()


def test_matches_alone_give_the_motion(points):
    assert solve(*points, match_weight=50, plane_weight=0) < 1e-5


def test_planes_alone_give_the_motion(points):
    assert solve(*points, match_weight=0, plane_weight=100) < 1e-5


def test_a_fifth_of_wild_matches_barely_moves_it(points):
    def spoil(match):
        return torch.where(torch.arange(280) % 5 == 0, torch.rand_like(match), match)

    assert solve(*points, match_weight=300, plane_weight=0, spoil=spoil) < 0.01


@pytest.mark.parametrize("scale", [1e-6, 1, 1e8])
def test_elimination_keeps_its_digits_at_any_scale(scale):
    torch.manual_seed(0)
    root = torch.randn(3, 6, 12)
    matrix = scale * root @ root.mT
    inverse, pivots = solver.eliminate(torch.cat([matrix, torch.eye(6).expand(3, 6, 6)], 2))
    torch.testing.assert_close(inverse @ matrix, torch.eye(6).expand(3, 6, 6), atol=1e-5, rtol=0)
    torch.testing.assert_close(pivots.log().sum(1), matrix.double().logdet().float(), atol=1e-4, rtol=0)


def test_the_pose_error_is_the_twist_on_the_right():
    twist = [0.01, -0.02, 0.03, 0.002, 0.004, -0.003]
    truth = np.linalg.inv(np.vstack([NEW_T_KEY[0], [0, 0, 0, 1]])) @ geometry.exp(twist)
    error = guided_losses.pose_error(NEW_T_KEY, torch.tensor(truth).float()[None])
    np.testing.assert_allclose(error[0], twist, atol=2e-4)


def test_a_true_match_lies_on_its_epipolar_line(points):
    rays, nearness = points
    match, _ = solver.project(NEW_T_KEY, rays, nearness)
    lines = epipolar.guide(epipolar.essential_matrix(NEW_T_KEY), rays.mT, match.mT, torch.full((1, 2), 0.005))
    assert lines[0].diagonal().all()
    assert lines.float().mean() < 0.03


def test_epipolar_losses_of_worked_values():
    logits = torch.tensor([[[0.8, 0.5, 0.1], [0.2, 0.2, 0.2]]]).logit()
    on_line = torch.tensor([[[True, True, False], [False, False, False]]])
    second_row = 0.8**3
    assert epipolar.epi_loss(logits, on_line).item() == pytest.approx(
        -np.log(0.8 * 0.5 * 0.9 * second_row) / 2
    )
    assert epipolar.max_epi_loss(logits, on_line).item() == pytest.approx(-np.log(0.8 * 0.9 * second_row) / 2)
