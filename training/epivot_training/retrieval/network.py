"""The reranker: the backbone's cosine, plus weighed evidence, plus a transformer that reads both views."""

import math
from typing import Annotated, Literal, NamedTuple

import torch
from msgspec import Meta
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, softplus

from epivot.retrieval.describe import PATCH_SCALE, PATCHES
from epivot.retrieval.evidence import Circumstances, Support
from epivot.settings import Settings
from epivot_training import epipolar
from epivot_training.layers import TransformerLayer, starting_small

_SUPPORTS, _CIRCUMSTANCES = len(Support._fields), len(Circumstances._fields)
_TOKEN, _BALANCED = Support._fields.index("token"), Support._fields.index("colours_balanced")
# Renders undersell the two kinds of support that survive any change of side and light, so these have fixed
# weights: the backbone's cosine while the rest is learned, and both once more on top of what was learned.
_COSINE_WEIGHT, _STEADY_WEIGHT = 7.5, 11.0
_SPEED = 10  # the weighing has far to go, at a learning rate that suits the transformer
_NOISE = 0.2  # in standard deviations; it spreads the weight over several kinds of support


class NetworkSettings(Settings, frozen=True):
    layers: Annotated[int, Meta(ge=0, le=24, description="Of the transformer; 0 leaves it out.")] = 0
    width: Annotated[int, Meta(ge=32, multiple_of=32, description="Of its tokens; 32 for each head.")] = 32
    guidance: Annotated[
        Literal["none", "epi", "max_epi"], Meta(description="The loss on its last cross-attention.")
    ] = "max_epi"
    guidance_weight: Annotated[float, Meta(ge=0, description="Of that loss.")] = 0.1


class Batch(NamedTuple):
    evidence: Tensor  # (queries, partners, kinds)
    same: Tensor  # (queries, partners)
    # The transformer costs far more, and gets only a match and a negative of each of the first queries.
    slots: Tensor  # (pairs, 2): rows and columns of the above
    patches: Tensor  # (pairs, 2, PATCHES, channels)
    cells: Tensor  # (pairs, 2, PATCHES, 2)
    b_F_a: Tensor  # (pairs, 3, 3), zero where there is no guide
    half_cell: Tensor  # (pairs, 2)


class Weighing(nn.Module):
    """A sum of rising curves, one for each kind of support, each scaled by the circumstances.

    A free-form network fits the renders better, and photographs much worse.
    """

    mean: Tensor
    deviation: Tensor
    knots: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(_SUPPORTS + _CIRCUMSTANCES))
        self.register_buffer("deviation", torch.ones(_SUPPORTS + _CIRCUMSTANCES))
        self.register_buffer("knots", torch.tensor([-30, -0.5, 0.5, 1.3, 30]))
        self.slopes = nn.Parameter(torch.full((_SUPPORTS, 4), -1 / _SPEED))
        self.biases = nn.Parameter(torch.zeros(2))
        self.scale = nn.Parameter(torch.tensor(0.5))
        self.trust = starting_small(nn.Linear(_CIRCUMSTANCES, _SUPPORTS + 2))

    def forward(self, evidence: Tensor) -> tuple[Tensor, Tensor]:
        """The learned logit, and the final one: steadied, and calibrated again."""
        support, circumstances = ((evidence - self.mean) / self.deviation).split(
            [_SUPPORTS, _CIRCUMSTANCES], -1
        )
        if self.training:
            support = support + _NOISE * torch.randn_like(support)
        low, high = self.knots[:-1], self.knots[1:]
        pieces = support[..., None].maximum(low).minimum(high) - low.clamp(min=0).minimum(high)
        trust, priors = self.trust(circumstances.clamp(-2.5, 2.5)).float().split(_SUPPORTS, -1)
        priors = priors + _SPEED * self.biases
        correction = (2 * trust.sigmoid() * (pieces * softplus(_SPEED * self.slopes)).sum(-1)).sum(-1)
        token, balanced = (evidence[..., kind] - self.mean[kind] for kind in (_TOKEN, _BALANCED))
        learned = _COSINE_WEIGHT * token + correction + priors[..., 0]
        return learned, self.scale * (learned.detach() + _STEADY_WEIGHT * (token + balanced)) + priors[..., 1]


class PairTransformer(nn.Module):
    """Reads [CLS, A, SEP, B], where A and B are the patches on each view's object."""

    def __init__(self, channels: int, settings: NetworkSettings) -> None:
        super().__init__()
        self.features = nn.Linear(channels, settings.width)
        self.places = nn.Linear(16, settings.width)
        self.markers = nn.Parameter(0.3 * torch.randn(4, settings.width))  # CLS, SEP, in A, in B
        self.layers = nn.ModuleList(TransformerLayer(settings.width) for _ in range(settings.layers))
        self.verdict = nn.Sequential(
            nn.LayerNorm(settings.width), starting_small(nn.Linear(settings.width, 1))
        )

    def embed(self, patches: Tensor, cells: Tensor) -> Tensor:
        angles = (cells[..., None] * math.pi / 2 * 2 ** torch.arange(4, device=cells.device)).flatten(-2)
        features = patches.float() * (patches.shape[-1] ** 0.5 / PATCH_SCALE)
        return self.features(features) + self.places(torch.cat([angles.sin(), angles.cos()], -1))

    def forward(self, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """A correction to each pair's logit, and the last raw attention from A to B and from B to A."""
        start, separator, in_a, in_b = self.markers[:, None, None].expand(-1, len(b), 1, -1)
        tokens = torch.cat([start, a + in_a, separator, b + in_b], 1)
        for layer in self.layers:
            before, tokens = tokens, layer(tokens)
        assert isinstance(layer, TransformerLayer)
        queries, keys, _ = layer.split(before)
        attention = (queries @ keys.mT).float() / queries.shape[-1] ** 0.5
        of_a, of_b = slice(1, 1 + PATCHES), slice(2 + PATCHES, None)
        return (
            self.verdict(tokens[:, 0])[:, 0].float(),
            attention[..., of_a, of_b],
            attention[..., of_b, of_a],
        )


class Network(nn.Module):
    def __init__(self, channels: int, settings: NetworkSettings) -> None:
        super().__init__()
        self.settings = settings
        self.weighing = Weighing()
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
        correction, a_to_b, b_to_a = self.transformer(
            *self.transformer.embed(batch.patches, batch.cells).unbind(1)
        )
        rows, columns = batch.slots.T
        same = batch.same[rows, columns].float()
        # Half of these pairs match, which is more than in a shortlist; the loss must not learn that.
        shift = -torch.logit(batch.same.float().mean())
        corrected = logits.detach()[rows, columns] + correction + shift
        losses["corrected"] = binary_cross_entropy_with_logits(corrected, same)
        if self.settings.guidance != "none":
            losses["epipolar"] = self.settings.guidance_weight * self._guidance(batch, a_to_b, b_to_a)
        return losses

    def _guidance(self, batch: Batch, a_to_b: Tensor, b_to_a: Tensor) -> Tensor:
        loss = epipolar.epi_loss if self.settings.guidance == "epi" else epipolar.max_epi_loss
        (a, b), guided = batch.cells.unbind(1), batch.b_F_a.flatten(1).any(1)
        with torch.autocast(a.device.type, enabled=False):
            in_b = epipolar.guide(batch.b_F_a, a, b, batch.half_cell)
            in_a = epipolar.guide(batch.b_F_a.mT, b, a, batch.half_cell)
        heads = [
            loss(ab, in_b) + loss(ba, in_a) for ab, ba in zip(a_to_b.unbind(1), b_to_a.unbind(1), strict=True)
        ]
        return (torch.stack(heads).mean(0) * guided).sum() / guided.sum().clamp(min=1)


class Scorer(nn.Module):
    """The network on `epivot.retrieval.rerank.batch`, as it is exported."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.weighing, self.transformer = network.weighing, network.transformer

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        _, logits = self.weighing(inputs["evidence"])
        if self.transformer is not None:
            tokens = self.transformer.embed(inputs["patches"], inputs["cells"])
            logits = logits + self.transformer(tokens[:1], tokens[1:])[0]
        return {"logits": logits}
