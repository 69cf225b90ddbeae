"""A small real input for each file that the manual's commands and examples name."""

import gzip
import json
import runpy
import shutil
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image

from epivot.camera import Camera
from epivot.cli import main
from epivot.engines.model_file import SHIPPED_MODELS
from epivot.frame import Frame
from epivot.geometry import exp
from epivot.sim import Library, photograph
from epivot.sim.homes.library import Model
from epivot.sim.homes.materials import Material
from epivot.sim.homes.shapes import Piece
from epivot.sim.scene_files import save_glb
from epivot.trajectory import Trajectory
from tests.manual.pages import ROOT

CAMERA = Camera(160, 120, 100, 100, 80, 60)
views = cache(lambda name: photograph(name, sides=3, size_px=112))


def drive():
    """Along a mottled wall that is 2 m away, 8 cm a frame: each frame with its true pose."""
    wall = np.asarray(Image.fromarray(_noise(15, 26)).resize((208, 120), Image.Resampling.BICUBIC))
    for index in range(10):
        rgb, depth_m = wall[:, 4 * index : 4 * index + 160].copy(), np.full((120, 160), 2, np.float32)
        yield Frame(10**9 + index * 10**8, CAMERA, rgb, depth_m), exp([0.08 * index, 0, 0, 0, 0, 0])


def _noise(height, width):
    return np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)


def _bag(path):
    writer = runpy.run_path(str(ROOT / "tests/recordings/conftest.py"))["BagWriter"]("mcap", path.parent)
    writer.path, entries = path, [("/rgb/camera_info", writer.info(CAMERA))]
    for frame, pose in drive():
        entries += [
            ("/tf", writer.tf("map", "colour", pose, frame.stamp_ns)),
            ("/odom", writer.odometry("colour", pose, frame.stamp_ns)),
            ("/rgb/image", writer.image(frame.rgb, "rgb8", frame.stamp_ns)),
            ("/depth/image", writer.image(frame.depth_m, "32FC1", frame.stamp_ns)),
        ]
    writer.write(entries)


def _folder(path):
    path.mkdir()
    for index, (frame, _) in enumerate(drive()):
        Image.fromarray(frame.rgb).save(path / f"{index}.png")
        with (path / "rgb.txt").open("a") as lines:
            print(frame.stamp_ns / 1e9, f"{index}.png", file=lines)
    Trajectory.from_poses((frame.stamp_ns, pose) for frame, pose in drive()).write(path / "groundtruth.txt")
    matrix = {"data": CAMERA.matrix.ravel().tolist()}
    calibration = {"image_width": CAMERA.width, "image_height": CAMERA.height, "camera_matrix": matrix}
    (path / "camera.yaml").write_text(json.dumps(calibration))


def _photos(path):
    for name, model in {"blue mug": "paint_can", "duck": "rubber_duck"}.items():
        (path / name).mkdir(parents=True)
        for side, rgb in enumerate(views(model)):
            Image.fromarray(rgb).save(path / name / f"{side}.jpg")


def _index(path):
    _photos(path.parent / path.stem)
    rows = [
        f"{photo.relative_to(path.parent)},{photo.parent.name},{'test' if path.stem == 'test' else 'train'}\n"
        for photo in sorted((path.parent / path.stem).glob("*/*"))
    ]
    path.write_text("path,instance,split\n" + "".join(rows))


def _gallery(path):
    provide(["photos"])
    assert main(["gallery", "add", str(path), "photos"]) == 0


def _room(path):
    """6 m square, with z up."""
    piece, grey = Piece(), Material((0.5, 0.5, 0.5))
    piece.sheet(grey, (0, 6, 0), (6, 0, 0), (0, -6, 0), 1)
    for x, y, size in ((0, 3, (0.1, 6)), (6, 3, (0.1, 6)), (3, 0, (6, 0.1)), (3, 6, (6, 0.1))):
        piece.box(grey, (*size, 2.5), (x, y, 0))
    save_glb(piece.meshes, path)


def _episodes(path):
    _room(_with_parents(Path("data/scene_datasets/room.glb")))
    start = {"start_position": [1, 0.17, -1], "start_rotation": [0, 0, 0, 1]}
    episode = {"episode_id": 0, "scene_id": "room.glb", **start, "goals": [{"position": [1, 0.17, -4]}]}
    path.write_bytes(gzip.compress(json.dumps({"episodes": [episode]}).encode()))


def _library(path):
    piece = Piece()
    piece.box(Material(), (0.2, 0.2, 0.3), (0, 0, 0))
    models = [Model(place, piece.meshes) for place in ("floor", "surface", "wall")]
    Library(models, [_noise(128, 128)], [_noise(128, 128)], []).save(path)


def _shards(path):
    from epivot.odometry.preprocess import ViewSettings
    from epivot_training.vot import shards

    walk = [shards.Sample(frame, pose) for frame, pose in drive()]
    shards.write(path / f"0{shards.SUFFIX}", shards.pack([walk], ViewSettings()), ViewSettings())


def _checkpoint(path):
    shutil.copy(ROOT / "training/epivot_training/weights/vot.safetensors", path)


STAND_INS = {
    "my_bag": _bag,
    "my_recording": _folder,
    "rgbd_dataset_freiburg1_xyz": _folder,
    "photos": _photos,
    "query.jpg": lambda path: Image.fromarray(views("paint_can")[0]).save(path),
    "home.db": _gallery,
    "test.csv": _index,
    "grocery/protocol_*.csv": _index,
    "building.glb": _room,
    "gibson/Cantwell.glb": _room,
    "public/scenes/SCENE.glb": _room,
    "val/val.json.gz": _episodes,
    "library.npz": _library,
    "data/held_out": _shards,
    "stage1": _checkpoint,
    "first.yaml": lambda path: path.write_text("model: models/first"),
    "models/first": lambda path: shutil.copytree(SHIPPED_MODELS / "vot", path),
}


def provide(words):
    """Makes, in the current folder, those of the named files that no earlier command has made."""
    for path in map(Path, words):
        if str(path) in STAND_INS and not path.exists():
            STAND_INS[str(path)](_with_parents(path))


def _with_parents(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return path
