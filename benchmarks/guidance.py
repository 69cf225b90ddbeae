"""The reranker's transformer with no guidance, EPI and MaxEPI, at equal compute. Needs torch.

python benchmarks/guidance.py DATA/objects RUN    # RUN: a folder written by `epivot-train reranker`

Each variant is trained on that run's pairs with its settings, and kept in RUN/guidance.
"""

import argparse
import functools
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from epivot import settings
from epivot.retrieval.photos import read_photo
from epivot.retrieval.rerank import BATCH, Reranker, batch
from epivot_training.checkpoint import CHECKPOINT_FILE, Checkpoint
from epivot_training.retrieval import evaluate, recipe
from epivot_training.retrieval.datasets import read_dataset
from epivot_training.retrieval.network import Scorer

SETS = ("eth80", "grocery", "dreambooth")
GUIDANCE = {"none": "No guidance", "epi": "EPI", "max_epi": "MaxEPI"}


def eth80_camera(path):
    """An orthographic camera, from the polar angle and azimuth in the file's name."""
    polar, azimuth = np.radians([float(part) for part in path.stem.split("-")])
    x = np.array([-np.sin(azimuth), np.cos(azimuth), 0])
    z = -np.array([np.sin(polar) * np.cos(azimuth), np.sin(polar) * np.sin(azimuth), np.cos(polar)])
    return np.array([[*x, 0], [*np.cross(z, x), 0], [0, 0, 0, 1]])


def trained(run, guidance, seed):
    folder = run / "guidance" / f"{guidance}-{seed}"
    chosen = settings.updated(recipe.recipe_of(run), {"network.guidance": guidance, "loop.seed": seed})
    if not (folder / CHECKPOINT_FILE).exists() or Checkpoint.read(folder).step < chosen.loop.steps:
        recipe.train(chosen, *recipe.read_pairs(run), folder)
    return Scorer(recipe.load(folder))


@torch.no_grad()
def first_is_right(scorers, photos, views):
    """(queries, scorers, 3): by the whole score, without the transformer, and by the transformer alone."""
    descriptors, rows = np.stack([view.descriptor for view in views]), []
    for number, query in enumerate(views):
        order = np.argsort(-(descriptors @ query.descriptor))
        shortlist = order[order != number][:BATCH]
        arrays = batch(query, [views[other] for other in shortlist], scorers[0].inputs)
        inputs = {name: torch.from_numpy(array) for name, array in arrays.items()}
        right = np.array([photos[other].instance == photos[number].instance for other in shortlist])
        for scorer in scorers:
            weighed, pair_logits = scorer.weighing(inputs["evidence"])[1], scorer.read(inputs)[0]
            whole = weighed + scorer.weighing.fixed.transformer_share * pair_logits
            rows.append(right[torch.stack([whole, weighed, pair_logits]).argmax(1)])
    return np.reshape(rows, (len(views), len(scorers), 3))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("objects", type=Path)
    parser.add_argument("run", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    scorers = [trained(options.run, guidance, seed) for guidance in GUIDANCE for seed in range(options.seeds)]
    reranker = Reranker(str(options.run))
    patches = len(reranker.engines[0].model.reference_outputs["patches"])
    described = functools.cache(lambda path: reranker.describer.describe(read_photo(path)))

    def protocols(name):
        for file in sorted((options.objects / name).glob("protocol_*.csv")):
            photos = read_dataset(file, "test")
            yield photos, [described(photo.path) for photo in photos]

    recalls = 100 * np.array(
        [np.concatenate([first_is_right(scorers, *one) for one in protocols(name)]).mean(0) for name in SETS]
    )
    photos, views = next(protocols("eth80"))
    posed = [replace(photo, projection=eth80_camera(photo.path)) for photo in photos]
    attention = [
        evaluate.attention_on_lines(list(evaluate.cross_attention(one, posed, views, patches)))
        for one in scorers
    ]
    whole, weighed, alone = recalls.T.reshape(3, len(GUIDANCE), options.seeds, len(SETS))
    on_lines = np.reshape([one["on_lines"] for one in attention], (len(GUIDANCE), options.seeds, 1))

    def row(label, seeds):
        cells = (
            f"{mean:.1f} ± {spread:.1f}" for mean, spread in zip(seeds.mean(0), seeds.std(0), strict=True)
        )
        print(f"| {label} | {' | '.join(cells)} |")

    print(f"| Recall@1 | {' | '.join(SETS)} | Attention on eth80's lines |\n" + "|---" * 5 + "|")
    row("Without the transformer", weighed[-1])
    for number, label in enumerate(GUIDANCE.values()):
        row(label, np.hstack([whole[number], on_lines[number]]))
    for number, label in enumerate(GUIDANCE.values()):
        row(f"The transformer alone, {label}", alone[number])
    print(f"An even spread would put {attention[0]['by_chance']:.1f} % of the attention on the lines.")


if __name__ == "__main__":
    main()
