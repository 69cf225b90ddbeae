import struct
import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image, ImageCms

from epivot.errors import InputError
from epivot.retrieval.photos import find_photos, open_photo, read_photo

HEIC = Path(__file__).with_name("sideways.heic")  # CLEAN, as a phone held upright saves it
CLEAN = np.zeros((60, 90, 3), np.uint8)
CLEAN[:30, :45], CLEAN[30:], CLEAN[:30, 45:] = (200, 40, 40), (40, 60, 200), (230, 230, 230)


def distance(a, b):
    assert a.shape == b.shape and a.dtype == np.uint8
    return np.abs(a.astype(int) - b).mean()


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        ("A.JPG", "RGB"),
        ("a.jpg", "CMYK"),
        ("a.png", "RGBA"),
        ("a.png", "P"),
        ("a.webp", "RGB"),
        ("a.tif", "RGB"),
    ],
)
def test_every_usual_format_gives_the_same_picture(tmp_path, name, mode):
    Image.fromarray(CLEAN).convert(mode, palette=Image.Palette.ADAPTIVE).save(tmp_path / name, quality=95)
    assert distance(read_photo(tmp_path / name), CLEAN) < 4


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
@pytest.mark.parametrize(("orientation", "turns"), [(6, 1), (3, 2), (8, 3)])
def test_exif_rotation_is_applied(tmp_path, suffix, orientation, turns):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(np.rot90(CLEAN, turns)).save(path := tmp_path / f"a.{suffix}", exif=exif, quality=95)
    assert distance(read_photo(path), CLEAN) < 4


@pytest.mark.parametrize("scale", [np.uint8(1), np.uint16(257)])
def test_grey_of_8_and_16_bits_keeps_its_levels(tmp_path, scale):
    Image.fromarray(CLEAN[..., 0] * scale).save(tmp_path / "a.png")
    assert distance(read_photo(tmp_path / "a.png"), CLEAN[..., [0, 0, 0]]) == 0


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize("bits", [8, 10, 12, 16])
def test_few_bits_in_a_wide_type_keep_their_levels(tmp_path, name, bits):
    wide = np.rint(CLEAN * ((2**bits - 1) / 255)).astype(np.uint16)
    for pixels, expected in ((wide[..., ::-1], CLEAN), (wide[..., 0], CLEAN[..., [0, 0, 0]])):
        cv2.imwrite(str(tmp_path / name), pixels)
        assert distance(read_photo(tmp_path / name), expected) == 0


def test_heic_is_read_upright():
    assert distance(read_photo(HEIC), CLEAN) < 4


def test_a_shrunk_photograph_knows_its_upright_size(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(CLEAN).resize((3000, 2000)).save(tmp_path / "a.jpg", exif=exif)
    photo = open_photo(tmp_path / "a.jpg", 300)
    assert (photo.size_px, photo.rgb.shape, photo.scales) == ((2000, 3000), (300, 200, 3), (0.1, 0.1))


def test_what_is_transparent_does_not_show(tmp_path):
    Image.fromarray(np.dstack([CLEAN, 255 * (CLEAN[..., 0] == 200).astype(np.uint8)])).save(
        tmp_path / "a.png"
    )
    photo = read_photo(tmp_path / "a.png")
    assert (photo[30:] == 255).all() and (photo[:30, :45] == CLEAN[0, 0]).all()


def test_a_colour_profile_is_applied_and_a_damaged_one_ignored(tmp_path):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"----").replace(b"bXYZ", b"rXYZ").replace(b"----", b"bXYZ")
    Image.fromarray(CLEAN[..., ::-1]).save(tmp_path / "a.png", icc_profile=swapped)
    Image.fromarray(CLEAN).save(tmp_path / "b.png", icc_profile=srgb[:99])
    assert distance(read_photo(tmp_path / "a.png"), CLEAN) < 1
    assert distance(read_photo(tmp_path / "b.png"), CLEAN) == 0


def test_50_megapixels_come_back_small(tmp_path):
    Image.fromarray(CLEAN).resize((8700, 5800), Image.Resampling.NEAREST).save(tmp_path / "a.jpg")
    photo = read_photo(tmp_path / "a.jpg")
    assert photo.shape == (299, 448, 3) and distance(photo[50, 50], CLEAN[0, 0]) < 3


def test_a_file_that_cannot_be_used_gets_its_cause(tmp_path):
    Image.fromarray(CLEAN).save(tmp_path / "whole.jpg")
    Image.fromarray(CLEAN).save(tmp_path / "whole.png")
    png, header = (
        (tmp_path / "whole.png").read_bytes(),
        b"IHDR" + struct.pack(">IIBBBBB", 10**5, 10**5, 8, 2, 0, 0, 0),
    )
    cases = {
        "cut.jpg": ((tmp_path / "whole.jpg").read_bytes()[:-200], "truncated"),
        "text.jpg": (b"hello", "not an image"),
        "cut.HEIC": (HEIC.read_bytes()[:-100], ""),
        "huge.png": (png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:], "exceeds limit"),
    }
    for name, (content, cause) in cases.items():
        (tmp_path / name).write_bytes(content)
        with pytest.raises(InputError, match=f"{name}.*{cause}"):
            read_photo(tmp_path / name)
    with pytest.raises(InputError, match="No such file"):
        read_photo(tmp_path / "absent.jpg")


def test_stray_files_are_passed_over(tmp_path):
    wanted = ["blue mug/A.JPG", "blue mug/day 2/b.webp"]
    stray = [
        "a.jpg",
        "blue mug/._A.JPG",
        "blue mug/Thumbs.db",
        "blue mug/c.MOV",
        ".trash/d.jpg",
        "@eaDir/e.jpg",
    ]
    for name in wanted + stray:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert list(find_photos(tmp_path)) == [("blue mug", tmp_path / name) for name in wanted]
