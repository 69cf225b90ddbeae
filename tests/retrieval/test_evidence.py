import cv2
import numpy as np
import pytest

from epivot.retrieval.describe import Description
from epivot.retrieval.evidence import Support, evidence
from epivot.retrieval.keypoints import detect, largest_agreement, match
from epivot.sim.homes import textures


@pytest.fixture(scope="module")
def describe(reranker):
    return reranker.describer.describe


def support(a, b):
    return Support(*evidence(a, b)[: len(Support._fields)])


def test_evidence_is_the_same_both_ways_and_after_storing(describe, views):
    a, b = describe(views("cereal_box")[2]), describe(views("cereal_box")[3])
    stored = Description.from_bytes(b.to_bytes())
    np.testing.assert_array_equal(evidence(a, b), evidence(a, stored))
    # Lowe's ratio, behind the last two, looks one way only.
    np.testing.assert_allclose(support(a, b)[:-2], support(b, a)[:-2], atol=1e-5)


def test_a_change_of_light_counts_for_less_than_a_change_of_paint(describe, views):
    box = views("cereal_box")[2]
    original = describe(box)
    relit = support(original, describe((box * (0.75, 0.65, 0.55)).astype(np.uint8)))
    repainted = support(original, describe(np.ascontiguousarray(box[..., [1, 0, 2]])))
    assert relit.colours < relit.colours_balanced
    assert relit.colours_balanced > repainted.colours_balanced + 0.2
    assert relit.matched_colours > repainted.matched_colours + 0.2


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
    assert np.isfinite([evidence(blank, blank), evidence(blank, describe(views("cereal_box")[2]))]).all()


def test_keypoints_agree_on_a_turned_print_but_not_on_another():
    first, other = (textures.poster(np.random.default_rng(seed)) for seed in (1, 2))
    turned = cv2.warpAffine(first, cv2.getRotationMatrix2D((128, 128), 40, 0.8), first.shape[:2])

    def agreeing(a, b):
        (frames_a, found_a), (frames_b, found_b) = (detect(image, np.ones(256, "f")) for image in (a, b))
        rows_a, rows_b, _ = match(found_a, found_b)
        return largest_agreement(frames_a[rows_a], frames_b[rows_b])

    assert agreeing(first, turned) > 25 > 10 > agreeing(first, other)
