"""Measures a network on shards, for each mix of sensors. An exported model needs no torch for it."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from epivot import geometry
from epivot.camera import Camera
from epivot.errors import InputError
from epivot.frame import Action, Frame, Sensors
from epivot.geometry import Array
from epivot.odometry.preprocess import View
from epivot.odometry.propose import NO_ACTION, Vot, motion_inputs
from epivot.report import Headline
from epivot_training.vot.shards import Shard
from epivot_training.vot.views import CELL_PX

# From a shard, the rows of N keyframes and of N new frames, and N actions: N rows of each output.
Predictor: TypeAlias = Callable[[Shard, NDArray, NDArray, NDArray], dict[str, NDArray]]

ACTION_NAMES = {int(action): action.name.lower() for action in Action} | {NO_ACTION: "no action"}
NEAR_M, NEAR_DEG = 0.15, 5.0
_FLAGS = {Sensors.RGBD: (1, 1), Sensors.DEPTH: (0, 1), Sensors.RGB: (1, 0)}
_CHI_SQUARE_95 = 12.592  # of six degrees of freedom


@dataclass(frozen=True, eq=False)
class Results:
    """A row for each pair."""

    truth: Array
    actions: NDArray
    motions: Array
    covariances: Array | None = None
    scale_errors: Array | None = None  # the median over a view's cells of log(estimated / true depth)
    moving_cells: NDArray | None = None  # how many the network and the truth both name, and how many either

    def figures(self) -> dict[str, float | None]:
        """Yaw is about the camera's vertical axis. Coverage is how often the truth is in the 95 % region."""
        misses = np.linalg.inv(self.motions) @ self.truth
        errors = np.array([geometry.log(miss) for miss in misses])
        translation_m = np.linalg.norm(misses[:, :3, 3], axis=1)
        rotation_deg = np.degrees(np.linalg.norm(errors[:, 3:], axis=1))
        coverage = None
        if self.covariances is not None:
            distances = (np.linalg.solve(self.covariances, errors[..., None])[..., 0] * errors).sum(1)
            coverage = float(np.mean(distances < _CHI_SQUARE_95))
        scales = np.empty(0) if self.scale_errors is None else self.scale_errors[~np.isnan(self.scale_errors)]
        both, either = (0, 0) if self.moving_cells is None else self.moving_cells.sum(0)
        return {
            "pairs": len(errors),
            "translation_m": float(translation_m.mean()),
            "yaw_deg": float(np.degrees(np.abs(errors[:, 4])).mean()),
            "rotation_deg": float(rotation_deg.mean()),
            "within": float(np.mean((translation_m <= NEAR_M) & (rotation_deg <= NEAR_DEG))),
            "coverage": coverage,
            "scale_error": float(np.expm1(np.median(np.abs(scales)))) if len(scales) else None,
            "moving_iou": float(both / either) if either else None,
        }


def evaluate(
    predict: Predictor, shards: Iterable[Shard], gap: int = 1, use_actions: bool = True
) -> dict[str, Results]:
    """On every pair `gap` views apart that has the sensors; and, where there are actions, on those alone."""
    parts: dict[str, list[tuple[NDArray, ...]]] = {}
    steps = []
    for shard in shards:
        (keys,) = np.nonzero(shard.remaining >= gap)
        poses = shard.start_T_camera.astype(float)
        truth = np.linalg.inv(poses[keys]) @ poses[keys + gap]
        actions = shard.action[keys + gap] if gap == 1 else np.full(len(keys), NO_ACTION)
        steps.append((truth, actions))
        given = actions if use_actions else np.full_like(actions, NO_ACTION)
        for sensors, flags in _FLAGS.items():
            has = np.asarray((shard.sensors >= flags).all(1))
            if (both := has[keys] & has[keys + gap]).any():
                found = predict(_only(shard, flags), keys[both], keys[both] + gap, given[both])
                motions, covariances = (found[name].astype(float) for name in ("key_T_new", "covariance"))
                cells = _scale_errors(found, shard, keys[both]), _moving_cells(found, shard, keys[both])
                parts.setdefault(sensors.value, []).append(
                    (truth[both], actions[both], motions, covariances, *cells)
                )
    if not parts:
        raise InputError(f"the shards hold no pairs that are {gap} views apart")
    results = {name: Results(*map(np.concatenate, zip(*rows, strict=True))) for name, rows in parts.items()}
    truth, actions = map(np.concatenate, zip(*steps, strict=True))
    if (acted := actions != NO_ACTION).any():
        results["actions alone"] = _mean_motions(truth[acted], actions[acted])
    return results


def engine_predictor(vot: Vot) -> Predictor:
    def predict(shard: Shard, keys: NDArray, news: NDArray, actions: NDArray) -> dict[str, NDArray]:
        encode = lru_cache(maxsize=64)(lambda row: vot.encode_view(_view(shard, row)))
        outputs = [
            vot.engines[1].run(
                motion_inputs(encode(key), encode(new), None if action == NO_ACTION else Action(action))
            )
            for key, new, action in zip(keys, news, actions, strict=True)
        ]
        return {name: np.concatenate([each[name] for each in outputs]) for name in outputs[0]}

    return predict


COLUMNS = (
    "Input",
    "Pairs",
    "Translation",
    "Yaw",
    "Rotation",
    f"Within {NEAR_DEG:g}°, {100 * NEAR_M:g} cm",
    "95 % coverage",
    "Scale error",
    "Moving cells, IoU",
)


def table_rows(results: dict[str, Results]) -> Iterator[list[str]]:
    for name, result in results.items():
        pairs, translation_m, yaw_deg, rotation_deg, *shares = result.figures().values()
        percentages = ["" if share is None else f"{100 * share:.0f} %" for share in shares]
        yield [
            name,
            f"{pairs}",
            f"{100 * (translation_m or 0):.2f} cm",
            f"{yaw_deg:.2f}°",
            f"{rotation_deg:.2f}°",
            *percentages,
        ]


def headline(results: dict[str, Results]) -> Headline:
    return Headline(
        {f"Mean error, {name}": f"{moved}, {yaw}" for name, _, moved, yaw, *_ in table_rows(results)}
    )


def examples(shard: Shard, count: int = 3) -> list[tuple[Frame, Frame]]:
    """Pairs of neighbouring views, spread over the shard."""
    (keys,) = np.nonzero(shard.remaining)
    return [(_frame(shard, key), _frame(shard, key + 1)) for key in keys[:: len(keys) // count + 1]]


def markdown(results: dict[str, Results]) -> str:
    return "\n".join(
        f"| {' | '.join(row)} |" for row in [COLUMNS, ["---"] * len(COLUMNS), *table_rows(results)]
    )


def _scale_errors(found: dict[str, NDArray], shard: Shard, keys: NDArray) -> Array:
    true_m = shard.depth_mm[keys, CELL_PX // 2 :: CELL_PX, CELL_PX // 2 :: CELL_PX] / 1000
    ratios = np.ma.log(found["key_depth_m"] / np.ma.masked_equal(true_m, 0))
    return np.ma.median(ratios.reshape(len(keys), -1), 1).filled(np.nan)


def _moving_cells(found: dict[str, NDArray], shard: Shard, keys: NDArray) -> NDArray:
    """Zeros for a network without that output, and for a shard in which nothing is known to move."""
    moving = shard.static[keys] == 0
    if "key_static" not in found or not moving.any():
        return np.zeros((len(keys), 2), int)
    named = found["key_static"] < 0.5
    return np.column_stack([(named & moving).sum((1, 2)), (named | moving).sum((1, 2))])


def _only(shard: Shard, flags: tuple[int, int]) -> Shard:
    colour, depth = flags
    sensors = shard.sensors * np.array(flags, np.float32)
    return shard._replace(
        rgb=shard.rgb * np.uint8(colour), depth_mm=shard.depth_mm * np.int16(depth), sensors=sensors
    )


def _view(shard: Shard, row: int) -> View:
    depth_m = shard.depth_mm[row].astype(np.float32) / np.float32(1000)
    return View(shard.rgb[row], depth_m, shard.intrinsics[row], shard.sensors[row])


def _frame(shard: Shard, row: int) -> Frame:
    rgb, depth_m, intrinsics, (has_colour, _) = _view(shard, row)
    return Frame(
        0, Camera(rgb.shape[1], rgb.shape[0], *intrinsics.tolist()), rgb if has_colour else None, depth_m
    )


def _mean_motions(truth: Array, actions: NDArray) -> Results:
    """The best that knowing only the action can do: its mean motion on these very pairs."""
    twists = np.array([geometry.log(motion) for motion in truth])
    means = {action: geometry.exp(twists[actions == action].mean(0)) for action in np.unique(actions)}
    return Results(truth, actions, np.array([means[action] for action in actions]))
