import csv
import math
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import pytest

from epivot.errors import InputError, ModelError, SetupError
from epivot.retrieval import Gallery, Identifier, RetrievalSettings
from epivot.retrieval.backbone import open_backbone
from epivot.retrieval.photos import read_photo
from epivot.sim.homes import textures

KNOWN = ("rubber_duck", "cereal_box", "toy_truck")


def test_enrolled_objects_are_named_from_other_sides_and_others_are_unknown(identifier, views):
    for name in KNOWN:
        for view in views(name)[::2]:
            identifier.enrol(name, view)
    answers = [(name, identifier.identify(view)[0]) for name in KNOWN for view in views(name)[1::2]]
    assert sum(found.object == name for name, found in answers) >= len(answers) - 1
    for name, found in answers:
        assert (name, found.score) == found.candidates[0] and found.score > 0.25
        assert sorted(found.candidates, key=lambda one: -one.score) == list(found.candidates)
        assert sorted(one.object for one in found.candidates) == sorted(KNOWN)
    assert [identifier.identify(views(name)[3])[0].object for name in ("teddy_bear", "paint_can")] == [
        None
    ] * 2


def test_another_flavour_is_a_candidate_but_gets_no_name(identifier):
    plain = textures.poster(np.random.default_rng(1))
    flavours = {"cherry": plain.copy(), "apple": plain.copy()}
    flavours["cherry"][120:160, 60:200], flavours["apple"][120:160, 60:200] = (200, 40, 40), (40, 170, 60)

    def photograph(name, degrees):
        return cv2.warpAffine(flavours[name], cv2.getRotationMatrix2D((128, 128), degrees, 0.85), (256, 256))

    for degrees in (-12, 0, 9):
        identifier.enrol("cherry", photograph("cherry", degrees))
    [same], [other] = (identifier.identify(photograph(name, 5)) for name in flavours)
    assert (same.object, other.object, other.candidates[0].object) == ("cherry", None, "cherry")


def test_a_lone_plain_object_does_not_lend_its_name_to_one_of_another_tint(identifier, views):
    ducks = views("rubber_duck")
    for view in ducks[::2]:
        identifier.enrol("duck", view)
    for view in ducks[1:4:2]:
        on_duck = np.ptp(view, axis=2, keepdims=True) > 60
        tinted = np.where(on_duck, view * (1, 0.85, 1), view).astype(np.uint8)
        [same], [other] = identifier.identify(view), identifier.identify(tinted)
        assert (same.object, other.object) == ("duck", None)


def test_a_model_of_another_size_gets_no_name(identifier, views):
    for view in views("toy_truck")[::2]:
        identifier.enrol("truck", view, size_m=0.4)
    found = [identifier.identify_crop(views("toy_truck")[2], size_m) for size_m in (None, 0.35, 0.1, 1.6)]
    assert [one.object for one in found] == ["truck", "truck", None, None]
    assert max(one.score for one in found[2:]) < 0.01


@pytest.mark.parametrize(("name", "half"), [("grocery", 0), ("grocery", 1), ("eth80", 0)])
def test_real_look_alikes_that_are_not_enrolled_seldom_get_a_name(identifier, data, name, half):
    folder, photos = data / "objects" / name, {}
    with (folder / "protocol_0.csv").open() as file:
        for row in csv.DictReader(file):
            if row["split"] == "test":
                photos.setdefault(row["instance"], []).append(folder / row["path"])
    objects = sorted(photos)
    for instance in objects[half::2]:
        for path in photos[instance][:4]:
            identifier.enrol(instance, read_photo(path))

    def named(path):
        return identifier.identify(read_photo(path))[0].object

    assert np.mean([named(path) is not None for one in objects[1 - half :: 2] for path in photos[one]]) <= 0.2
    assert np.mean([named(photos[one][4]) == one for one in objects[half::2]]) >= 0.4


def test_a_real_look_alike_seldom_gets_the_name_of_a_lone_object(identifier, data):
    folder, named = data / "objects/eth80", []
    for own, other in (
        ("apple02", "apple03"),
        ("cow02", "cow05"),
        ("cup01", "cup08"),
        ("tomato01", "tomato06"),
    ):
        for path in sorted((folder / own).iterdir())[::3]:
            identifier.enrol(own, read_photo(path))
        named += [
            identifier.identify(read_photo(path))[0].object
            for path in sorted((folder / other).iterdir())[::2]
        ]
        identifier.gallery.remove([own])
    assert np.mean([name is not None for name in named]) <= 0.3


def test_each_box_gets_its_answer_and_an_empty_one_is_unknown(identifier, views):
    assert identifier.identify(views("rubber_duck")[0])[0].candidates == ()
    identifier.enrol("duck", duck := views("rubber_duck")[0])
    image = np.pad(duck, ((0, 50), (100, 0), (0, 0)))
    boxes = [
        (100, -9, 9999, len(duck)),
        (5, 5, 5, 90),
        (-90, -90, -9, -9),
        (0, 0, math.nan, 9),
        (90, 90, 0, 0),
    ]
    assert [found.object for found in identifier.identify(image, boxes)] == ["duck", None, None, None, None]
    with pytest.raises(InputError, match="not uint8 RGB"):
        identifier.identify(image[..., 0])


def test_it_follows_what_another_program_adds_and_removes(identifier, gallery, views):
    with Gallery(gallery.path) as other:
        other.add("duck", views("rubber_duck")[0])
        assert identifier.identify(views("rubber_duck")[0])[0].object == "duck"
        other.remove(["duck"])
        other.add("truck", views("toy_truck")[0])
        assert [one.object for one in identifier.identify(views("rubber_duck")[0])[0].candidates] == ["truck"]


def test_views_are_described_once_for_each_model(
    identifier, gallery, reranker, views, described, monkeypatch
):
    for name in KNOWN:
        identifier.enrol(name, views(name)[0])
    Identifier(gallery)
    assert len(described) == 3
    monkeypatch.setattr(reranker.describer, "model_id", "a newer model")
    newer = Identifier(gallery)
    assert len(described) == 6 and len(gallery.descriptors("a newer model")) == 3
    assert newer.identify(views("toy_truck")[0])[0].object == "toy_truck"


def test_a_reranker_of_the_first_release_still_names_objects(gallery, views, tmp_path):
    shutil.copy(Path(__file__).with_name("reranker_0.1.0.onnx"), tmp_path / "reranker.onnx")
    identifier = Identifier(gallery, RetrievalSettings(model=str(tmp_path)))
    for name in KNOWN:
        identifier.enrol(name, views(name)[2])
    found = [identifier.identify(views(name)[3])[0].object for name in (*KNOWN, "teddy_bear")]
    assert found == [*KNOWN, None]


def test_a_gallery_that_cannot_be_written_still_answers(gallery, loaded_once, views, described):
    gallery.add("duck", views("rubber_duck")[0])
    gallery._db.execute("PRAGMA query_only = ON")
    assert Identifier(gallery).identify(views("rubber_duck")[0])[0].object == "duck"
    assert len(described) == 2


def test_a_much_photographed_object_leaves_room_on_the_shortlist(gallery, loaded_once, views):
    for view in views("beach_ball"):
        gallery.add("ball", view)
    gallery.add("truck", views("toy_truck")[0])
    [found] = Identifier(gallery, RetrievalSettings(shortlist=6)).identify(views("beach_ball")[0])
    assert [one.object for one in found.candidates] == ["ball", "truck"]


def test_a_long_shortlist_is_scored_in_batches(reranker, views):
    duck, truck = (reranker.describer.describe(views(name)[0]) for name in ("rubber_duck", "toy_truck"))
    logits = reranker.logits(duck, [truck] * 22 + [duck])
    assert logits[-1] > 0 > logits[0] and np.allclose(logits[:22], logits[0])


def test_enrolling_while_identifying(identifier, views):
    identifier.enrol("duck", duck := views("rubber_duck")[0])
    with ThreadPoolExecutor(2) as pool:
        added = pool.submit(lambda: [identifier.enrol("truck", view) for view in views("toy_truck")[:3]])
        assert [identifier.identify(duck)[0].object for _ in range(3)] == ["duck"] * 3
    assert added.result() == [True] * 3


def test_once_downloaded_the_weights_need_no_network(reranker, monkeypatch, tmp_path):
    def offline(*_):
        raise ConnectionError

    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    cached = open_backbone()
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: None)
    with pytest.raises(SetupError, match="go online once"):
        open_backbone()
    with pytest.raises(ModelError, match=r"not a folder with any of model\.safetensors"):
        open_backbone(str(tmp_path))
    (tmp_path / "model.safetensors").symlink_to(cached.weights)
    assert open_backbone(str(tmp_path)).sha256 == cached.sha256


def test_real_cartons_are_told_apart_far_better_than_by_the_backbone(identifier, data):
    """The backbone alone names about half of them."""
    folder, queries = data / "objects/grocery", []
    with (folder / "protocol_0.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["split"] == "test"]
    for number, row in enumerate(rows):
        if number % 5:
            identifier.enrol(row["instance"], read_photo(folder / row["path"]))
        else:
            queries.append(row)
    first = [identifier.identify(read_photo(folder / row["path"]))[0].candidates[0].object for row in queries]
    assert np.mean([name == row["instance"] for name, row in zip(first, queries, strict=True)]) >= 0.73
