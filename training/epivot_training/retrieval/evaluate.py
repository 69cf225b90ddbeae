"""Retrieval figures, where every photograph queries all the others, and what the transformer attends to."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeAlias

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from tqdm import tqdm

from epivot import report
from epivot.retrieval.backbone import squash
from epivot.retrieval.photos import read_photo
from epivot.retrieval.rerank import BATCH, Reranker
from epivot_training import epipolar
from epivot_training.checkpoint import CHECKPOINT_FILE
from epivot_training.retrieval import recipe
from epivot_training.retrieval.datasets import Photo, read_dataset
from epivot_training.retrieval.network import PairTransformer
from epivot_training.retrieval.pairs import View, fundamental_matrix, view_of

Rerank: TypeAlias = Callable[[int, NDArray], NDArray]  # a query's number and its shortlist's → their scores
_PICTURE_PX = 224


def evaluate_model(folder: str, dataset: Path) -> tuple[dict[str, dict[str, float]], list[report.Views]]:
    """Figures on the test split for each method, and pictures if `folder` is a run that has a transformer."""
    photos, reranker = read_dataset(dataset, "test"), Reranker(folder)
    views = [view_of(reranker.describer, photo) for photo in tqdm(photos, "describing", disable=None)]
    described, instances = [view.description for view in views], [photo.instance for photo in photos]

    def rerank(query: int, shortlist: NDArray) -> NDArray:
        return reranker.logits(described[query], [described[number] for number in shortlist])

    rows = {
        "backbone": figures(np.stack([view.token for view in described]), instances),
        "reranked": figures(np.stack([view.descriptor for view in described]), instances, rerank),
    }
    is_run = bool(folder) and Path(folder, CHECKPOINT_FILE).exists()
    if not is_run or (transformer := recipe.load(Path(folder)).transformer) is None:
        return rows, []
    half_cell = len(reranker.engines[0].model.reference_outputs["patches"]) ** -0.5
    rows["attention"] = attention_on_lines(transformer, views, half_cell)
    return rows, [attention_pictures(transformer, photos, views, half_cell)]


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


def attention_on_lines(
    transformer: PairTransformer, views: Sequence[View], half_cell: float
) -> dict[str, float]:
    """Per cent of the cross-attention on the true epipolar lines, and what an even spread would get."""
    shares = [
        ((attention * on_line).sum(1).mean(), on_line.mean())
        for _, _, _, attention, on_line in _guided_pairs(transformer, views, half_cell)
    ]
    return (
        dict(zip(("on_lines", "by_chance"), (100 * np.mean(shares, 0)).tolist(), strict=True))
        if shares
        else {}
    )


def attention_pictures(
    transformer: PairTransformer, photos: Sequence[Photo], views: Sequence[View], half_cell: float
) -> report.Views:
    pictures = []
    pairs = list(_guided_pairs(transformer, views, half_cell))
    for a, b, b_F_a, attention, _ in pairs[:: max(len(pairs) // 8, 1)][:8]:
        cells_a, cells_b = views[a].description.cells, views[b].description.cells
        cell = np.linalg.norm(cells_a - cells_a.mean(axis=0), axis=1).argmin()
        left, right = (squash(read_photo(photos[number].path), _PICTURE_PX) for number in (a, b))
        cv2.circle(left, _pixel(cells_a[cell]), 5, (0, 255, 0), 2, cv2.LINE_AA)
        for centre, share in zip(cells_b, attention[cell] / attention[cell].max(), strict=True):
            cv2.circle(right, _pixel(centre), round(6 * share**0.5), (255, 60, 0), -1, cv2.LINE_AA)
        x, y, offset = (line := b_F_a @ np.append(cells_a[cell], 1)) / np.linalg.norm(line[:2])
        ends = (_pixel(-offset * np.array([x, y]) + side * np.array([-y, x])) for side in (-2, 2))
        cv2.line(right, next(ends), next(ends), (0, 255, 0), 1, cv2.LINE_AA)
        pictures.append(report.Picture(np.hstack([left, right]), photos[a].instance))
    return report.Views("A patch's cross-attention (red) and its true epipolar line (green)", pictures)


def _guided_pairs(transformer: PairTransformer, views: Sequence[View], half_cell: float) -> Iterator[tuple]:
    """Each view with the previous one of its object: their numbers, b_F_a, the attention and the guide."""
    previous: dict[str, int] = {}
    for b, view in enumerate(views):
        a, previous[view.instance] = previous.get(view.instance), b
        if a is None or (b_F_a := fundamental_matrix(views[a], view)) is None:
            continue
        patches = torch.from_numpy(np.stack([views[n].description.patches[1] for n in (a, b)]))
        cells = torch.from_numpy(np.stack([views[n].description.cells for n in (a, b)]))
        with torch.no_grad():
            _, logits, _ = transformer(*transformer.embed(patches, cells).split(1))
        on_line = epipolar.guide(
            torch.tensor(b_F_a[None]).float(), cells[:1], cells[1:], torch.full((1, 2), half_cell)
        )
        yield a, b, b_F_a, logits[0].softmax(-1).mean(0).numpy(), on_line[0].numpy()


def _pixel(point: NDArray) -> list[int]:
    return np.rint(np.clip(point + 1, -100, 100) * _PICTURE_PX / 2).astype(int).tolist()
