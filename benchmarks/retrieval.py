"""Recall, the unknown threshold and the speed of re-identification, with the default model and settings.

python benchmarks/retrieval.py accuracy DATA/objects
python benchmarks/retrieval.py speed DATA/objects    # with timm installed, also the PyTorch baseline
"""

import argparse
import csv
import functools
import importlib.util
import sqlite3
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np

from epivot.retrieval import Gallery, Identifier, RetrievalSettings
from epivot.retrieval.foreground import unit
from epivot.retrieval.identifier import decide
from epivot.retrieval.photos import read_photo
from epivot.retrieval.rerank import Reranker

SETS = ("eth80", "grocery", "dreambooth")
# Queries take turns: exposure, and red against blue, both as factors on linear light.
LIGHTS = ((0.5, 1.5), (1.6, 1 / 1.5), (0.6, 1 / 1.5), (1.5, 1.5))
COLUMNS = {
    "backbone": "DINOv2-S",
    "first": "epivot",
    "relit_backbone": "DINOv2-S, other light",
    "relit": "epivot, other light",
    "named": "Named rightly",
    "misnamed": "Named wrongly",
    "stranger": "Strangers named",
    "look_alike": "Look-alikes named",
}


def protocols(folder):
    for file in sorted(folder.glob("protocol_*.csv")):
        with file.open(newline="") as rows:
            yield [
                (folder / row["path"], row["instance"])
                for row in csv.DictReader(rows)
                if row["split"] == "test"
            ]


def group(path):
    """Objects of one kind. All cartons are one kind, so their strangers are the other sets' objects."""
    kind = path.parent.name.rstrip("0123456789").removesuffix("_dog").rpartition("_")[2]
    return "carton" if path.parents[1].name == "grocery" else kind


def in_other_light(rgb, exposure, warmth):
    linear = (rgb / 255) ** 2.2 * exposure * warmth ** np.array([0.5, 0, -0.5])
    return np.rint(255 * np.minimum(linear, 1) ** (1 / 2.2)).astype(np.uint8)


def accuracy(options):
    """Every photograph queries all the others of its protocol. Figures are per cent of queries."""
    reranker, chosen = Reranker(options.model), RetrievalSettings()
    sets = {name: list(protocols(options.objects / name)) for name in SETS}

    @functools.cache
    def described(path, light=None):
        rgb = read_photo(path)
        return reranker.describer.describe(in_other_light(rgb, *light) if light else rgb)

    def answer(query, gallery):
        views = [described(path) for path, _ in gallery]
        rows = np.argsort([-view.descriptor @ query.descriptor for view in views])[: chosen.shortlist]
        logits = reranker.logits(query, [views[row] for row in rows])
        return decide([gallery[row][1] for row in rows], logits, chosen.threshold)

    def nearest_token(query, gallery):
        return max(gallery, key=lambda photo: described(photo[0]).token @ query.token)[1]

    def outcomes(number, path, instance, others):
        query, relit = described(path), described(path, LIGHTS[number % len(LIGHTS)])
        found = answer(query, others)
        strangers = [photo for photo in others if group(photo[0]) != group(path)]
        return {
            "backbone": nearest_token(query, others) == instance,
            "first": found.candidates[0].object == instance,
            "relit_backbone": nearest_token(relit, others) == instance,
            "relit": answer(relit, others).candidates[0].object == instance,
            "named": found.object == instance,
            "misnamed": found.object not in (None, instance),
            "stranger": answer(query, strangers or sets["eth80"][0] + sets["dreambooth"][0]).object
            is not None,
            "look_alike": answer(query, [photo for photo in others if photo[1] != instance]).object
            is not None,
        }

    print(f"| Set | {' | '.join(COLUMNS.values())} |\n" + "|---" * (1 + len(COLUMNS)) + "|")
    for name, draws in sets.items():
        rows = [
            outcomes(number, *photo, photos[:number] + photos[number + 1 :])
            for photos in draws
            for number, photo in enumerate(photos)
        ]
        shares = (100 * np.mean([row[column] for row in rows]) for column in COLUMNS)
        print(f"| {name} | {' | '.join(f'{share:.1f}' for share in shares)} |", flush=True)


def speed(options):
    """CPU time of `Identifier.identify` on one core, for plain objects and for fine print."""
    cv2.setNumThreads(1)
    photos = [
        photo for name in ("eth80", "grocery") for photo in next(protocols(options.objects / name))[:50]
    ]
    queries = {
        name: [read_photo(path) for path, _ in list(protocols(options.objects / name))[1][:30]]
        for name in ("eth80", "grocery")
    }
    describer = Reranker(options.model).describer
    asked = np.stack([describer.describe(rgb).descriptor for images in queries.values() for rgb in images])
    print("| What | Median CPU ms |\n|---|---|")
    with tempfile.TemporaryDirectory() as folder, Gallery(Path(folder, "gallery.db")) as gallery:
        identifier = Identifier(gallery, RetrievalSettings(model=options.model))
        for path, name in photos:
            identifier.enrol(name, read_photo(path))
        for views in (len(photos), 100_000):
            pad(gallery, views - len(photos), asked)
            identifier.refresh()
            for name, images in queries.items():
                print(
                    f"| A query from {name}, {views:,} views | {median_ms(identifier.identify, images):.1f} |"
                )
    if importlib.util.find_spec("timm"):
        import timm
        import torch

        torch.set_num_threads(1)
        model = timm.create_model("vit_small_patch14_dinov2.lvd142m", img_size=224).eval()
        with torch.inference_mode():
            print(f"| PyTorch's DINOv2-S alone | {median_ms(model, torch.randn(30, 1, 3, 224, 224)):.1f} |")


def pad(gallery, count, asked):
    """Adds views that have only a descriptor, unlike those `asked` for: searched, but never shortlisted."""
    vectors = np.random.default_rng(0).standard_normal((count, asked.shape[1]), "f")
    vectors = unit(unit(vectors) - unit(asked.mean(axis=0)))
    with closing(sqlite3.connect(gallery.path)) as db, db:
        (model,) = db.execute("SELECT model FROM descriptions").fetchone()
        for number, vector in enumerate(vectors):
            view = db.execute("INSERT INTO views VALUES (NULL, ?, '', '')", (f"filler {number}",)).lastrowid
            db.execute("INSERT INTO descriptions VALUES (?, ?, ?, '')", (view, model, vector.tobytes()))


def median_ms(function, arguments):
    times_s = []
    for argument in arguments:
        start = time.process_time()
        function(argument)
        times_s.append(time.process_time() - start)
    return 1e3 * statistics.median(times_s)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=("accuracy", "speed"))
    parser.add_argument("objects", type=Path, help="the folder that holds eth80, grocery and dreambooth")
    parser.add_argument("--model", default="", help="a folder with another reranker")
    options = parser.parse_args()
    {"accuracy": accuracy, "speed": speed}[options.measure](options)
