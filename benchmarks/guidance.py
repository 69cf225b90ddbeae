"""The reranker's transformer with no guidance, EPI and MaxEPI, at equal compute. Needs torch.

python benchmarks/guidance.py DATA/objects RUN    # RUN: a folder written by `epivot-train reranker`
"""

import argparse
import functools
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from epivot import settings
from epivot.retrieval.evidence import evidence
from epivot.retrieval.rerank import Reranker
from epivot_training import tensor_file
from epivot_training.retrieval import evaluate, recipe
from epivot_training.retrieval.datasets import read_dataset
from epivot_training.retrieval.network import Scorer
from epivot_training.retrieval.pairs import view_of

SETS = ("eth80", "grocery", "dreambooth")
VARIANTS = {
    "No transformer": {"network.layers": 0},
    "No guidance": {"network.guidance": "none"},
    "EPI": {"network.guidance": "epi"},
    "MaxEPI": {"network.guidance": "max_epi"},
}


def eth80_camera(path):
    """An orthographic camera, from the polar angle and azimuth in the file's name."""
    polar, azimuth = np.radians([float(part) for part in path.stem.split("-")])
    x = np.array([-np.sin(azimuth), np.cos(azimuth), 0])
    z = -np.array([np.sin(polar) * np.cos(azimuth), np.sin(polar) * np.sin(azimuth), np.cos(polar)])
    return np.array([[*x, 0], [*np.cross(z, x), 0], [0, 0, 0, 1]])


def protocols(folder, describer):
    described = {}
    for file in sorted(folder.glob("protocol_*.csv")):
        photos = read_dataset(file, "test")
        for photo in photos:
            if photo.path not in described:
                posed = (
                    replace(photo, projection=eth80_camera(photo.path)) if folder.name == "eth80" else photo
                )
                described[photo.path] = view_of(describer, posed)
        yield [described[photo.path] for photo in photos]


@torch.no_grad()
def recall(scorer, views, compare):
    described = [view.description for view in views]

    def rerank(query, shortlist):
        some = [described[number] for number in (query, *shortlist)]
        inputs = {
            "evidence": [compare(some[0], other) for other in some[1:]],
            "patches": [view.patches[1] for view in some],
            "cells": [view.cells for view in some],
        }
        return scorer({name: torch.from_numpy(np.stack(rows)) for name, rows in inputs.items()})[
            "logits"
        ].numpy()

    descriptors = np.stack([view.descriptor for view in described])
    return evaluate.figures(descriptors, [view.instance for view in views], rerank)["recall@1"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("objects", type=Path)
    parser.add_argument("run", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=600)
    options = parser.parse_args()
    header, pairs = tensor_file.read(options.run / recipe.PAIRS_FILE, "pairs")
    describer, compare = Reranker(str(options.run)).describer, functools.cache(evidence)
    sets = {name: list(protocols(options.objects / name, describer)) for name in SETS}
    print(f"| Recall@1, mean ± deviation | {' | '.join(SETS)} | Attention on eth80's lines | By chance |")
    print("|---" * 6 + "|")
    for label, changes in VARIANTS.items():
        rows = []
        for seed in range(options.seeds):
            values = {"network.layers": 2, "loop.seed": seed, "loop.steps": options.steps} | changes
            with tempfile.TemporaryDirectory() as folder:
                network = recipe.train(settings.updated(recipe.Recipe(), values), header, pairs, Path(folder))
            row = [
                np.mean([recall(Scorer(network), views, compare) for views in sets[name]]) for name in SETS
            ]
            if network.transformer is not None:
                half_cell = header["patches"] ** -0.5
                row += evaluate.attention_on_lines(network.transformer, sets["eth80"][0], half_cell).values()
            rows.append(row)
        cells = [
            f"{mean:.1f} ± {spread:.1f}"
            for mean, spread in zip(np.mean(rows, 0), np.std(rows, 0), strict=True)
        ]
        print(f"| {label} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
