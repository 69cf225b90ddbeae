"""The reranker: the backbone's cosine, an additive model of pair features, and a transformer."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, softplus

from epivot.retrieval.describe import PATCH_SCALE
from epivot.retrieval.evidence import FEATURE_NAMES
from epivot_training import epipolar
from epivot_training.layers import starting_small
from epivot_training.retrieval.transformer import NetworkSettings, PairTransformer, Sides

_SPEED = 10.0  # the additive model has far to go, at a learning rate that suits the transformer
_NOISE = 0.2  # in standard deviations; it spreads the weight over several features
_DISTURBANCE = 0.15  # of what the transformer reads, as the deviation of a logarithm


class _Fixed(NamedTuple):
    """Renders undersell the two similarity features that survive any change of side and light."""

    cosine: str
    cosine_weight: float  # while the rest is learned
    robust_weight: float  # of the cosine and the balanced colours, on top of what was learned
    transformer_share: float | None  # or it corrects the rest, and so learns the renders' quirks


_FIXED = {2: _Fixed("token", 7.5, 11.0, None), 3: _Fixed("whitened_token", 6.0, 10.0, 0.25)}


class Batch(NamedTuple):
    evidence: Tensor  # (queries, partners, kinds)
    same: Tensor  # (queries, partners)
    # The transformer costs far more, and gets only a match and a negative of each of the first queries.
    slots: Tensor  # (pairs, 2): rows and columns of the above; the matches come first
    b_F_a: Tensor  # (pairs, 3, 3), zero where there is no guide
    half_cell: Tensor  # (pairs, 2)
    cells: Tensor  # (pairs, 2, ...), as are the rest
    patches: Tensor
    weights: Tensor
    colour_ranges: Tensor
    early_patches: Tensor


class AdditiveModel(nn.Module):
    """A sum of rising curves, one for each similarity feature, each scaled by a gate.

    A free-form network fits the renders better, and photographs much worse.
    """

    mean: Tensor
    deviation: Tensor
    knots: Tensor

    def __init__(self, version: int) -> None:
        super().__init__()
        self.fixed, self._sizes = _FIXED[version], [len(names) for names in FEATURE_NAMES[version]]
        self._robust = [
            FEATURE_NAMES[version][0].index(name) for name in (self.fixed.cosine, "colours_balanced")
        ]
        similarities, gating = self._sizes
        self.register_buffer("mean", torch.zeros(similarities + gating))
        self.register_buffer("deviation", torch.ones(similarities + gating))
        self.register_buffer("knots", torch.tensor([-30, -0.5, 0.5, 1.3, 30]))
        self.slopes = nn.Parameter(torch.full((similarities, 4), -1.5 / _SPEED))
        self.biases = nn.Parameter(torch.zeros(2))
        self.scale = nn.Parameter(torch.tensor(0.5))
        self.trust = starting_small(nn.Linear(gating, similarities + 2))

    def forward(self, evidence: Tensor) -> tuple[Tensor, Tensor]:
        """The learned logit, and the final one: with the fixed features added, and calibrated again."""
        similarity, gating = ((evidence - self.mean) / self.deviation).split(self._sizes, -1)
        if self.training:  # a query's partners share the second part, as they do its faults
            similarity = similarity + _NOISE * (
                torch.randn_like(similarity) + 1.5 * torch.randn_like(similarity[:, :1])
            )
        low, high = self.knots[:-1], self.knots[1:]
        pieces = similarity[..., None].maximum(low).minimum(high) - low.clamp(min=0).minimum(high)
        gates, priors = self.trust(gating.clamp(-2.5, 2.5)).float().split(self._sizes[0], -1)
        priors = priors + _SPEED * self.biases
        correction = (2 * gates.sigmoid() * (pieces * softplus(_SPEED * self.slopes)).sum(-1)).sum(-1)
        cosine, balanced = (evidence[..., kind] - self.mean[kind] for kind in self._robust)
        learned = self.fixed.cosine_weight * cosine + correction + priors[..., 0]
        combined = learned.detach() + self.fixed.robust_weight * (cosine + balanced)
        return learned, self.scale * combined + priors[..., 1]


class Network(nn.Module):
    def __init__(self, channels: int, settings: NetworkSettings, version: int) -> None:
        """`version` is that of the descriptions."""
        super().__init__()
        self.settings, self.version = settings, version
        self.weighing = AdditiveModel(version)
        self.transformer = PairTransformer(channels, settings) if settings.layers else None

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        learned, logits = self.weighing(batch.evidence)
        losses = {
            "match": binary_cross_entropy_with_logits(learned, batch.same.float()),
            "rank": (learned.logsumexp(1) - learned.masked_fill(~batch.same, -1e4).logsumexp(1)).mean(),
            "calibration": binary_cross_entropy_with_logits(logits, batch.same.float()),
        }
        if self.transformer is None:
            return losses
        batch, cosines = _disturbed(batch) if self.transformer.clues else (batch, None)
        a, b = (Sides(*(getattr(batch, name)[:, side] for name in Sides._fields)) for side in (0, 1))
        pair_logits, a_to_b, b_to_a = self.transformer(a, b, cosines)
        if self.weighing.fixed.transformer_share is None:  # half of its pairs match, and fewer of the rest
            pair_logits = (
                pair_logits + logits.detach()[tuple(batch.slots.T)] - batch.same.float().mean().logit()
            )
        matches, negatives = pair_logits.chunk(2)
        each_alone = (softplus(-matches) + softplus(negatives)) / 2
        losses["verdict"] = (each_alone + softplus(negatives - matches)).mean()
        if self.settings.guidance != "none":
            losses["epipolar"] = self.settings.guidance_weight * self._guidance(batch, a_to_b, b_to_a)
        return losses

    def _guidance(self, batch: Batch, a_to_b: Tensor, b_to_a: Tensor) -> Tensor:
        loss = epipolar.epi_loss if self.settings.guidance == "epi" else epipolar.max_epi_loss
        matches = slice(len(batch.cells) // 2)
        a, b = batch.cells[matches].unbind(1)
        b_F_a, half_cell = batch.b_F_a[matches], batch.half_cell[matches]
        with torch.autocast(a.device.type, enabled=False):
            in_b, in_a = epipolar.guide(b_F_a, a, b, half_cell), epipolar.guide(b_F_a.mT, b, a, half_cell)
        both = zip(a_to_b[matches].unbind(1), b_to_a[matches].unbind(1), strict=True)
        heads, guided = [loss(ab, in_b) + loss(ba, in_a) for ab, ba in both], b_F_a.flatten(1).any(1)
        return (torch.stack(heads).mean(0) * guided).sum() / guided.sum().clamp(min=1)


def _disturbed(batch: Batch) -> tuple[Batch, Tensor]:
    """With the patches' cosines. Photographs differ from renders in their level, and in contrast."""
    a, b = torch.stack([batch.early_patches, batch.patches], 2).float().unbind(1)
    cosines = (a @ b.mT).float() / PATCH_SCALE**2
    cosines = 1 - (1 - cosines) * (_DISTURBANCE * torch.randn_like(cosines[..., :1, :1])).exp()
    contrast = (_DISTURBANCE * torch.randn_like(batch.colour_ranges[..., :1, :1, :])).exp()
    return batch._replace(colour_ranges=batch.colour_ranges * contrast), cosines


class Scorer(nn.Module):
    """The network on `epivot.retrieval.rerank.batch`, as it is exported."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.weighing, self.transformer = network.weighing, network.transformer
        self.inputs = ["evidence", *(self.transformer.inputs if self.transformer else ())]

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        logits = self.weighing(inputs["evidence"])[1]
        if self.transformer is not None:
            logits = logits + (self.weighing.fixed.transformer_share or 1.0) * self.read(inputs)[0]
        return {"logits": logits}

    def read(self, inputs: dict[str, Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        """The transformer's outputs."""
        assert self.transformer is not None
        fields = [name for name in Sides._fields if name in inputs]
        a, b = (Sides(**{name: inputs[name][rows] for name in fields}) for rows in (slice(1), slice(1, None)))
        return self.transformer(a, b, inputs.get("cosines"))
