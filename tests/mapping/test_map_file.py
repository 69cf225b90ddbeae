import resource
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import onnx
import pytest

from epivot.engines.model_file import SHIPPED_MODELS
from epivot.errors import InputError
from epivot.mapping import Map, MapFile, Mapper, MappingSettings, locate_frame
from epivot.mapping.keyframe import Keyframe
from epivot.mapping.objects import ObjectPlaces


def execute(path, statement):
    with closing(sqlite3.connect(path)) as db, db:
        return db.execute(statement).fetchall()


def test_images_come_back_within_the_sensors_noise(home, home_map):
    stored, seen = home_map.file.keyframe(0).frame, Keyframe.of(home.frames[0]).frame
    assert stored.camera == seen.camera
    assert np.abs(stored.rgb.astype(int) - seen.rgb).mean() < 8
    assert np.array_equal(stored.depth_m > 0, seen.depth_m > 0)
    assert np.all(np.abs(stored.depth_m - seen.depth_m) <= 3e-4 * seen.depth_m**2)


def test_a_map_of_the_first_format_opens_whole(home, tmp_path):
    """Once this format is released, the file must never be made again."""
    path = shutil.copy(Path(__file__).with_name("format_1.map"), tmp_path)
    with Map(path) as map_:
        assert len(map_) == 4 and map_.joined.all()
        assert [map_.keyframe(number).frame.rgb.shape for number in range(4)] == [(180, 320, 3)] * 4
        assert home.error_m(locate_frame(map_, home.frames[5]), 5) < 0.05
        assert [one.times_s for one in map_.calibrations.values()] == [(0.004, 0, 0)]
        places = ObjectPlaces(map_.file)
        (mug,) = places.objects()
        assert (mug.name, mug.position_m.round(2).tolist()) == ("red mug", [1.5, 0.0, 0.2])
        assert places.picture(mug.id).ndim == 3


def test_locating_leaves_the_file_as_it_is(home, own_copy):
    before = own_copy.read_bytes()
    with Map(own_copy) as map_:
        assert home.drive(map_, range(10, 30))[0][-1]
    assert own_copy.read_bytes() == before


def test_another_model_describes_the_views_again_once(home, own_copy, tmp_path, caplog):
    folder = shutil.copytree(SHIPPED_MODELS / "vot", tmp_path / "model")
    encoder = onnx.load(folder / "encoder.onnx")
    encoder.doc_string = "retrained"
    onnx.save(encoder, folder / "encoder.onnx")
    caplog.set_level("INFO", "epivot")
    for _ in range(2):
        with Map(own_copy, MappingSettings(model=str(folder))) as map_:
            assert home.error_m(locate_frame(map_, home.frames[5]), 5) < 0.05
    assert caplog.text.count("Describing") == 1


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("PRAGMA user_version = 2", "map format 2, which needs a newer epivot"),
        ("PRAGMA application_id = 7", "not a map"),
        ("UPDATE poses SET qw = 7 WHERE keyframe = 3", "damaged"),
        ("DELETE FROM poses WHERE keyframe = 3", "damaged"),
        ("UPDATE edges SET b = 9999 WHERE b = 3", "damaged"),
        ("UPDATE edges SET information = x'00'", "damaged"),
        ("UPDATE descriptions SET description = x'01'", "damaged"),
        ("UPDATE keyframes SET colour_jpeg = substr(colour_jpeg, 1, 3000)", "damaged.*checksum"),
        ("UPDATE calibrations SET wall = zeroblob(8)", "damaged"),
        ("UPDATE calibrations SET wall = zeroblob(length(wall))", "damaged"),
        ("DROP TABLE edges", "no such table"),
    ],
)
def test_a_newer_or_damaged_map_gets_a_message(own_copy, statement, message):
    execute(own_copy, statement)
    with pytest.raises(InputError, match=message), Map(own_copy) as map_:
        map_.keyframe(0)


@pytest.mark.parametrize("growing", [False, True])
def test_a_cut_or_foreign_file_gets_a_message_and_stays_as_it_is(own_copy, growing):
    whole = own_copy.read_bytes()
    for content in (
        whole[: len(whole) // 2],
        whole[:8192] + bytes(40960) + whole[49152:],
        b"image: floor.pgm\n" * 99,
    ):
        own_copy.write_bytes(content)
        with pytest.raises(InputError, match="damaged, or is not a map"):
            Map(own_copy, growing=growing)
        assert own_copy.read_bytes() == content


def test_a_missing_map_is_not_made_by_reading_it(tmp_path):
    with pytest.raises(InputError, match="there is no map"):
        MapFile(tmp_path / "none.map")
    assert not list(tmp_path.iterdir())


def test_only_one_mapper_at_a_time_but_any_number_of_readers(own_copy):
    with (
        Map(own_copy, growing=True),
        Map(own_copy),
        pytest.raises(InputError, match="another process is adding"),
    ):
        Map(own_copy, growing=True)


@contextmanager
def disk_full_at(size):
    handler, limits = signal.signal(signal.SIGXFSZ, signal.SIG_IGN), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


def test_a_full_disk_keeps_what_was_saved_and_the_rest_follows_when_there_is_room(home, map_path, tmp_path):
    with Map(tmp_path / "map", growing=True) as map_:
        mapper = Mapper(map_)
        for index, pair in enumerate(home.estimates(range(50))):
            mapper.update(*pair)
            if index == 20:
                map_.save()
                saved = len(map_)
        with (
            disk_full_at((tmp_path / "map").stat().st_size + 20_000),
            pytest.raises(InputError, match=r"map .*: d"),
        ):
            map_.save()
        with Map(tmp_path / "map") as earlier:
            assert len(earlier) == saved < len(map_)
    with Map(tmp_path / "map") as whole:
        assert np.allclose(whole.poses, map_.poses) and len(whole.edges) == len(map_.edges)


def test_a_kill_in_the_middle_of_a_write_leaves_the_map_as_it_was(own_copy, home_map):
    code = """import os, sys, sqlite3
db = sqlite3.connect(sys.argv[1])
db.execute("PRAGMA cache_size = 1")
db.execute("UPDATE keyframes SET depth_png = zeroblob(50000)")
os.kill(os.getpid(), 9)"""
    before = own_copy.read_bytes()
    assert subprocess.run([sys.executable, "-c", code, own_copy]).returncode == -9
    assert own_copy.read_bytes() != before
    with Map(own_copy) as map_:
        assert np.array_equal(map_.keyframe(0).frame.depth_m, home_map.keyframe(0).frame.depth_m)
