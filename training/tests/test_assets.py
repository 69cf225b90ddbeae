import io
import zipfile

import numpy as np
import PIL.Image
import pytest
import trimesh

from epivot.errors import InputError
from epivot.sim.scene import bounds
from epivot_training.assets import MAX_FACES, pack

CATALOGUE = """license={licence}
name#1=Globe
category#1=Office
creator#1=Its modeller
model#1=/globe/globe.obj
width#1=60
depth#1=40
height#1=100
"""


def write_zip(path, members):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def test_only_openly_licensed_assets_are_packed_at_their_real_size(tmp_path):
    obj, png = trimesh.creation.icosphere(4).export(file_type="obj"), io.BytesIO()
    PIL.Image.new("RGB", (8, 8)).save(png, "PNG")
    for name, licence in (
        ("open", "Public domain"),
        ("shut", "Creative Commons Attribution-NonCommercial 3.0"),
    ):
        members = {
            "PluginFurnitureCatalog.properties": CATALOGUE.format(licence=licence),
            "globe/globe.obj": obj,
        }
        write_zip(tmp_path / f"{name}.sh3f", members)
    for wheel, folder, names in (
        ("miniworld", "miniworld/textures", ("wood_1", "logo_mila_1", "portraits/someone")),
        ("scikit_image", "skimage/data", ("coffee", "motorcycle_left")),
    ):
        write_zip(tmp_path / f"{wheel}-1.whl", {f"{folder}/{name}.png": png.getvalue() for name in names})
    library = pack(tmp_path)
    (model,) = library.models
    assert (model.place, len(library.surfaces), len(library.pictures)) == ("floor", 1, 1)
    assert np.array(bounds(model.meshes)) == pytest.approx(
        np.array([[-0.3, -0.2, 0], [0.3, 0.2, 1]]), abs=0.02
    )
    assert 500 < len(model.meshes[0].faces) <= MAX_FACES
    assert library.credits[0] == "Globe, by Its modeller (Public domain)"


def test_a_missing_download_is_named(tmp_path):
    with pytest.raises(InputError, match="sh3f"):
        pack(tmp_path)
