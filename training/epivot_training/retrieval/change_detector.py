"""A small network that marks where two aligned views differ in print or colour, not in light or by a hand."""

import math
from typing import NamedTuple

import torch
from onnx.numpy_helper import to_array
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, binary_cross_entropy_with_logits, logsigmoid, max_pool2d, softplus

from epivot.engines import ModelFile
from epivot.errors import ModelError
from epivot.retrieval import colour

STRIDE = 4  # of its map
_WIDTH = 32
_UNSEEN = 0.2  # the share of look-alikes whose difference lies on a side that a pair does not show
_OPPONENTS = torch.from_numpy(colour.OPPONENTS.T.copy())


class Batch(NamedTuple):
    images: Tensor  # (pairs, 2, 4, side, side): RGB and the object's mask, from 0 to 1
    differs: Tensor  # (pairs,): the two are look-alikes, whose difference may or may not show
    changed: Tensor  # (pairs, side / STRIDE, side / STRIDE): 1 where an edit made them differ


class ChangeDetector(nn.Module):
    opponents: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("opponents", _OPPONENTS.clone())
        self.stem = nn.Sequential(nn.Conv2d(16, _WIDTH, 4, 2, 1), nn.ReLU())
        self.layers = nn.ModuleList(
            nn.Conv2d(_WIDTH, _WIDTH, 3, padding=gap, dilation=gap) for gap in (1, 2, 4)
        )
        self.overall = nn.Linear(
            _WIDTH, _WIDTH
        )  # a blurred or badly aligned pair differs a little everywhere
        self.head = nn.Conv2d(_WIDTH, 1, 1)

    def changes(self, images: Tensor) -> Tensor:
        """(pairs, rows, columns) logits. Their log-sum-exp is the log odds that the objects differ."""
        with torch.autocast(images.device.type, enabled=False):
            inputs, shared = self._inputs(images)
        features = self.stem(inputs.contiguous(memory_format=torch.channels_last))
        for number, layer in enumerate(self.layers):
            if number == 1:
                overall = (features * shared).sum((2, 3)) / (shared.sum((2, 3)) + 1)
                features = features + self.overall(overall)[..., None, None]
            features = features + layer(features).relu()
        return (3 * self.head(features).float() + (shared + 1e-3).log())[:, 0] - 5

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        changes = self.changes(batch.images)
        logits, edited = changes.flatten(1).logsumexp(1), batch.changed.flatten(1).amax(1) > 0
        look_alike = -torch.logaddexp(
            logsigmoid(logits) + math.log(1 - _UNSEEN), torch.tensor(math.log(_UNSEEN))
        )
        pair = torch.where(
            batch.differs,
            look_alike,
            binary_cross_entropy_with_logits(logits, edited.float(), reduction="none"),
        )
        # The edit itself must be what is marked.
        inside = (changes - 30 * (1 - batch.changed)).flatten(1).logsumexp(1)
        everywhere = (softplus(-changes - 3) * batch.changed).sum((1, 2)) / (batch.changed.sum((1, 2)) + 1)
        return {"pair": pair.mean(), "place": (0.3 * (logits - inside + everywhere) * edited).mean()}

    def _inputs(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """At half the size, and how surely each cell of the map shows the object in both."""
        rgb, masks = images[:, :, :3], avg_pool2d(images[:, :, 3], 2)
        grey = rgb.mean(2)
        detail = grey - _blurred(grey, 5)
        first, second = detail.split(1, 1)
        moments = _blurred(avg_pool2d(torch.cat([first * second, detail * detail], 1), 2), 3)
        covariance, variances = moments[:, :1], moments[:, 1:] + 3e-4
        correlation = covariance / (variances[:, :1] * variances[:, 1:]).sqrt()

        logs = (avg_pool2d(rgb.flatten(1, 2), 2) + 0.04).log()
        a, b = ((self.opponents @ one.flatten(2)).reshape(one.shape) for one in logs.split(3, 1))
        shared = masks[:, :1] * masks[:, 1:]
        # The light is what changes where the detail agrees, leaving out what changes most.
        weights = shared * (correlation.clamp(min=0) ** 2 + 0.05) + 1e-6
        light = _mean(a - b, weights)
        weights = weights / (1 + 100 * (a - b - light).square().sum(1, keepdim=True))
        b = b + _mean(a - b, weights)
        # An alignment may be a pixel off, so a colour is foreign only if the other view has it nowhere near.
        foreign = torch.maximum(_beyond(a, b), _beyond(b, a))
        exposure = _mean(a, weights) * torch.tensor([1.0, 0, 0], device=a.device)[:, None, None]
        parts = [
            2 * (a - exposure),
            2 * (b - exposure),
            8 * foreign,
            2 * correlation,
            (variances * 1e3).log() / 2,
            masks,
        ]
        return torch.cat([*parts, 4 * (a - b)[:, 1:].abs()], 1), avg_pool2d(shared, 2)


def exported_detector(model: ModelFile) -> ChangeDetector:
    """The network inside a verifier's file."""
    stored = {tensor.name: tensor for tensor in model.graph().graph.initializer}
    detector = ChangeDetector()
    try:
        weights = {name: to_array(stored[f"detector.{name}"]) for name in detector.state_dict()}
    except KeyError as error:
        raise ModelError(f"{model.path} is not a verifier") from error
    detector.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
    return detector


class Exported(nn.Module):
    def __init__(self, detector: ChangeDetector) -> None:
        super().__init__()
        self.detector = detector

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        return {"changes": self.detector.changes(inputs["images"][None] / 255)[0]}


def _blurred(images: Tensor, side: int) -> Tensor:
    return avg_pool2d(images, side, 1, side // 2, count_include_pad=False)


def _mean(images: Tensor, weights: Tensor) -> Tensor:
    return (images * weights).sum((2, 3), keepdim=True) / weights.sum((2, 3), keepdim=True)


def _beyond(image: Tensor, other: Tensor) -> Tensor:
    extremes = max_pool2d(
        torch.cat([other, -other], 1).contiguous(memory_format=torch.channels_last), 3, 1, 1
    )
    return torch.maximum(image - extremes[:, :3], -extremes[:, 3:] - image).relu()
