"""What the guided network is taught: the motion, its uncertainty, and hundreds of true matches a pair."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, grid_sample

from epivot.odometry.propose import NO_ACTION
from epivot_training import epipolar
from epivot_training.vot.encoder import CELL_PX, cell_nearness, mean_nearness, surface_map, to_pixels, to_rays
from epivot_training.vot.network import Pairs, Tensors
from epivot_training.vot.shards import UNKNOWN
from epivot_training.vot.solver import eliminate, invert_pose, project

MIN_OVERLAP = 0.1  # the share of a view's cells
# Errors are heavy-tailed, so they are fitted with Student's t. This ratio makes the 95 % region of the
# reported Gaussian equal to that of the fitted t: 6·F(0.95; 6, 5) / χ²(0.95; 6).
_DEGREES, _COVARIANCE_PER_SCALE = 5, 2.359


def losses(outputs: Tensors, pairs: Pairs, centres_px: Tensor, guidance: float) -> Tensors:
    """Tensors with 2B rows hold the direction key → new, then new → key."""
    other_T_own = torch.cat([invert_pose(pairs.key_T_new), pairs.key_T_new[:, :3]])
    other_camera = _swapped(pairs.intrinsics)
    rays = to_rays(centres_px, pairs.intrinsics)
    match_px, nearness, known, visible = true_matches(pairs.true_depth_m, other_T_own, rays, other_camera)
    # A cell that moves has no match that tells of the camera's motion.
    visible = visible & (pairs.static != 0)
    has_depth = known.any(2)[:, 0]
    share = (visible.sum((1, 2)) / known.sum((1, 2)).clamp(min=1)).view(2, -1).amax(0)
    overlaps = (share > MIN_OVERLAP) | ~_first(has_depth)

    errors = pose_error(outputs["motions"], pairs.key_T_new[:, None])
    cost = (_length(errors[..., :3], -1) / 0.03).log1p() + (_length(errors[..., 3:], -1) / 0.015).log1p()
    solvable = (share > MIN_OVERLAP / 3) | overlaps | (pairs.action != NO_ACTION)

    logits = torch.cat([outputs["logits"], outputs["logits"].mT])
    surprise = _attention_loss(logits, outputs["hidden_logits"], match_px, centres_px, visible)
    found_px = (
        outputs["matches"] * _first(other_camera)[:, None, :2, None] + _first(other_camera)[:, None, 2:, None]
    )
    miss_px = _length(found_px - _first(match_px)[:, None], 2).log1p().mean(1, keepdim=True)
    depth_error = (outputs["nearness"] / _first(nearness).clamp(min=0.01)).log()
    # On colour alone, the error that all cells share is the error of the step's length.
    scale_error = (depth_error * _first(known)).sum((1, 2)) / _first(known).sum((1, 2)).clamp(min=1)
    static = _first(pairs.static).expand_as(outputs["static_logits"])
    static_error = binary_cross_entropy_with_logits(
        outputs["static_logits"], (static > 0).float(), reduction="none"
    )
    # Without translation there is no epipolar line.
    needs_lines = ~has_depth & (_length(other_T_own[:, :, 3], 1) > 0.02)
    lines = epipolar.guide(
        epipolar.essential_matrix(other_T_own), rays.mT, _swapped(rays).mT, CELL_PX / 2 / other_camera[:, :2]
    )
    # The match loss leaves the logits' level free, so this loss takes the log odds of their shares.
    odds = logits.softmax(2).logit(1e-6)
    return {
        "motion": _mean(cost.mean(1), solvable),
        "uncertainty": 0.05 * _student_loss(errors[:, -1].detach(), outputs["covariance"]).mean(),
        "overlap": 0.2 * binary_cross_entropy_with_logits(outputs["overlap_logit"], overlaps.float()),
        "depth": _mean(depth_error.abs(), _first(known)),
        "scale": 0.5 * _mean(scale_error.abs(), _first(has_depth & (pairs.sensors[:, 1] == 0))),
        "static": 2 * _mean(static_error, static != UNKNOWN),
        "attention": guidance * _mean(surprise, known),
        "matches": guidance * _mean(miss_px, _first(visible)),
        "epipolar": guidance * 0.1 * (epipolar.max_epi_loss(odds, lines) * needs_lines).mean(),
    }


def true_matches(
    depth_m: Tensor, other_T_own: Tensor, rays: Tensor, other_camera: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Each cell's pixel in the other view, its nearness, whether that is known and whether it is seen."""
    surface = surface_map(depth_m)
    nearness, valid = cell_nearness(surface)
    seen, ratio = project(other_T_own, rays, nearness)
    match_px = to_pixels(seen, other_camera)
    across, down = match_px.unbind(1)
    grid = torch.stack([(across + 0.5) / depth_m.shape[3], (down + 0.5) / depth_m.shape[2]], 2) * 2 - 1
    there, _ = mean_nearness(grid_sample(_swapped(surface), grid[:, None], align_corners=False)[:, :, 0])
    inside = (grid.abs().amax(2)[:, None] < 1) & (ratio < 10)
    known = valid > 0.5
    return match_px, nearness, known, known & inside & (there < 1.15 * nearness * ratio)


def pose_error(new_T_key: Tensor, true_key_T_new: Tensor) -> Tensor:
    """(…, 6): the translation and, for all but huge errors, the rotation vector from estimate to truth."""
    error = new_T_key @ true_key_T_new
    sines = [error[..., i, j] - error[..., j, i] for i, j in ((2, 1), (0, 2), (1, 0))]
    trace = error.diagonal(dim1=-2, dim2=-1).sum(-1, keepdim=True)
    return torch.cat([error[..., 3], torch.stack(sines, -1) / (1 + trace).clamp(min=0.1).sqrt()], -1)


def _attention_loss(
    logits: Tensor, hidden: Tensor, match_px: Tensor, centres_px: Tensor, visible: Tensor
) -> Tensor:
    """Cross-entropy on the true match, shared between the four cells around it, or on "not visible"."""
    centres = centres_px[..., None, :]
    inside = match_px.clamp(centres_px[..., :1], centres_px[..., -1:])[..., None]
    across, down = ((1 - (inside[:, axis] - centres[:, axis]).abs() / CELL_PX).relu() for axis in (0, 1))
    right = torch.where(visible, (across * down * logits).sum(2)[:, None], hidden)
    return torch.logaddexp(logits.logsumexp(2)[:, None], hidden) - right


def _student_loss(error: Tensor, covariance: Tensor) -> Tensor:
    solved, pivots = eliminate(torch.cat([covariance / _COVARIANCE_PER_SCALE, error[..., None]], 2))
    distance = (solved[..., 0] * error).sum(1).clamp(min=0)
    return (pivots.clamp(min=1e-10).log().sum(1) + (_DEGREES + 6) * (distance / _DEGREES).log1p()) / 2


def _length(vectors: Tensor, axis: int) -> Tensor:
    return (vectors.square().sum(axis) + 1e-10).sqrt()


def _mean(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask).sum() / mask.sum().clamp(min=1)


def _first(views: Tensor) -> Tensor:
    return views.chunk(2)[0]


def _swapped(views: Tensor) -> Tensor:
    return torch.cat(views.chunk(2)[::-1])
