import json
import shutil

import numpy as np
import pytest
from PIL import Image

from epivot.cli import main
from epivot.report import Picture
from epivot.retrieval import Gallery
from epivot.retrieval.boxes import overlap
from epivot.retrieval.describe import Description
from epivot.sim.homes import textures


@pytest.fixture
def run(capsys):
    def run(*arguments):
        status = main([*map(str, arguments), "--json"])
        output = capsys.readouterr()
        return status, [json.loads(line) for line in output.out.splitlines()], output.err.splitlines()

    return run


@pytest.fixture
def photos(tmp_path, views, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder, name in {"petit canard doré": "rubber_duck", "truck": "toy_truck"}.items():
        (tmp_path / "photos" / folder).mkdir(parents=True)
        for side in (0, 2):
            Image.fromarray(views(name)[side]).save(f"photos/{folder}/IMG {side}.JPG")
    Image.fromarray(views("rubber_duck")[1]).save("duck.png")
    Image.fromarray(views("paint_can")[1]).save("can.png")


def test_enrol_identify_list_and_remove(run, photos):
    counts = {"added": 4, "already_enrolled": 0, "failed": 0, "objects": 2}
    assert run("gallery", "add", "g.db", "photos") == (0, [counts], [])
    status, (duck, can), _ = run("identify", "g.db", "duck.png", "can.png")
    assert (status, duck["image"], duck["object"], can["object"]) == (
        0,
        "duck.png",
        "petit canard doré",
        None,
    )
    assert duck["candidates"][0] == {"object": duck["object"], "score": duck["score"]}
    assert run("identify", "g.db", "can.png", "--threshold", 0)[1][0]["object"] is not None
    assert run("gallery", "remove", "g.db", "truck")[:2] == (0, [{"removed": 2}])
    assert run("gallery", "list", "g.db")[:2] == (0, [{"object": "petit canard doré", "views": 2}])


def test_the_report_shows_each_candidates_best_view(run, photos, loaded_once, tmp_path):
    run("gallery", "add", "g.db", "photos")
    assert run("identify", "g.db", "photos/truck/IMG 2.JPG", "--report", "page.html")[0] == 0
    with Gallery("g.db") as gallery:
        shown = [Picture(gallery.crop(view), side_px=224).uri for view in sorted(gallery.views())]
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert [uri in page for uri in shown[2:]] == [False, True]
    assert run("identify", "g.db", "duck.png", "--report", "can.png")[0] == 1


def test_enrolled_views_are_described_as_a_node_would(run, photos, loaded_once, reranker, tmp_path):
    (tmp_path / "photos/truck/copy.jpg").write_bytes((tmp_path / "photos/truck/IMG 0.JPG").read_bytes())
    with Gallery("g.db") as gallery:
        gallery.add("from before", np.asarray(Image.open("can.png")))
        [counts] = run("gallery", "add", "g.db", "photos")[1]
        assert (counts["added"], counts["already_enrolled"]) == (4, 1)
        for view in gallery.views():
            stored = Description.from_bytes(gallery.details(reranker.describer.model_id, view))
            # BLAS rounds differently when several threads call it.
            for name, expected in vars(reranker.describer.describe(gallery.crop(view))).items():
                np.testing.assert_allclose(getattr(stored, name), expected, atol=1e-4, err_msg=name)


def test_one_bad_photograph_is_named_and_costs_no_other(run, photos, loaded_once, tmp_path):
    (tmp_path / "photos/truck/cut.jpg").write_bytes(b"\xff\xd8\xff")
    status, [counts], [error] = run("gallery", "add", "g.db", "photos")
    assert (status, counts["added"], counts["failed"]) == (1, 4, 1) and "cut.jpg" in error
    assert run("gallery", "add", "g.db", "photos")[1][0]["already_enrolled"] == 4
    status, [duck], [error] = run("identify", "g.db", "absent.jpg", "duck.png")
    assert (status, duck["image"]) == (1, "duck.png") and "absent.jpg" in error


def test_a_photograph_without_a_name_or_with_two_is_refused_by_name(run, photos, loaded_once, tmp_path):
    shutil.copy("can.png", "photos/loose.png")
    shutil.copytree("photos/truck", "photos/van")
    for added in (4, 0):
        status, [counts], errors = run("gallery", "add", "g.db", "photos")
        assert (status, counts["added"], counts["failed"], counts["objects"]) == (1, added, 3, 2)
        assert "loose.png" in errors[0] and all("is enrolled as 'truck'" in error for error in errors[1:])


@pytest.mark.slow
def test_find_and_a_box_name_the_objects_of_a_large_photograph(run, photos, loaded_once, views, tmp_path):
    scene = Image.fromarray(textures.planks(np.random.default_rng(0))).resize((2560, 1920))
    boxes = {"truck": (1500, 1100, 2100, 1480), "petit canard doré": (300, 400, 700, 800)}
    for (x0, y0, x1, y1), model in zip(boxes.values(), ("toy_truck", "rubber_duck"), strict=True):
        scene.paste(Image.fromarray(views(model)[2]).resize((x1 - x0, y1 - y0)), (x0, y0))
    scene.save("scene.jpg")
    run("gallery", "add", "g.db", "photos")

    status, [found, nothing], [error] = run(
        "find", "g.db", "scene.jpg", "absent.jpg", "can.png", "--report", "page.html"
    )
    assert (status, found["image"], nothing["found"]) == (1, "scene.jpg", []) and "absent.jpg" in error
    assert sorted(one["object"] for one in found["found"]) == sorted(boxes)
    assert all(
        overlap(one["box"], boxes[one["object"]]) > 0.6 and one["score"] > 0.6 for one in found["found"]
    )
    assert "petit canard doré" in (tmp_path / "page.html").read_text(encoding="utf-8")

    options = [word for box in (*boxes.values(), (3000, 0, 3100, 99)) for word in ("--box", *box)]
    status, named, [error] = run("identify", "g.db", "scene.jpg", *options)
    assert {one["object"]: tuple(one["box"]) for one in named} == boxes
    assert status == 1 and "outside the image, of 2560×1920" in error


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("find typo.db duck.png", "no gallery at typo.db"),
        ("identify typo.db duck.png --box 50 50 20 20", "is empty"),
        ("identify typo.db duck.png", "no gallery at typo.db"),
        ("identify can.png duck.png", "not a database"),
        ("gallery add typo.db photos/truck", "each object needs its own folder"),
        ("gallery add typo.db nowhere", "not a folder"),
        ("gallery add typo.db photos --model photos", "model.safetensors"),
        ("gallery add photos photos", "is a folder"),
        ("engine build duck.png", "not an ONNX file"),
        ("engine build photos", "no model files"),
    ],
)
def test_a_mistake_gets_one_line(run, photos, command, cause):
    status, results, [error] = run(*command.split())
    assert (status, results) == (1, []) and cause in error


@pytest.mark.slow
def test_engine_build_and_doctor_cover_every_shipped_model(run):
    status, built, _ = run("engine", "build")
    names = [one["engine"].split(":")[0] for one in built]
    assert status == 0 and {"dinov2/backbone", "dinov2/reranker", "dinov2/search", "dinov2/verifier"} <= set(
        names
    )
    findings = run("doctor")[1]
    assert [one["detail"].split(":")[0] for one in findings if one["check"] == "model"] == names
    assert [one for one in findings if one["status"] == "fix" and one["check"] != "ros"] == []


def test_engine_build_fails_when_it_cannot_give_what_was_asked_for(run, reranker):
    status, [built], _ = run("engine", "build", reranker.engines[1].model.path, "--precision", "int8")
    assert status == 1 and "does not support" in built["notes"][-1]
