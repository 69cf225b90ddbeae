import numpy as np
import pytest

from epivot.retrieval.foreground import unit
from epivot.retrieval.index import DescriptorIndex


@pytest.mark.parametrize("count", [100, 20_000])
def test_the_views_of_one_object_are_found_among_many_that_all_resemble_it(count):
    random = np.random.default_rng(0)
    objects = 2 * random.standard_normal(512, "f") + random.standard_normal((count // 5, 512), "f")
    descriptors = unit(objects.repeat(5, axis=0) + random.standard_normal((count, 512), "f"))
    index = DescriptorIndex(descriptors, [str(row // 5) for row in range(count)])
    for query in descriptors[:: count // 20]:
        np.testing.assert_array_equal(index.nearest(query, 5), np.argsort(-(descriptors @ query))[:5])
