import numpy as np
import onnx
import pytest
import safetensors.numpy

from epivot.engines import ModelFile, load_engine, write_model
from epivot.errors import ModelError


def test_the_file_holds_its_settings_and_stays_plain_onnx(model, make_model):
    assert (model.settings, model.keep_fp32) == ({"side_px": 16}, ("solver",))
    assert model.reference_inputs["image"].shape == (1, 3, 16, 16)
    onnx.checker.check_model(model.path)
    assert model.sha256 == make_model().sha256 != make_model(seed=1).sha256


def test_a_file_cut_off_anywhere_gets_one_line(model):
    content = model.path.read_bytes()
    for length in [*range(0, len(content), 499), len(content) - 1]:
        model.path.write_bytes(content[:length])
        with pytest.raises(ModelError, match=r"^[^\n]*network0.onnx is [^\n]*$"):
            ModelFile.open(model.path)


def test_missing_foreign_and_newer_files_are_named(model, tmp_path):
    with pytest.raises(ModelError, match="No such file"):
        ModelFile.open(tmp_path / "absent.onnx")
    foreign = model.graph()
    onnx.save(foreign, model.path)
    with pytest.raises(ModelError, match="not an epivot model"):
        ModelFile.open(model.path)
    onnx.helper.set_model_props(foreign, {"epivot.version": "2"})
    onnx.save(foreign, model.path)
    with pytest.raises(ModelError, match="newer epivot"):
        ModelFile.open(model.path)


def test_a_reference_must_cover_every_output_with_numbers(model, make_model):
    with pytest.raises(ModelError, match="the graph has"):
        make_model(reference_outputs={"tokens": model.reference_outputs["tokens"]})
    with pytest.raises(ModelError, match="NaN"):
        make_model(
            reference_outputs={name: array * np.nan for name, array in model.reference_outputs.items()}
        )


def test_keeping_a_node_that_does_not_exist_is_refused(make_model):
    with pytest.raises(ModelError, match="no node's name contains 'head'"):
        make_model(keep_fp32=["head"])


def test_an_emptied_graph_runs_only_with_its_own_weights(model, tmp_path):
    graph = model.graph()
    weights = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.graph.initializer}
    for tensor in graph.graph.initializer:
        tensor.ClearField("raw_data")
    references = {"reference_inputs": model.reference_inputs, "reference_outputs": model.reference_outputs}
    write_model(model.path, graph, settings={}, **references)
    emptied, path = ModelFile.open(model.path), tmp_path / "weights.safetensors"

    safetensors.numpy.save_file(weights, path)
    filled = emptied.with_weights(path)
    assert load_engine(filled).reference_error() < 0.03
    safetensors.numpy.save_file(weights | {"gain": weights["gain"] * 2}, path)
    assert emptied.with_weights(path).sha256 != filled.sha256
    with pytest.raises(ModelError, match="misses the reference"):
        load_engine(emptied.with_weights(path))
    safetensors.numpy.save_file({"other": weights["gain"]}, path)
    with pytest.raises(ModelError, match="another network"):
        load_engine(emptied.with_weights(path))
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(ModelError, match="cut off"):
        load_engine(emptied.with_weights(path))
