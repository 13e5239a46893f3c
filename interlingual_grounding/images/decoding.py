"""List image files, and decode them as an image viewer displays them. Training, search and labels all read this way."""

import io
import os
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from operator import attrgetter
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from .. import limits
from ..errors import InputError
from ..files import StrPath
from ..immutable import Array
from ..progress import logger

# Not EPS, for which Pillow would run Ghostscript. These raw formats are TIFF files that begin with a small preview.
_SUFFIXES_BY_FORMAT = {
    "JPEG": ".jpg .jpeg .jpe .jfif .mpo",
    "HEIF": ".heic .heif .hif",
    "TIFF": ".tif .tiff .dng .nef .nrw .arw .cr2 .pef",
    "JPEG2000": ".jp2 .j2k .jpf .jpx",
    "PPM": ".pbm .pgm .ppm .pnm",
    **{name: f".{name.lower()}" for name in ("PNG", "WEBP", "AVIF", "BMP", "GIF", "PSD", "PCX")},
}
_SUFFIXES = tuple(" ".join(_SUFFIXES_BY_FORMAT.values()).split())
_JPEG_START, _JPEG_END = b"\xff\xd8\xff", b"\xff\xd9"
_pixel_limit_lock = threading.Lock()


def has_image_suffix(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


def scan_images(directory: StrPath, other_suffixes: Counter[str] | None = None) -> Iterator[str]:
    """Yield the non-hidden image files under `directory` in order, and count the other files in `other_suffixes`.

    The paths are strings, which are far cheaper than `Path`s.
    """
    try:
        entries = sorted(os.scandir(directory), key=attrgetter("name"))
    except PermissionError as error:
        logger.warning(f"Skipping {error.filename}: {error.strerror}.")
        return
    for entry in (entry for entry in entries if not entry.name.startswith(".")):
        if entry.is_dir(follow_symlinks=False):
            yield from scan_images(entry.path, other_suffixes)
        elif has_image_suffix(entry.name) and entry.is_file():
            yield entry.path
        elif other_suffixes is not None and entry.is_file():
            other_suffixes[os.path.splitext(entry.name)[1].lower() or "without a suffix"] += 1


def list_images(directory: Path) -> list[Path]:
    return list(map(Path, scan_images(directory)))


def _scale_to_bytes(image: Image.Image) -> Image.Image:
    """Scale a grayscale image of 16 or 32 bits to 8. Pillow would clip it."""
    values = np.nan_to_num(np.asarray(image), posinf=0, neginf=0)
    if values.itemsize == 2:
        return Image.fromarray((values >> (8 if values.max() >> 12 else 4)).astype(np.uint8))  # a scanner may use 12
    # These formats state no range. Floats are usually from 0 to 1.
    low, high = min(float(values.min()), 0), max(float(values.max()), 1)
    return Image.fromarray(((values.astype(np.float32) - low) * (255 / (high - low))).round().astype(np.uint8))


def _convert_to_rgb(image: Image.Image) -> Image.Image:
    """Return an RGB copy, with the EXIF orientation applied and transparent areas composited on white."""
    original, image = image, image.copy()
    with suppress(Exception):  # Pillow rotates first, and then raises various errors for metadata that it cannot write
        image.getexif().update(original.getexif())
        ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith(("I", "F")):
        image = _scale_to_bytes(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def resize_image(image: Image.Image, size: int, resample: Image.Resampling) -> Image.Image:
    return _convert_to_rgb(image).resize((size, size), resample)


@cache
def _register_heif() -> None:
    import pi_heif

    pi_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)


def _open_image(data: bytes) -> Image.Image:
    """Read a file's header. Pillow's limit is lifted meanwhile, since it would refuse a phone's 200 megapixels."""
    _register_heif()
    with _pixel_limit_lock:
        pixel_limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, 1 << 30
        try:
            return Image.open(io.BytesIO(data), formats=tuple(_SUFFIXES_BY_FORMAT))
        finally:
            Image.MAX_IMAGE_PIXELS = pixel_limit


def _load_image(data: bytes, size: int) -> Image.Image:
    """Decode a file. A large JPEG decodes many times faster at a fraction of its size, down to `size`."""
    image = _open_image(data)
    if image.width * image.height > limits.IMAGE_PIXELS:
        raise ValueError(f"it has more than the limit of {limits.IMAGE_PIXELS:,} pixels")
    image.draft(None, (size, size))
    image.load()
    return image


def _load_repaired_image(data: bytes, size: int) -> Image.Image:
    """Also accept a JPEG that lacks only its end marker. Its pixels then do not depend on the bytes that follow."""
    try:
        return _load_image(data, size)
    except OSError:
        if not data.startswith(_JPEG_START):
            raise
        image, padded_image = (_load_image(data + padding + _JPEG_END, size) for padding in (b"", b"\x55" * 1024))
        if image.tobytes() != padded_image.tobytes():
            raise
        return image


def _read_rgb_image(data: bytes, size: int) -> Image.Image:
    try:
        return _convert_to_rgb(_load_repaired_image(data, size))
    except Image.UnidentifiedImageError:
        raise InputError("it is not an image in a supported format") from None
    except Exception as error:  # each of Pillow's decoders has its own types of error
        raise InputError(str(error).strip().rstrip(".") or "the file is damaged") from None


def decode_image(data: bytes, size: int, resample: Image.Resampling) -> Array:
    """Decode and resize an image file to uint8 pixels of shape `(size, size, 3)`."""
    return np.asarray(_read_rgb_image(data, 2 * size).resize((size, size), resample))


def encode_thumbnail(data: bytes, size: int) -> bytes:
    """Convert an image file to a JPEG file without metadata, whose longer side has at most `size` pixels."""
    image, file = _read_rgb_image(data, size), io.BytesIO()
    image.thumbnail((size, size))
    image.info.clear()
    image.save(file, "JPEG", quality=85)
    return file.getvalue()
