import signal
import sqlite3
import subprocess
import sys
import unicodedata
from contextlib import closing

import numpy as np
import pytest

from epivot.errors import InputError
from epivot.retrieval import Gallery

PREAMBLE = """
import os, sys, numpy as np
from epivot.retrieval import Gallery
gallery = Gallery(sys.argv[1])
def view(seed): return np.random.default_rng(seed).integers(0, 256, (300, 300, 3), np.uint8)
"""


def view(seed):
    return np.random.default_rng(seed).integers(0, 256, (32, 48, 3), np.uint8)


def start(script, *arguments):
    command = [sys.executable, "-c", PREAMBLE + script, *map(str, arguments)]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True)


def test_views_outlast_the_process_and_are_not_enrolled_twice(gallery):
    assert [gallery.add("mug", view(seed)) for seed in (0, 1, 0)] == [True, True, False]
    with Gallery(gallery.path, create=False) as again:
        assert again.objects() == {"mug": 2}
        assert np.abs(again.crop(min(again.views())).astype(int) - view(0)).mean() < 6


@pytest.mark.parametrize("name", ["x'); DROP TABLE views; --", "<b>%s</b>", "tasse à café", "茶碗", "007"])
def test_names_stay_text(gallery, name):
    gallery.add(unicodedata.normalize("NFD", name), view(0))
    gallery.add("other", view(0))
    assert gallery.objects() == {name: 1, "other": 1}
    assert gallery.remove([name]) == 1 and gallery.objects() == {"other": 1}


@pytest.mark.parametrize(
    ("name", "rgb"),
    [(" ", view(0)), ("a\nb", view(0)), ("\udce9", view(0)), ("a", view(0)[:3]), ("a", view(0) / 255)],
    ids=["blank", "two lines", "undecodable", "tiny", "float"],
)
def test_unusable_names_and_crops_are_refused(gallery, name, rgb):
    with pytest.raises(InputError):
        gallery.add(name, rgb)
    assert gallery.objects() == {}


def test_one_unknown_name_removes_nothing(gallery):
    gallery.add("mug", view(0))
    with pytest.raises(InputError, match="no object named 'jug'"):
        gallery.remove(["mug", "jug"])
    assert gallery.objects() == {"mug": 1}


def test_a_removed_view_takes_its_descriptions_along_and_its_id_is_not_used_again(gallery):
    gallery.add("mug", view(0))
    [first] = gallery.views()
    gallery.store_description("model", first, b"descriptor", b"details")
    gallery.remove(["mug"])
    gallery.add("jug", view(1))
    gallery.store_description("model", first, b"descriptor", b"from a slower process")
    assert first not in gallery.views() and gallery.descriptors("model") == {}


def test_other_files_are_refused_and_left_as_they_were(gallery, tmp_path):
    (tmp_path / "photo.jpg").write_bytes(b"not a database" * 100)
    with closing(sqlite3.connect(tmp_path / "bag.db3")) as db:
        db.execute("CREATE TABLE messages (data)")
    with closing(sqlite3.connect(gallery.path)) as db:
        db.execute("PRAGMA user_version = 2")
    for name, cause in {
        "photo.jpg": "not a database",
        "bag.db3": "another program",
        "gallery.db": "newer",
    }.items():
        before = (tmp_path / name).read_bytes()
        with pytest.raises(InputError, match=cause):
            Gallery(tmp_path / name)
        assert (tmp_path / name).read_bytes() == before
    with pytest.raises(InputError, match="no gallery at"):
        Gallery(tmp_path / "typo.db", create=False)
    assert not (tmp_path / "typo.db").exists()


def test_a_kill_in_the_middle_of_a_write_loses_nothing(gallery):
    gallery.add("mug", view(0))
    size = gallery.path.stat().st_size
    # With a tiny cache, the new row spills into the file before it is committed.
    script = """
gallery._db.execute("PRAGMA cache_size = 1")
gallery._db.set_trace_callback(lambda statement: statement == "COMMIT" and os.kill(os.getpid(), 9))
gallery.add("jug", view(1))
"""
    with start(script, gallery.path) as writer:
        assert writer.wait() == -signal.SIGKILL
    assert gallery.path.stat().st_size > size
    assert gallery.objects() == {"mug": 1} and gallery.add("jug", view(1))


def test_a_full_disk_gets_one_line_and_loses_nothing(gallery):
    gallery.add("mug", view(0))
    script = """
import resource
resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))
for seed in range(9): gallery.add("jug", view(seed))
"""
    _, errors = start(script, gallery.path).communicate()
    assert "InputError: gallery" in errors.splitlines()[-1]
    assert gallery.objects()["mug"] == 1 and 0 < gallery.objects()["jug"] < 9
    assert all(gallery.crop(number) is not None for number in gallery.views())


@pytest.mark.slow
def test_processes_create_and_fill_one_gallery_at_once(tmp_path):
    script = "for seed in range(10): gallery.add(sys.argv[2], view(seed))"
    writers = [start(script, tmp_path / "new.db", name) for name in "abc"]
    assert [writer.communicate()[1] for writer in writers] == [""] * 3
    with Gallery(tmp_path / "new.db") as gallery:
        assert gallery.objects() == {"a": 10, "b": 10, "c": 10}
