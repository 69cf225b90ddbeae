"""What users stored with release 0.1.0 opens whole, and the programs that its manual gave still run.

The shipped odometry network and its checkpoint are still that release's files.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from epivot.engines import ModelFile, load_engine
from epivot.retrieval import Gallery, Identifier
from epivot.sim import Library, generate_home
from tests.manual import stand_ins
from tests.manual.pages import FENCE
from tests.test_docs import run_example

RELEASE = Path(__file__).with_name("release_0.1.0")
EXAMPLES = [code for _, code in FENCE.findall((RELEASE / "examples.md").read_text(encoding="utf-8"))]


@pytest.mark.slow
def test_its_gallery_keeps_its_views_names_its_objects_and_takes_more(tmp_path):
    files = {"blue mug": "mug.jpg", "Gummiente é": "duck.jpg"}
    photos = {name: np.asarray(Image.open(RELEASE / file)) for name, file in files.items()}
    with Gallery(shutil.copy(RELEASE / "gallery.db", tmp_path), create=False) as gallery:
        assert gallery.objects() == dict.fromkeys(photos, 1)
        for view, name in gallery.views().items():
            assert np.abs(gallery.crop(view) - photos[name].astype(int)).mean() < 3
        identifier = Identifier(gallery)
        assert identifier.enrol("truck", stand_ins.views("toy_truck")[0], size_m=0.2)
        assert [identifier.identify(rgb)[0].object for rgb in photos.values()] == list(photos)
        assert gallery.remove(list(photos)) == 2 and gallery.objects() == {"truck": 1}


def test_its_model_file_keeps_its_header_and_runs():
    model = ModelFile.open(RELEASE / "model.onnx")
    assert (model.settings, model.tolerances["fp16"], model.keep_fp32) == (
        {"side_px": 224},
        0.03,
        ("/solver/",),
    )
    assert load_engine(model).run({"x": np.float32([2, -3])})["y"].tolist() == [-2, 3]


@pytest.mark.slow
def test_its_scene_library_furnishes_a_home():
    library = Library.load(RELEASE / "library.npz")
    assert [model.place for model in library.models] == ["floor", "surface", "wall"]
    assert np.ptp(library.models[0].meshes[0].vertices, axis=0) == pytest.approx([0.2, 0.2, 0.3], abs=1e-3)
    assert [image.shape for image in (*library.surfaces, *library.pictures)] == 2 * [(128, 128, 3)]
    textures = [mesh.texture for mesh in generate_home(0, library).meshes if mesh.texture is not None]
    assert any(
        np.array_equal(texture, image)
        for texture in textures
        for image in (*library.surfaces, *library.pictures)
    )


def test_its_shard_holds_its_walk(monkeypatch):
    monkeypatch.syspath_prepend(RELEASE.parents[1] / "training")
    from epivot.odometry.preprocess import ViewSettings
    from epivot_training.vot import shards

    shard = shards.read(RELEASE / "walk.shard", ViewSettings(32, 16))
    assert shard.start_T_camera[:, 0, 3] == pytest.approx([0, 0.08, 0.16])
    assert shard.remaining.tolist() == [2, 1, 0] and np.all(shard.depth_mm == 2000)
    assert len(shard.rgb) == 3 and shard.rgb.std() > 10
    assert shard.static.shape == (3, 2, 4) and np.all(shard.static == shards.UNKNOWN)


@pytest.mark.slow
@pytest.mark.parametrize("number", range(6))
def test_the_examples_of_its_manual_run(number, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_example(EXAMPLES[number])
