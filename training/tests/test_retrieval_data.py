import gzip
import json

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from epivot.errors import InputError
from epivot.retrieval.photos import read_photo
from epivot.retrieval.rerank import Reranker
from epivot.sim.homes import textures
from epivot_training.retrieval import guides
from epivot_training.retrieval.augment import Framing
from epivot_training.retrieval.datasets import read_dataset
from epivot_training.retrieval.renders import render_families

HEIGHT, WIDTH = 300, 400
POINTS = np.random.default_rng(0).uniform(-0.3, 0.3, (20, 3))


def project(projection, points):
    image = np.column_stack([points, np.ones(len(points))]) @ projection.T
    return image / image[:, 2:]


def distances(b_F_a, in_a, in_b):
    lines = in_a @ b_F_a.T
    return np.abs((lines * in_b).sum(1)) / np.linalg.norm(lines[:, :2], axis=1)


@pytest.fixture(params=["ndc_isotropic", "ndc_norm_image_bounds"])
def co3d(tmp_path, request):
    """Four videos of ten frames, and a fifth that was not downloaded."""
    frames = []
    for video, number in np.ndindex(5, 10):
        path = f"apple/{video}_1_2/images/frame{number + 1:06}.jpg"
        if video < 4:
            (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / path).touch()
        viewpoint = {
            "R": Rotation.from_rotvec([0.1, 0.3 * number, 0.2]).as_matrix().tolist(),
            "T": [0.1, -0.2, 3.0],
            "focal_length": [2.5, 2.4],
            "principal_point": [0.05, -0.1],
            "intrinsics_format": request.param,
        }
        image = {"path": path, "size": [HEIGHT, WIDTH]}
        frames.append(
            {"sequence_name": f"{video}_1_2", "frame_number": number, "image": image, "viewpoint": viewpoint}
        )
    (tmp_path / "apple/frame_annotations.jgz").write_bytes(gzip.compress(json.dumps(frames[::-1]).encode()))
    return tmp_path, {tmp_path / frame["image"]["path"]: frame["viewpoint"] for frame in frames}


def test_co3d_gives_five_spread_views_of_separate_videos_with_opencv_cameras(co3d):
    folder, viewpoints = co3d
    train, test = read_dataset(folder, "train"), read_dataset(folder, "test")
    assert [photo.path.stem[-1] for photo in train] == list("1357913579")
    assert len(test) == 10 and not {photo.instance for photo in train} & {photo.instance for photo in test}
    for photo in train:
        viewpoint, flip, half = viewpoints[photo.path], np.diag([-1, -1, 1]), np.array([WIDTH, HEIGHT]) / 2
        scale = half.min() if viewpoint["intrinsics_format"] == "ndc_isotropic" else half
        seen = (POINTS @ viewpoint["R"] + viewpoint["T"]) @ flip
        pixels = seen[:, :2] / seen[:, 2:] * viewpoint["focal_length"] * scale
        pixels += half - np.multiply(viewpoint["principal_point"], scale)
        np.testing.assert_allclose(project(photo.projection, POINTS)[:, :2], pixels / half - 1, atol=1e-9)


def test_co3ds_hidden_frames_are_left_out(co3d):
    file = co3d[0] / "apple/frame_annotations.jgz"
    frames = json.loads(gzip.decompress(file.read_bytes()))
    for frame in frames:
        frame["meta"] = {"frame_type": "test_known" if frame["frame_number"] % 2 else "test_unseen"}
    file.write_bytes(gzip.compress(json.dumps(frames).encode()))
    assert [photo.path.stem[-1] for photo in read_dataset(co3d[0], "train")] == list("2468024680")


INDEX = "path,instance,split\na/1.jpg,mug,train\na/2.jpg,mug,train\nb/1.jpg,cup,train\nc/1.jpg,pot,test\n"


@pytest.mark.parametrize(
    "save",
    [
        lambda text: "\ufeff" + text.replace(",", ";").replace("\n", ";;\r\n") + ";;;;\r\n",
        lambda text: text.replace(",", "\t").replace("path\tinstance\tsplit", "Path\tINSTANCE\t Split"),
        lambda text: "My objects\n\n" + text.replace(",train", ", Train ").replace("/", "\\"),
        lambda text: text.replace("2.jpg,mug", '2.jpg,"Mug "') + text,
    ],
)
def test_an_index_as_a_spreadsheet_saves_it(tmp_path, save):
    (tmp_path / "index.csv").write_bytes(save(INDEX).encode())
    photos = [(photo.path, photo.instance) for photo in read_dataset(tmp_path / "index.csv", "train")]
    assert photos == [
        (tmp_path / "a/1.jpg", "mug"),
        (tmp_path / "a/2.jpg", "mug"),
        (tmp_path / "b/1.jpg", "cup"),
    ]


def test_rows_of_an_index_that_cannot_be_used_are_named(tmp_path, caplog):
    (tmp_path / "index.csv").write_text(INDEX + "d/1.jpg,pan,trian\n")
    assert len(read_dataset(tmp_path / "index.csv", "train")) == 3 and "'trian'" in caplog.text
    for row, cause in [
        ("d/1.jpg,pan", "`split` is empty"),
        ("a/1.jpg,cup,train", "a/1.jpg is listed before"),
    ]:
        (tmp_path / "index.csv").write_text(INDEX + row)
        with pytest.raises(InputError, match=f"line 6: {cause}"):
            read_dataset(tmp_path / "index.csv", "train")


def test_a_cut_off_annotation_file_gets_one_line(co3d):
    file = co3d[0] / "apple/frame_annotations.jgz"
    file.write_bytes(file.read_bytes()[:-30])
    with pytest.raises(InputError, match="is damaged"):
        read_dataset(co3d[0], "train")


def test_stanford_online_products_is_read_from_its_lists(tmp_path):
    rows = ["1 1 1 bicycle_final/11_0.JPG", "2 1 1 bicycle_final/11_1.JPG", "3 2 1 bicycle_final/12_0.JPG"]
    (tmp_path / "Ebay_train.txt").write_text("\n".join(["image_id class_id super_class_id path", *rows, ""]))
    photos = read_dataset(tmp_path, "train")
    assert [photo.instance for photo in photos] == ["1", "1", "2"]
    assert photos[2].path == tmp_path / "bicycle_final/12_0.JPG"
    with pytest.raises(InputError, match="test split"):
        read_dataset(tmp_path, "test")


@pytest.mark.parametrize("mirrored", [False, True])
def test_guides_follow_the_pixels_through_cropping_and_mirroring(co3d, mirrored):
    rng, found, projections = np.random.default_rng(1), [], []
    for photo in read_dataset(co3d[0], "train")[:2]:
        image = np.zeros((HEIGHT, WIDTH), np.uint8)
        columns, rows = ((project(photo.projection, POINTS)[:, :2] + 1) / 2 * (WIDTH, HEIGHT)).astype(int).T
        image[rows, columns] = 1 + np.arange(len(POINTS))
        framing = Framing.draw(rng, image, mirrored)
        framed = framing.apply(image)
        pixels = np.array([np.argwhere(framed == 1 + point)[0, ::-1] for point in range(len(POINTS))])
        found.append(np.column_stack([(2 * pixels + 1) / framed.shape[::-1] - 1, np.ones(len(pixels))]))
        projections.append(framing.matrix(image) @ photo.projection)
    assert distances(guides.from_projections(*projections), *found).max() < 0.012
    assert guides.from_projections(projections[0], projections[0]) is None


def test_without_poses_a_guide_comes_from_matches_or_not_at_all():
    first, other = (textures.poster(np.random.default_rng(seed)) for seed in (1, 2))
    describe = Reranker().describer.describe
    moved = np.roll(first, (6, 10), axis=(0, 1))
    b_F_a = guides.between(describe(first), describe(moved), None, None)
    points = np.column_stack([POINTS[:, :2], np.ones(len(POINTS))])
    assert distances(b_F_a, points, points + np.array([10, 6, 0]) / 128).max() < 0.02
    assert guides.between(describe(first), describe(other), None, None) is None


def test_rendered_masks_lie_where_their_cameras_say(tmp_path):
    """The epipolar lines that touch an object in one view also touch it in the other."""
    photos, shares = read_dataset(render_families(tmp_path, 2, None, seed=0), "train"), []

    def on_object(photo):
        mask = cv2.resize(read_photo(photo.mask)[..., 0], (48, 48), interpolation=cv2.INTER_AREA)
        cells = (np.argwhere(mask > 60)[:, ::-1] + 0.5) / 24 - 1
        return np.column_stack([cells, np.ones(len(cells))])

    rigid = [photo for photo in photos if photo.projection is not None]
    for a, b in zip(rigid[::5], rigid[1::5], strict=True):
        lines = on_object(a) @ guides.from_projections(a.projection, b.projection).T
        sides = lines @ on_object(b).T / np.linalg.norm(lines[:, :2], axis=1, keepdims=True)
        shares.append(np.mean(np.abs(sides).min(axis=1) < 0.03))
    assert len(photos) == 40 and np.median(shares) > 0.99
