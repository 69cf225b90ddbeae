"""The training loop of every network: mixed precision, several processes, and resumption after a kill."""

import logging
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import torch
from msgspec import Meta
from torch import Tensor, distributed, nn
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from epivot.errors import InputError, ModelError
from epivot.settings import Settings, describe, updated
from epivot_training.checkpoint import CHECKPOINT_FILE, Checkpoint
from epivot_training.step import Batch, GraphedStep, Step

_log = logging.getLogger(__name__)
_REPORT_EVERY = 20  # steps; a report waits for the GPU

Fraction = Annotated[float, Meta(ge=0, le=1)]


class LoopSettings(Settings, frozen=True):
    steps: Annotated[int, Meta(ge=1, description="Length of the run.")] = 50_000
    minutes: Annotated[float, Meta(ge=0, description="If not 0, the schedule is fitted into this time.")] = (
        0.0
    )
    batch_size: Annotated[int, Meta(ge=1, description="Samples a step, in each process.")] = 32
    optimiser: Annotated[Literal["muon", "adamw"], Meta(description="For the weight matrices.")] = "muon"
    learning_rate: Annotated[float, Meta(gt=0, description="At its peak.")] = 2e-3
    weight_decay: Annotated[float, Meta(ge=0, description="On the weight matrices.")] = 0.03
    warm_up: Annotated[Fraction, Meta(description="Share of the run in which the rate rises.")] = 0.02
    cool_down: Annotated[Fraction, Meta(description="Share of the run in which it falls to 0.")] = 0.7
    mixed_precision: Annotated[bool, Meta(description="Use bfloat16 where the device has it.")] = True
    compile: Annotated[bool, Meta(description="Compile, and on one GPU replay each step as a graph.")] = False
    save_every_s: Annotated[float, Meta(ge=0, description="Time between checkpoints.")] = 30.0
    seed: Annotated[int, Meta(ge=0, description="For the first weights and the batches.")] = 0


def start(settings: LoopSettings) -> torch.device:
    """Seeds this process and, under torchrun, joins the others. Call it before building the network."""
    torch.manual_seed(settings.seed)
    gpu = torch.cuda.is_available()
    device = torch.device(f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if gpu else "cpu")
    if gpu:
        torch.cuda.set_device(device)
        torch.backends.cudnn.benchmark = True
    if distributed.is_torchelastic_launched() and not distributed.is_initialized():
        distributed.init_process_group("nccl" if gpu else "gloo")
    return device


def rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def train(
    network: nn.Module,
    next_batch: Callable[[], Batch],
    settings: LoopSettings,
    folder: Path,
    recipe: Settings,
) -> Checkpoint:
    """Minimises the sum of the named losses from `network(batch)`. `recipe` is all of the run's settings."""
    plain_step = Step(network.train(), settings.optimiser, settings.weight_decay, settings.mixed_precision)
    checkpoint = _resumed(folder, recipe, plain_step)
    torch.manual_seed(hash((settings.seed, rank(), checkpoint.step)))
    if settings.compile:
        network.compile()
    graphed = settings.compile and plain_step.device.type == "cuda" and not distributed.is_initialized()
    step = GraphedStep(plain_step) if graphed else plain_step

    writer = SummaryWriter(folder, purge_step=checkpoint.step + 1) if rank() == 0 else None
    bar = tqdm(total=settings.steps, initial=checkpoint.step, unit="step", disable=rank() > 0, mininterval=2)
    saved_s, last_s = checkpoint.seconds, None
    while (progress := _progress(checkpoint, settings)) < 1:
        plain_step.set_learning_rate(settings.learning_rate * rate_factor(progress, settings))
        losses = step(next_batch())
        checkpoint.step += 1
        bar.update()
        if checkpoint.step % _REPORT_EVERY and checkpoint.step < settings.steps:
            continue
        # The clock starts at the first report, after compiling. Processes share it, to stop together.
        now_s = _averaged({"now": torch.tensor(time.time(), dtype=torch.float64, device=plain_step.device)})[
            "now"
        ]
        checkpoint.seconds, last_s = checkpoint.seconds + now_s - (last_s or now_s), now_s
        _check_gradients(plain_step, checkpoint.step)
        values = _averaged(losses)
        bar.set_postfix(values, refresh=False)
        if writer:
            for name, value in values.items():
                writer.add_scalar(f"loss/{name}", value, checkpoint.step)
        if checkpoint.seconds - saved_s >= settings.save_every_s or _progress(checkpoint, settings) >= 1:
            _save(checkpoint, plain_step, folder)
            saved_s = checkpoint.seconds
    bar.close()
    if writer:
        writer.close()
    return checkpoint


def rate_factor(progress: float, settings: LoopSettings) -> float:
    rising = (progress + 1 / settings.steps) / settings.warm_up if settings.warm_up else 1
    falling = (1 - progress) / settings.cool_down if settings.cool_down else 1
    return min(rising, falling, 1)


def _progress(checkpoint: Checkpoint, settings: LoopSettings) -> float:
    by_time = checkpoint.seconds / (60 * settings.minutes) if settings.minutes else 0
    return max(checkpoint.step / settings.steps, by_time)


def _resumed(folder: Path, recipe: Settings, step: Step) -> Checkpoint:
    if not (folder / CHECKPOINT_FILE).exists():
        return Checkpoint(msgspec.to_builtins(recipe), step.network.state_dict())
    checkpoint = Checkpoint.read(folder)
    for old, new in zip(
        describe(updated(recipe, checkpoint.settings, str(folder))), describe(recipe), strict=True
    ):
        if old.value != new.value:
            raise InputError(
                f"{folder} holds a run with {old.name} = {old.value}, not {new.value}: use a new folder"
            )
    checkpoint.load_weights(step.network)
    checkpoint.load_optimisers(step.optimisers, step.network)
    _log.info("Resuming after step %d", checkpoint.step)
    return checkpoint


def _check_gradients(step: Step, number: int) -> None:
    """Muon normalises its momentum, so without new gradients it goes on at full speed."""
    if step.spoilt >= _REPORT_EVERY / 2:
        raise ModelError(
            f"most gradients before step {number} were not finite: try without loop.compile, "
            "then without loop.mixed_precision, then with a lower learning rate"
        )
    step.spoilt.zero_()


def _save(checkpoint: Checkpoint, step: Step, folder: Path) -> None:
    checkpoint.weights = step.network.state_dict()
    if not all(weight.isfinite().all() for weight in checkpoint.weights.values()):
        raise ModelError(f"training diverged by step {checkpoint.step}: lower the learning rate")
    if rank() == 0:
        checkpoint.keep_optimisers(step.optimisers)
        checkpoint.write(folder / CHECKPOINT_FILE)


def _averaged(values: dict[str, Tensor]) -> dict[str, float]:
    """Over all processes."""
    stacked = torch.stack(list(values.values()))
    if distributed.is_initialized():
        distributed.all_reduce(stacked)
        stacked /= distributed.get_world_size()
    return dict(zip(values, stacked.tolist(), strict=True))
