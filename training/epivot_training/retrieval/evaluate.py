"""Retrieval figures, where every photograph queries all the others, and what the transformer attends to."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from tqdm import tqdm

from epivot import report
from epivot.retrieval.backbone import squash
from epivot.retrieval.describe import Description
from epivot.retrieval.photos import read_photo
from epivot.retrieval.rerank import BATCH, Reranker, batch
from epivot_training import epipolar
from epivot_training.checkpoint import CHECKPOINT_FILE
from epivot_training.retrieval import guides, recipe
from epivot_training.retrieval.datasets import Photo, read_dataset
from epivot_training.retrieval.network import Scorer

Rerank: TypeAlias = Callable[[int, NDArray], NDArray]  # a query's number and its shortlist's → their scores
SHIPPED_RUN = Path(__file__).parents[1] / "weights" / "reranker.safetensors"
_PICTURE_PX = 224


class Attention(NamedTuple):
    """From the patches of one photograph to those of another of the same object."""

    photos: tuple[Photo, Photo]
    cells: NDArray
    b_F_a: NDArray
    shares: NDArray
    on_line: NDArray


def evaluate_model(folder: str, dataset: Path) -> tuple[dict[str, dict[str, float]], list[report.Views]]:
    """Figures on the test split for each method, and pictures if the transformer's checkpoint is at hand."""
    photos, reranker = read_dataset(dataset, "test"), Reranker(folder)
    views = [
        reranker.describer.describe(read_photo(one.path)) for one in tqdm(photos, "describing", disable=None)
    ]
    instances = [photo.instance for photo in photos]

    def rerank(query: int, shortlist: NDArray) -> NDArray:
        return reranker.logits(views[query], [views[number] for number in shortlist])

    descriptors = np.stack([view.descriptor for view in views])
    rows = {
        "backbone": figures(np.stack([view.token for view in views]), instances),
        "global": figures(descriptors, instances),
        "reranked": figures(descriptors, instances, rerank),
    }
    checkpoint = Path(folder, CHECKPOINT_FILE) if folder else SHIPPED_RUN
    if not checkpoint.exists() or (scorer := Scorer(recipe.load(checkpoint))).transformer is None:
        return rows, []
    patches = len(reranker.engines[0].model.reference_outputs["patches"])
    if not (pairs := list(cross_attention(scorer, photos, views, patches))):
        return rows, []
    return rows | {"attention": attention_on_lines(pairs)}, [attention_pictures(pairs)]


def figures(vectors: NDArray, instances: Sequence[str], rerank: Rerank | None = None) -> dict[str, float]:
    """In per cent. Photographs are ranked by the product of their `vectors`; `rerank` reorders the first."""
    labels, rows = np.unique(instances, return_inverse=True)[1], []
    for query, vector in enumerate(vectors):
        order = np.argsort(-(vectors @ vector), kind="stable")
        order = order[order != query]
        if rerank is not None:
            order[:BATCH] = order[np.argsort(-rerank(query, order[:BATCH]), kind="stable")]
        if len(ranks := 1 + np.flatnonzero(labels[order] == labels[query])):
            rows.append([*(ranks[0] <= k for k in (1, 10, 50)), np.mean((1 + np.arange(len(ranks))) / ranks)])
    return dict(
        zip(("recall@1", "recall@10", "recall@50", "mAP"), (100 * np.mean(rows, 0)).tolist(), strict=True)
    )


def cross_attention(
    scorer: Scorer, photos: Sequence[Photo], views: Sequence[Description], patches: int
) -> Iterator[Attention]:
    """To each view from the previous one of its object, where their geometry is known or can be found."""
    previous: dict[str, int] = {}
    for b, photo in enumerate(photos):
        a, previous[photo.instance] = previous.get(photo.instance), b
        if (
            a is None
            or (b_F_a := guides.between(views[a], views[b], photos[a].projection, photo.projection)) is None
        ):
            continue
        inputs = {
            name: torch.from_numpy(rows) for name, rows in batch(views[a], [views[b]], scorer.inputs).items()
        }
        with torch.no_grad():
            logits = scorer.read(inputs)[1][0]
        cells, half_cell = inputs["cells"][:2], torch.full((1, 2), patches**-0.5)
        on_line = epipolar.guide(torch.tensor(b_F_a[None]).float(), cells[:1], cells[1:], half_cell)[0]
        yield Attention(
            (photos[a], photo), cells.numpy(), b_F_a, logits.softmax(-1).mean(0).numpy(), on_line.numpy()
        )


def attention_on_lines(pairs: Sequence[Attention]) -> dict[str, float]:
    """Per cent of the cross-attention on the true epipolar lines, and what an even spread would get."""
    return {
        "on_lines": 100 * float(np.mean([(pair.shares * pair.on_line).sum(1) for pair in pairs])),
        "by_chance": 100 * float(np.mean([pair.on_line for pair in pairs])),
    }


def attention_pictures(pairs: Sequence[Attention]) -> report.Views:
    pictures = []
    for photos, (cells_a, cells_b), b_F_a, shares, _ in pairs[:: max(len(pairs) // 8, 1)][:8]:
        cell = np.linalg.norm(cells_a - cells_a.mean(axis=0), axis=1).argmin()
        left, right = (squash(read_photo(photo.path), _PICTURE_PX) for photo in photos)
        cv2.circle(left, _pixel(cells_a[cell]), 5, (0, 255, 0), 2, cv2.LINE_AA)
        for centre, share in zip(cells_b, shares[cell] / shares[cell].max(), strict=True):
            cv2.circle(right, _pixel(centre), round(6 * share**0.5), (255, 60, 0), -1, cv2.LINE_AA)
        x, y, offset = (line := b_F_a @ np.append(cells_a[cell], 1)) / np.linalg.norm(line[:2])
        ends = (_pixel(-offset * np.array([x, y]) + side * np.array([-y, x])) for side in (-2, 2))
        cv2.line(right, next(ends), next(ends), (0, 255, 0), 1, cv2.LINE_AA)
        pictures.append(report.Picture(np.hstack([left, right]), photos[0].instance))
    return report.Views("A patch's cross-attention (red) and its true epipolar line (green)", pictures)


def _pixel(point: NDArray) -> list[int]:
    return np.rint(np.clip(point + 1, -100, 100) * _PICTURE_PX / 2).astype(int).tolist()
