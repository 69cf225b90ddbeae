"""Evaluation of a checkpoint in PyTorch: its predictions, and where its action token looks."""

from collections.abc import Mapping

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import one_hot

from epivot.frame import Action
from epivot.odometry.propose import NO_ACTION
from epivot.report import Chart, Charts, Facts, Section, figure_chart
from epivot.report.charts import FULL_WIDTH_IN, styled_figure
from epivot_training.vot.evaluate import ACTION_NAMES, Predictor
from epivot_training.vot.guided import GuidedVot
from epivot_training.vot.network import OUTPUTS, Network, Pairs
from epivot_training.vot.paper import PaperVot
from epivot_training.vot.pool import pairs_at, to_tensors
from epivot_training.vot.shards import Shard

_BATCH = 32
_TOKENS_SHOWN = (Action.FORWARD, Action.LEFT, Action.RIGHT, NO_ACTION)


def predictor(network: Network) -> Predictor:
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")

    @torch.no_grad()
    def predict(shard: Shard, keys: NDArray, news: NDArray, actions: NDArray) -> dict[str, NDArray]:
        network.to(device)
        views = {name: value.to(device) for name, value in to_tensors(shard).items()}
        batches = []
        for rows in torch.tensor(np.stack([keys, news - keys, actions]), device=device).split(_BATCH, 1):
            outputs = network.predict(pairs_at(views, rows[0], rows[1])._replace(action=rows[2]))
            batches.append({name: outputs[name].numpy(force=True) for name in OUTPUTS if name in outputs})
        return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}

    return predict


def attention_section(network: Network, shard: Shard) -> Section:
    """For a pair of each action in the shard: both frames, under the attention of each action's token."""
    title, charts = "Attention of the action token", []
    (keys,) = np.nonzero(shard.remaining)
    for action in np.unique(shard.action[keys + 1]).tolist():
        examples = keys[shard.action[keys + 1] == action]
        pair = pairs_at(to_tensors(shard), torch.tensor([examples[len(examples) // 2]]), torch.tensor([1]))
        maps = {ACTION_NAMES[token]: action_attention(network.cpu(), pair, token) for token in _TOKENS_SHOWN}
        shown = {name: shares[0] for name, shares in maps.items() if shares is not None}
        if not shown:
            return Facts(title, {"Backbone": "convolutional, so it has none"})
        charts.append(_attention_chart(pair, shown, f"True action: {ACTION_NAMES[action]}"))
    return Charts(
        title, charts, "Last layer, mean of the heads; brighter is more. The earlier frame is on top."
    )


@torch.no_grad()
def action_attention(network: Network, pairs: Pairs, token: int) -> Tensor | None:
    """(B, 2H / 16, W / 16), with the keyframe's rows first."""
    key, new = network.encode_pairs(pairs)
    action = one_hot(torch.full_like(pairs.action, int(token)), NO_ACTION + 1).float()
    if isinstance(network, PaperVot):
        return network.backbone.action_attention(*network.joint_input(key, new, action))
    assert isinstance(network, GuidedVot)
    tokens = network.joint_input(key, new, action)
    *earlier, last = network.joint
    for layer in earlier:
        tokens = layer(tokens)
    query, keys, _ = last.split(tokens)  # type: ignore[operator]
    shares = (query[:, :, :1] @ keys.mT / query.shape[3] ** 0.5).softmax(3).mean(1)[:, 0, 1:]
    return shares.unflatten(1, (2 * network.view.height // 16, -1))


def _attention_chart(pair: Pairs, maps: Mapping[str, Tensor], title: str) -> Chart:
    seen = pair.rgb if pair.sensors[:, 0].all() else (pair.depth_m / 6).clamp(0, 1).expand(-1, 3, -1, -1)
    image = torch.cat(list(seen), 1).permute(1, 2, 0).numpy()
    height, width = image.shape[:2]
    with styled_figure(FULL_WIDTH_IN, FULL_WIDTH_IN / (len(maps) + 1) * height / width + 0.3) as figure:
        first, *others = panels = figure.subplots(1, len(maps) + 1)
        first.imshow(image)
        first.set_title("frames")
        for axes, (name, shares) in zip(others, maps.items(), strict=True):
            axes.imshow(image.mean(2), "gray", extent=(0, width, height, 0))
            axes.imshow(shares.numpy(), "inferno", alpha=0.65, extent=(0, width, height, 0))
            axes.set_title(f"token: {name}")
        for axes in panels:
            axes.set_axis_off()
        return figure_chart(figure, title)
