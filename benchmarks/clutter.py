"""Finding enrolled things on a real desk, beside SIFT and a homography, with the default model and settings.

python benchmarks/clutter.py accuracy DATA
python benchmarks/clutter.py speed DATA [--objects 5000]
"""

import argparse
import csv
import itertools
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
from tables import Table, parse

from epivot.camera import Camera
from epivot.frame import Frame, Sensors
from epivot.retrieval import Gallery, Identifier, find
from epivot.retrieval.boxes import overlap
from epivot.retrieval.gallery import NewView
from epivot.retrieval.photos import find_photos, open_photo, read_photo
from epivot.retrieval.spotter import Spotter

HIT = 0.25  # the labelled boxes are loose
COLUMNS = "Method", "Found, %", "False, % of answers", "Median CPU ms"
CAMERA = Camera(640, 480, 517.3, 516.5, 318.6, 255.3)


def desk_frames(data):
    """Each frame, with every object's box and the names of those that are wholly in view."""
    depths = sorted((data / "recordings/tum_xyz/depth").iterdir())
    with (data / "clutter/desk/boxes.csv").open(newline="") as file:
        for image, group in itertools.groupby(csv.DictReader(file), lambda row: row["image"]):
            rows, stamp_s = list(group), float(Path(image).stem)
            depth = min(depths, key=lambda path: abs(float(path.stem) - stamp_s))
            depth_m = cv2.imread(str(depth), cv2.IMREAD_ANYDEPTH) / np.float32(5000)
            boxes = {row["object"]: [float(row[edge]) for edge in ("x0", "y0", "x1", "y1")] for row in rows}
            frame = Frame(round(1e9 * stamp_s), CAMERA, open_photo(data / image, 640).rgb, depth_m)
            yield frame, boxes, {row["object"] for row in rows if row["whole"] == "1"}


def enrolled_views(data, objects):
    """The desk's things, and then those of the other sets with five views each."""
    views = [(name, read_photo(path)) for name, path in find_photos(data / "clutter/desk/photos")]
    folders = itertools.zip_longest(
        *(sorted((data / "objects" / name).glob("*/")) for name in ("eth80", "grocery"))
    )
    others = [folder for pair in folders for folder in pair if folder and folder.is_dir()]
    for folder in others[: max(objects - len({name for name, _ in views}), 0)]:
        views += [(folder.name, read_photo(path)) for path in sorted(folder.glob("*.jpg"))[:5]]
    return views


def fillers(data, models, count):
    """Parts of the other sets' photographs, mirrored and with their colours exchanged: one view each.

    Each has its own templates. To save time, the twelve of one photograph share a description.
    """
    paths, rng = sorted(data.glob("objects/*/*/*.jpg")), np.random.default_rng(0)
    variants = list(itertools.product((1, -1), itertools.permutations(range(3))))[::-1]
    for number in range(count):
        step, channels = variants[number % len(variants)]
        if number % len(variants) == 0:
            photo, description = read_photo(rng.choice(paths)), None
        top, left, bottom, right = rng.integers(1, 70, 4)
        rgb = np.ascontiguousarray(photo[top:-bottom, left:-right, channels][:, ::step])
        description = description or models.describer.describe(rgb)
        stored = (
            (models.describer.model_id, *description.stored()),
            (models.template_maker.model_id, *models.templates(rgb, description).stored()),
        )
        yield NewView.of(f"filler {number}", rgb)._replace(descriptions=stored)


class Sift:
    """Lowe's ratio test and a homography by RANSAC, for each enrolled view."""

    def __init__(self, views):
        self._sift, self._matcher = cv2.SIFT.create(), cv2.BFMatcher()
        self._views = [(name, rgb.shape[1::-1], *self._detect(rgb)) for name, rgb in views]

    def __call__(self, frame):
        (points, descriptors), best = self._detect(frame.rgb), {}
        for name, (width, height), own_points, own in self._views:
            pairs = self._matcher.knnMatch(own, descriptors, k=2) if len(own_points) >= 8 else ()
            matches = np.array([(a.queryIdx, a.trainIdx) for a, b in pairs if a.distance < 0.75 * b.distance])
            if len(matches) >= 8:
                warp, inliers = cv2.findHomography(
                    own_points[matches[:, 0]], points[matches[:, 1]], cv2.RANSAC, 4.0
                )
                if warp is not None and inliers.sum() > best.get(name, (7,))[0]:
                    corners = np.array([[(0, 0), (width, 0), (width, height), (0, height)]], np.float32)
                    if cv2.isContourConvex(corners := cv2.perspectiveTransform(corners, warp)[0]):
                        best[name] = inliers.sum(), (*corners.min(axis=0), *corners.max(axis=0))
        return [(name, box) for name, (_, box) in best.items()]

    def _detect(self, rgb):
        keypoints, descriptors = self._sift.detectAndCompute(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), None)
        return np.array([point.pt for point in keypoints], np.float32), descriptors


def enrol(identifier, views):
    identifier.gallery.add_all([identifier.models.described(NewView.of(*view)) for view in views])
    identifier.refresh()


def named(sightings):
    return [(one.identification.object, one.box) for one in sightings]


def report(table, label, search, frames):
    found, false, answers, times_s = 0, 0, 0, []
    for frame, boxes, whole in frames:
        start = time.process_time()
        results = search(frame)
        times_s.append(time.process_time() - start)
        hits = [name for name, box in results if name in boxes and overlap(box, boxes[name]) > HIT]
        found, false, answers = (
            found + len(whole & set(hits)),
            false + len(results) - len(hits),
            answers + len(results),
        )
    share = 100 * found / sum(len(whole) for _, _, whole in frames)
    table.row(label, f"{share:.1f}", f"{100 * false / max(answers, 1):.1f}", round(1e3 * np.median(times_s)))


def accuracy(identifier, frames, options):
    table = Table("desk", *COLUMNS)
    enrol(identifier, views := enrolled_views(options.data, 0))
    report(table, "SIFT and a homography", Sift(views), frames)
    report(table, "`find`", lambda frame: named(find(identifier, frame.rgb)), frames)
    for label, sensors in (("colour", Sensors.RGB), ("RGB-D", Sensors.RGBD)):
        spotter = Spotter(identifier)
        report(
            table,
            f"`Spotter`, {label}",
            lambda f, spotter=spotter, s=sensors: named(spotter.look(f.only(s))),
            frames,
        )


def speed(identifier, frames, options):
    table = Table("desk_speed", *COLUMNS)
    enrol(identifier, views := enrolled_views(options.data, 50))
    report(table, "SIFT and a homography, 50 objects", Sift(views), frames[::2])
    for objects in (50, options.objects):
        identifier.gallery.add_all(list(fillers(options.data, identifier.models, objects - 50)))
        identifier.refresh()
        report(
            table,
            f"`find`, {objects:,} objects",
            lambda frame: named(find(identifier, frame.rgb)),
            frames[::2],
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=("accuracy", "speed"))
    parser.add_argument("data", type=Path, help="the folder that holds clutter, objects and recordings")
    parser.add_argument("--objects", type=int, default=5000, help="in the large gallery")
    options = parse(parser)
    cv2.setNumThreads(1)
    with tempfile.TemporaryDirectory() as folder, Gallery(Path(folder, "gallery.db")) as gallery:
        measure = {"accuracy": accuracy, "speed": speed}[options.measure]
        measure(Identifier(gallery), list(desk_frames(options.data)), options)


if __name__ == "__main__":
    main()
