"""Photographs as phones and cameras save them."""

import io
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError

from epivot.errors import InputError

LONGEST_SIDE_PX = 448  # twice what the backbone looks at
_APPLE_SUFFIXES = {".heic", ".heif"}
_SUFFIXES = {
    ".avif",
    ".bmp",
    ".jfif",
    ".jpeg",
    ".jpg",
    ".png",
    ".ppm",
    ".tif",
    ".tiff",
    ".webp",
    *_APPLE_SUFFIXES,
}
_FORMATS = ("AVIF", "BMP", "JPEG", "PNG", "PPM", "TIFF", "WEBP")


def read_photo(path: Path) -> NDArray[np.uint8]:
    """Upright sRGB, shrunk to `LONGEST_SIDE_PX`; what is transparent becomes white."""
    Image.init()
    try:
        with (
            warnings.catch_warnings(),  # about many pixels, or odd EXIF
            path.open("rb") as file,
        ):
            warnings.simplefilter("ignore")
            image: Image.Image = Image.open(file, formats=[name for name in _FORMATS if name in Image.OPEN])
            # A JPEG decodes at down to 1/8 size.
            image.draft(None, (2 * LONGEST_SIDE_PX, 2 * LONGEST_SIDE_PX))
            image.load()  # NumPy would swallow a decoding error
            ImageOps.exif_transpose(image, in_place=True)
            return _to_srgb(image)
    except UnidentifiedImageError as error:
        cause = "HEIC is not supported; export it as JPEG" if path.suffix.lower() in _APPLE_SUFFIXES else None
        raise InputError(f"cannot read {path}: {cause or 'it is not an image'}") from error
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from error


def try_photo(path: Path) -> NDArray[np.uint8] | InputError:
    """For a run over many, where one bad file must not cost the others."""
    try:
        return read_photo(path)
    except InputError as error:
        return error


def shrink(rgb: NDArray[np.uint8]) -> NDArray[np.uint8]:
    if max(rgb.shape[:2]) <= LONGEST_SIDE_PX:
        return rgb
    image = Image.fromarray(rgb)
    image.thumbnail((LONGEST_SIDE_PX, LONGEST_SIDE_PX))
    return np.asarray(image)


def find_photos(folder: Path) -> Iterator[tuple[str, Path]]:
    """Each photograph under `folder/<object>/`, with the object's name. Stray files are passed over."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder")
    for directory in sorted(filter(Path.is_dir, folder.iterdir())):
        for path in sorted(directory.rglob("*")):
            # macOS leaves ._photo.jpg beside a photograph, and Synology keeps thumbnails in @eaDir.
            hidden = any(part.startswith((".", "@eaDir")) for part in path.relative_to(folder).parts)
            if path.suffix.lower() in _SUFFIXES and not hidden and not path.is_dir():
                yield directory.name, path


def _to_srgb(image: Image.Image) -> NDArray[np.uint8]:
    profile = image.info.get("icc_profile") if image.mode in ("RGB", "RGBA") else None
    if image.mode.startswith("I"):  # 16-bit grey, which Pillow would clip
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if "A" in image.getbands() or "transparency" in image.info:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if image.mode != "RGB":
        image = image.convert("RGB")
    image.thumbnail((LONGEST_SIDE_PX, LONGEST_SIDE_PX))
    if profile:  # phones save Display P3, whose numbers look dull when taken for sRGB
        with suppress(ImageCms.PyCMSError):  # viewers also ignore a damaged profile
            ImageCms.profileToProfile(
                image, io.BytesIO(profile), ImageCms.createProfile("sRGB"), inPlace=True
            )
    return np.asarray(image)
