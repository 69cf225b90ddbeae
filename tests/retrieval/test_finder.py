import csv
import itertools

import cv2
import numpy as np
import pytest

from epivot.retrieval import find
from epivot.retrieval.boxes import overlap
from epivot.retrieval.finder import identify_proposals
from epivot.retrieval.identifier import UNKNOWN, Identification
from epivot.retrieval.photos import find_photos, open_photo, read_photo
from epivot.retrieval.search import Proposal
from epivot.sim.homes import textures


def test_flat_things_are_found_turned_touching_and_twice(identifier):
    book, card = (cv2.resize(textures.poster(np.random.default_rng(seed)), (120, 160)) for seed in (1, 2))
    identifier.enrol("book", book)
    identifier.enrol("card", card)
    scene = cv2.resize(textures.planks(np.random.default_rng(0)), (640, 480))
    scene[40:200, 50:170], scene[60:180, 170:330] = book, np.rot90(card)
    scene[300:400, 420:495] = cv2.resize(book, (75, 100), interpolation=cv2.INTER_AREA)
    found = sorted(find(identifier, scene), key=lambda one: one.box)
    assert [one.identification.object for one in found] == ["book", "card", "book"]
    boxes = (50, 40, 170, 200), (170, 60, 330, 180), (420, 300, 495, 400)
    assert min(overlap(one.box, box) for one, box in zip(found, boxes, strict=True)) > 0.4


@pytest.mark.parametrize("shape", [(1, 1), (8, 8), (9, 3000), (700, 40), (480, 640)])
def test_a_blank_image_of_any_shape_holds_nothing(identifier, views, shape):
    blank = np.zeros((*shape, 3), np.uint8)
    assert find(identifier, blank) == []
    for name, view in {"duck": views("rubber_duck")[0], "thin": views("toy_truck")[0][:8]}.items():
        identifier.enrol(name, view)
    assert find(identifier, blank) == []


def test_proposals_are_identified_only_while_it_is_worth_it():
    mug, asked = Identification("mug", 0.9, ()), []
    apart = [((100 * n, 0, 100 * n + 50, 50), "mug") for n in range(6)]
    proposals = [apart[0], ((10, 10, 40, 40), "mug"), *apart[1:], ((0, 200, 50, 250), None)]

    def numbers(**budget):
        asked.clear()
        return [*identify_proposals(proposals, lambda n: asked.append(n) or UNKNOWN, {0: mug}, **budget)]

    assert (numbers(), asked) == ([0, 2, 3, 4, 7], [2, 3, 4, 7])
    assert (numbers(budget=1), asked) == ([0, 2], [2])


def test_a_weak_match_lowers_the_score(identifier, views):
    identifier.enrol("duck", views("rubber_duck")[0])
    matches = [("duck", 6, 90), (None, 0, 0), ("duck", -0.5, 0), ("duck", -1.5, 0)]
    priors = [Proposal(name, score, (0, 0), (9, 9), degrees).prior_logit for name, score, degrees in matches]
    clear, outlined, weak, weaker = (
        identifier.identify_crop(views("rubber_duck")[1], prior_logit=prior).score for prior in priors
    )
    assert clear == outlined > weak > weaker


def test_most_things_on_a_real_desk_are_found_and_nothing_else(identifier, data):
    for name, path in find_photos(data / "clutter/desk/photos"):
        identifier.enrol(name, read_photo(path))
    with (data / "clutter/desk/boxes.csv").open() as file:
        frames = [list(rows) for _, rows in itertools.groupby(csv.DictReader(file), lambda row: row["image"])]
    hits = []
    for rows in frames[::8]:
        boxes = {row["object"]: [float(row[edge]) for edge in ("x0", "y0", "x1", "y1")] for row in rows}
        found = find(identifier, open_photo(data / rows[0]["image"], 640).rgb)
        named = {answer.object: box for box, answer in found}
        assert all(overlap(box, boxes[name]) > 0.25 for name, box in named.items())
        hits += [row["object"] in named for row in rows if row["whole"] == "1"]
    assert np.mean(hits) >= 0.8
