import numpy as np
import pytest

from epivot.geometry import exp, invert
from epivot.odometry.frontend.direct.residuals import (
    RESIDUAL,
    empty_terms,
    geometric_terms,
    photometric_terms,
    products,
)
from epivot.odometry.frontend.direct.samples import geometric_samples, photometric_samples, strongest_edges

LENS = 100.0, 100.0, 79.5, 59.5
V, U = np.indices((120, 160), np.float32)
SLANTED_WALL = 0.4 + U / 1000 + V / 2000  # inverse depth
WAVES = 4 * np.sin(U / 9) * np.cos(V / 11)


def on_the_wall(pixels):
    inverse_depth = SLANTED_WALL[pixels[:, 1], pixels[:, 0]]
    return photometric_samples(WAVES, LENS, pixels, inverse_depth, np.zeros_like(inverse_depth))


def terms_at(fill, samples, image, twist):
    terms = empty_terms()
    fill(terms, samples, image, LENS, invert(exp(twist)), np.zeros((2, 6)), 0.5)
    return terms


@pytest.mark.parametrize("axis", range(6))
@pytest.mark.parametrize("sensor", ["colour", "depth"])
def test_the_jacobian_predicts_the_residuals_of_a_small_move(sensor, axis):
    fill, samples, image = (
        (photometric_terms, on_the_wall(strongest_edges(WAVES, 500)), WAVES)
        if sensor == "colour"
        else (geometric_terms, geometric_samples(SLANTED_WALL, LENS, 500), SLANTED_WALL)
    )
    terms = terms_at(fill, samples, image, 0.002 * np.eye(6)[axis])
    equation = terms["equation"][:, : terms["count"]]
    assert terms["count"] > 300
    assert np.linalg.norm(equation[RESIDUAL] - 0.002 * equation[axis]) < 0.1 * np.linalg.norm(
        equation[RESIDUAL]
    )


def test_samples_in_holes_or_seen_from_behind_give_no_term():
    samples, holed = (
        geometric_samples(SLANTED_WALL, LENS, 500),
        np.where(U < 80, np.float32(np.nan), SLANTED_WALL),
    )
    terms = terms_at(geometric_terms, samples, holed, np.zeros(6))
    assert terms["count"] > 200 and samples[0, terms["sample"][: terms["count"]]].min() > 0
    beyond_the_wall = np.pi * np.array([-2.5, 0, 0, 0, 1, 0])
    assert exp(beyond_the_wall)[:3, 3] == pytest.approx([0, 0, 5])
    assert terms_at(geometric_terms, samples, SLANTED_WALL, beyond_the_wall)["count"] == 0


def test_products_are_the_weighted_normal_equations():
    rows, weights = np.random.default_rng(0).random((2, 7, 100), np.float32)
    expected = rows[:, :90] * weights[0, :90] @ rows[:, :90].T
    np.testing.assert_allclose(products(rows, weights[0], 90), expected, rtol=1e-5)
