"""Photographs as phones and cameras save them."""

import functools
import io
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError

from epivot.errors import InputError, one_line

LONGEST_SIDE_PX = 448  # twice what the backbone looks at
_SUFFIXES = {
    ".avif",
    ".bmp",
    ".heic",
    ".heif",
    ".hif",
    ".jfif",
    ".jpeg",
    ".jpg",
    ".png",
    ".ppm",
    ".tif",
    ".tiff",
    ".webp",
}
_FORMATS = ("AVIF", "BMP", "HEIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")


class Photo(NamedTuple):
    rgb: NDArray[np.uint8]
    size_px: tuple[int, int]  # its width and height in the file, once upright

    @property
    def scales(self) -> tuple[float, float]:
        """From the file's pixels to those of `rgb`, along x and y."""
        return self.rgb.shape[1] / self.size_px[0], self.rgb.shape[0] / self.size_px[1]


def read_photo(path: Path) -> NDArray[np.uint8]:
    """Upright sRGB, shrunk to `LONGEST_SIDE_PX`; what is transparent becomes white."""
    return open_photo(path, LONGEST_SIDE_PX).rgb


def open_photo(path: Path, longest_side_px: int) -> Photo:
    formats = _readable_formats()
    try:
        with (
            warnings.catch_warnings(),  # about many pixels, or odd EXIF
            path.open("rb") as file,
        ):
            warnings.simplefilter("ignore")
            image: Image.Image = Image.open(file, formats=formats)
            width, height = image.size
            if (
                image.format in ("PNG", "TIFF")
                and image.mode == "RGB"
                and ";16" in str(getattr(image, "tile", ""))
            ):
                return _of_wide_colour(path, longest_side_px)
            # A JPEG decodes at down to 1/8 size.
            image.draft(None, (2 * longest_side_px, 2 * longest_side_px))
            image.load()  # NumPy would swallow a decoding error
            ImageOps.exif_transpose(image, in_place=True)
            size_px = (width, height) if (width > height) == (image.width > image.height) else (height, width)
            return Photo(_to_srgb(image, longest_side_px), size_px)
    except UnidentifiedImageError as error:
        raise InputError(f"cannot read {path}: it is not an image") from error
    except (EOFError, OSError, RuntimeError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(
            f"cannot read {path}: {getattr(error, 'strerror', None) or one_line(error)}"
        ) from error


def try_photo(path: Path, longest_side_px: int = LONGEST_SIDE_PX) -> Photo | InputError:
    """For a run over many, where one bad file must not cost the others."""
    try:
        return open_photo(path, longest_side_px)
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
        yield from (
            (directory.name, path) for path in sorted(directory.rglob("*")) if _is_photo(path, folder)
        )


def nameless_photos(folder: Path) -> list[Path]:
    """Those directly in `folder`, where nothing says which object they show."""
    return [path for path in sorted(folder.iterdir()) if _is_photo(path, folder)]


def _is_photo(path: Path, folder: Path) -> bool:
    # macOS leaves ._photo.jpg beside a photograph, and Synology keeps thumbnails in @eaDir.
    hidden = any(part.startswith((".", "@eaDir")) for part in path.relative_to(folder).parts)
    return path.suffix.lower() in _SUFFIXES and not hidden and not path.is_dir()


@functools.cache
def _readable_formats() -> list[str]:
    import pi_heif

    pi_heif.register_heif_opener()
    Image.init()
    return [name for name in _FORMATS if name in Image.OPEN]


def _of_wide_colour(path: Path, longest_side_px: int) -> Photo:
    """Of 16-bit colour, Pillow would keep only the upper byte."""
    if (bgr := cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR)) is None:
        raise ValueError("it is cut off or damaged")
    image = Image.fromarray(_to_bytes(bgr[..., ::-1]))
    size_px = image.size
    return Photo(_to_srgb(image, longest_side_px), size_px)


def _to_bytes(pixels: NDArray) -> NDArray[np.uint8]:
    """A sensor of 10 or 12 bits is saved in 16, so white is the top of the fewest bits that suffice."""
    pixels = np.clip(np.nan_to_num(pixels), 0, None)
    most = float(pixels.max())
    white = 1.0 if pixels.dtype.kind == "f" and most <= 1 else max(2 ** int(most).bit_length() - 1, 255)
    return np.rint(pixels * np.float32(255 / white)).astype(np.uint8)


def _to_srgb(image: Image.Image, longest_side_px: int) -> NDArray[np.uint8]:
    profile = image.info.get("icc_profile") if image.mode in ("RGB", "RGBA") else None
    if image.mode.startswith(("I", "F")):  # wide grey, which Pillow would clip
        image = Image.fromarray(_to_bytes(np.asarray(image)))
    if "A" in image.getbands() or "transparency" in image.info:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if image.mode != "RGB":
        image = image.convert("RGB")
    image.thumbnail((longest_side_px, longest_side_px))
    if profile:  # phones save Display P3, whose numbers look dull when taken for sRGB
        with suppress(ImageCms.PyCMSError):  # viewers also ignore a damaged profile
            ImageCms.profileToProfile(
                image, io.BytesIO(profile), ImageCms.createProfile("sRGB"), inPlace=True
            )
    return np.asarray(image)
