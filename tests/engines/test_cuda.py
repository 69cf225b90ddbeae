import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from epivot.engines.cuda import Pipeline, _call

pytestmark = pytest.mark.gpu
SHAPE = (512, 1024)


def copying_pipeline(gpu, capturable=True):
    example = np.zeros(SHAPE, np.float32)
    pipeline, calls = Pipeline(gpu, {"x": example}, {"y": example}), []
    addresses = pipeline.addresses

    def copy(stream):
        calls.append(stream)
        _call("cuMemcpyDtoDAsync", addresses["y"], addresses["x"], example.nbytes, stream)
        if not capturable:
            _call("cuStreamSynchronize", stream)

    assert pipeline.record(copy) == capturable
    return pipeline, calls


@pytest.mark.parametrize("capturable", [True, False])
def test_each_run_sees_its_own_input_from_any_thread(gpu, capturable):
    pipeline, calls = copying_pipeline(gpu, capturable)
    inputs = np.random.default_rng(0).random((16, *SHAPE), np.float32)
    with ThreadPoolExecutor(4) as pool:
        outputs = list(pool.map(lambda x: pipeline.run({"x": x})["y"], inputs))
    np.testing.assert_array_equal(outputs, inputs)
    assert len(calls) == (2 if capturable else 2 + len(inputs))  # a replayed graph calls no Python


def test_buffers_are_freed_with_the_pipeline(gpu):
    pipeline, _ = copying_pipeline(gpu)
    address = pipeline.addresses["x"]
    _call("cuMemGetAddressRange", address)
    del pipeline
    gc.collect()
    with pytest.raises(Exception, match="cuMemGetAddressRange failed"):
        _call("cuMemGetAddressRange", address)
