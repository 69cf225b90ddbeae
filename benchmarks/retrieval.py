"""Re-identification with the default model and settings: recall, named look-alikes, calibration, speed.

python benchmarks/retrieval.py accuracy DATA/objects
python benchmarks/retrieval.py speed DATA/objects    # with timm installed, also the PyTorch baseline
"""

import argparse
import csv
import hashlib
import importlib.util
import itertools
import sqlite3
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np
from tables import Table, parse

from epivot.retrieval import Gallery, Identifier, RetrievalSettings
from epivot.retrieval.foreground import unit
from epivot.retrieval.photos import read_photo
from epivot.retrieval.rerank import Reranker
from epivot.retrieval.templates import KEYS, POSES

SETS = ("eth80", "grocery", "dreambooth")
# Queries take turns: exposure, and red against blue, both as factors on linear light.
LIGHTS = ((0.5, 1.5), (1.6, 1 / 1.5), (0.6, 1 / 1.5), (1.5, 1.5))
COLUMNS = {
    "backbone": "Recall@1, DINOv2-S",
    "first": "Recall@1",
    "relit": "Recall@1, other light",
    "look_alike": "Others named",
    "named": "Enrolled, named rightly",
    "misnamed": "Enrolled, named wrongly",
    "lone": "Named as a lone look-alike",
    "lone_relit": "The same, other light",
}
SCORE_BINS = (0, 0.2, 0.4, 0.6, 0.8, 0.9, 1)


class PartlyShown(Gallery):
    """Shows only some of its views, so that one file serves every query."""

    shown = frozenset()

    def views(self):
        return {view: name for view, name in super().views().items() if view in self.shown}

    @property
    def revision(self):
        return self.shown


def protocols(folder):
    for file in sorted(folder.glob("protocol_*.csv")):
        with file.open(newline="") as rows:
            yield [
                (folder / row["path"], row["instance"])
                for row in csv.DictReader(rows)
                if row["split"] == "test"
            ]


def in_other_light(rgb, exposure, warmth):
    linear = (rgb / 255) ** 2.2 * exposure * warmth ** np.array([0.5, 0, -0.5])
    return np.rint(255 * np.minimum(linear, 1) ** (1 / 2.2)).astype(np.uint8)


def accuracy(options):
    """Each photograph queries all others of its protocol, those of half the objects, and one object's."""
    table, answers = Table("identification", "Set", *COLUMNS.values()), []
    with tempfile.TemporaryDirectory() as folder, PartlyShown(Path(folder, "gallery.db")) as gallery:
        identifier = Identifier(gallery, RetrievalSettings(model=options.model))
        describe_once(identifier.models.describer)
        for name in SETS:
            rows = [
                row for photos in protocols(options.objects / name) for row in outcomes(identifier, photos)
            ]
            shares = (100 * np.mean([row[column] for row in rows]) for column in COLUMNS)
            table.row(name, *(f"{share:.1f}" for share in shares))
            answers += [answer for row in rows for answer in row["answers"]]
    scores, right = np.array(answers).T
    table = Table("scores", "Score", "Answers", "Mean score", "Share right")
    for low, high in itertools.pairwise(SCORE_BINS):
        inside = (low < scores) & (scores <= high)
        table.row(f"{low} to {high}", inside.sum(), scores[inside].mean(), right[inside].mean())


def describe_once(describer):
    """A photograph is a query many times."""
    describe, known = describer.describe, {}

    def remembered(rgb):
        if (key := hashlib.sha256(rgb.tobytes()).digest()) not in known:
            known[key] = describe(rgb)
        return known[key]

    describer.describe = remembered


def outcomes(identifier, photos):
    gallery, describer = identifier.gallery, identifier.models.describer
    if stale := set(Gallery.views(gallery).values()):
        gallery.remove(stale)
    images = [read_photo(path) for path, _ in photos]
    for (_, name), rgb in zip(photos, images, strict=True):
        gallery.add(name, rgb)
    views, tokens = Gallery.views(gallery), np.stack([describer.describe(rgb).token for rgb in images])
    names = sorted(set(views.values()))

    def answer(rgb, objects, own_view):
        gallery.shown = frozenset(
            view for view, name in views.items() if name in objects and view != own_view
        )
        return identifier.identify(rgb)[0]

    for number, (view, rgb) in enumerate(zip(sorted(views), images, strict=True)):
        name = views[view]
        half = names.index(name) % 2
        enrolled, other = answer(rgb, names[half::2], view), answer(rgb, names[1 - half :: 2], view)
        relit = in_other_light(rgb, *LIGHTS[number % len(LIGHTS)])
        ranked = [one.object for one in answer(rgb, names, view).candidates]
        most_similar = [one for one in ranked if one != name][:1]
        yield {
            "backbone": photos[np.argsort(-tokens @ tokens[number])[1]][1] == name,
            "first": ranked[0] == name,
            "relit": answer(relit, names, view).candidates[0].object == name,
            "look_alike": other.object is not None,
            "named": enrolled.object == name,
            "misnamed": enrolled.object not in (None, name),
            "lone": answer(rgb, most_similar, view).object is not None,
            "lone_relit": answer(relit, most_similar, view).object is not None,
            "answers": [(one.score, one.candidates[0].object == name) for one in (enrolled, other)],
        }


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
            pad(identifier, views - len(photos), asked)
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


def pad(identifier, count, asked):
    """Adds views that have only a descriptor, unlike those `asked` for: searched, but never shortlisted."""
    vectors = np.random.default_rng(0).standard_normal((count, asked.shape[1]), "f")
    vectors = unit(unit(vectors) - unit(asked.mean(axis=0)))
    models, describe = identifier.models, "INSERT INTO descriptions VALUES (?, ?, ?, '')"
    with closing(sqlite3.connect(identifier.gallery.path)) as db, db:
        for number, vector in enumerate(vectors):
            view = db.execute("INSERT INTO views VALUES (NULL, ?, '', '')", (f"filler {number}",)).lastrowid
            db.execute(describe, (view, models.describer.model_id, vector.tobytes()))
            db.execute(describe, (view, models.template_maker.model_id, bytes(len(POSES) * KEYS.itemsize)))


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
    options = parse(parser)
    {"accuracy": accuracy, "speed": speed}[options.measure](options)
