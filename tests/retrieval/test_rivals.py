import numpy as np

from epivot.retrieval.foreground import unit
from epivot.retrieval.rivals import Summary, distances, standings


def test_a_direction_in_which_own_views_vary_counts_for_less():
    sides = np.array([[-1.0, 0], [0, 0], [1, 0]])
    objects, query = [sides, sides + np.array([1, 0.6])], np.array([1.0, 0])
    plain = [np.square(query - views.mean(axis=0)).sum() for views in objects]
    assert (np.argmin(plain), distances(query, objects).argmin()) == (1, 0)
    assert np.allclose(distances(query, [sides[:1]]), 4)


def test_an_object_with_an_enrolled_look_alike_is_not_isolated_and_may_not_be_the_nearest():
    rng = np.random.default_rng(0)
    mug, difference, book = unit(rng.normal(size=(3, 256)))

    def views(centre, count=4):
        vectors = unit(centre + rng.normal(0, 0.02, (count, 256)))
        return [Summary(vector, vector, np.full(4, 127, np.uint8)) for vector in vectors]

    [query] = views(mug, 1)
    own, look_alike, stranger = standings(query, [views(mug), views(mug + difference / 2), views(book)])
    assert own.nearest > np.log(0.5) > look_alike.nearest > stranger.nearest
    assert max(own.isolated, look_alike.isolated) < 0.1
    [alone] = standings(query, [views(mug)])
    assert min(alone.isolated, standings(query, [views(mug), views(book)])[0].isolated) > 0.9
