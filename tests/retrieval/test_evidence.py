from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from epivot.retrieval.describe import VERSION, Description
from epivot.retrieval.evidence import SIMILARITY_FEATURES, columns, evidence, patch_cosines
from epivot.retrieval.keypoints import detect, largest_agreement, match
from epivot.sim.homes import textures


@pytest.fixture(scope="module")
def describe(reranker):
    return reranker.describer.describe


def pair_features(a, b):
    return SimpleNamespace(**{name: one for name, [one] in evidence(a, [b], patch_cosines(a, [b])).items()})


def test_evidence_is_the_same_both_ways_and_after_storing(describe, views):
    a, b = describe(views("cereal_box")[2]), describe(views("cereal_box")[3])
    stored = Description.from_bytes(b.to_bytes())
    assert pair_features(a, b) == pair_features(a, stored)
    forth, back = vars(pair_features(a, b)), vars(pair_features(b, a))
    for name in SIMILARITY_FEATURES:
        if "keypoints" not in name and "overlay" not in name:  # Lowe's ratio looks one way only
            assert forth[name] == pytest.approx(back[name], abs=1e-4), name


def test_a_change_of_light_counts_for_less_than_a_change_of_paint(describe, views):
    box = views("cereal_box")[2]
    original = describe(box)
    relit = pair_features(original, describe((box * (0.75, 0.65, 0.55)).astype(np.uint8)))
    repainted = pair_features(original, describe(np.ascontiguousarray(box[..., [1, 0, 2]])))
    assert relit.colours < relit.colours_balanced
    assert relit.colours_balanced > repainted.colours_balanced + 0.2
    assert relit.matched_colours > repainted.matched_colours + 0.2
    assert relit.hues_by_the_background > max(relit.hues, repainted.hues_by_the_background) + 0.3


def test_one_band_in_another_colour_shows_when_prints_are_laid_over_each_other(describe):
    label = textures.poster(np.random.default_rng(1))
    red, green = label.copy(), label.copy()
    red[120:150], green[120:150] = (200, 40, 40), (40, 170, 60)
    turn = cv2.getRotationMatrix2D((128, 128), 15, 0.9)
    same, other = (
        pair_features(describe(red), describe(cv2.warpAffine(image, turn, (256, 256))))
        for image in (red, green)
    )
    assert same.overlay_found == other.overlay_found == 1
    assert same.overlay_no_patch_differs > other.overlay_no_patch_differs + 1


def test_the_patches_lie_on_the_object_and_not_on_its_background(describe, views):
    scene = cv2.resize(textures.planks(np.random.default_rng(0)), (224, 224))
    scene[30:180, 90:210] = cv2.resize(views("cereal_box")[2], (120, 150))
    found = describe(scene)
    x, y = (found.cells.T + 1) * 112
    assert found.weights[(x > 85) & (x < 215) & (y > 25) & (y < 185)].sum() > 0.9


@pytest.mark.parametrize("shape", [(8, 8), (8, 4000), (900, 9)])
@pytest.mark.parametrize("level", [0, 255])
def test_blank_and_thin_images_give_finite_evidence(describe, views, shape, level):
    blank = describe(np.full((*shape, 3), level, np.uint8))
    both = [blank, describe(views("cereal_box")[2])]
    assert np.isfinite(columns(evidence(blank, both, patch_cosines(blank, both)), VERSION)).all()


def test_keypoints_agree_on_a_turned_print_but_not_on_another():
    first, other = (textures.poster(np.random.default_rng(seed)) for seed in (1, 2))
    turned = cv2.warpAffine(first, cv2.getRotationMatrix2D((128, 128), 40, 0.8), first.shape[:2])

    def agreeing(a, b):
        (frames_a, found_a), (frames_b, found_b) = (detect(image, np.ones(256, "f")) for image in (a, b))
        rows_a, rows_b, _ = match(found_a, found_b)
        return len(largest_agreement(frames_a[rows_a], frames_b[rows_b]))

    assert agreeing(first, turned) > 25 > 10 > agreeing(first, other)
