"""Convert a map image to occupancy cells, in strips to avoid a second full-size copy."""

import re
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError

from pf_localization.errors import InputError
from pf_localization.models.records import MAX_CELLS, UNKNOWN

_FORMATS = ("PPM", "PNG", "BMP", "JPEG", "TIFF", "GIF")
_STRIP_PIXELS = 1 << 18
_HEADER_BYTES = 4096
_COMMENT_PATTERN = re.compile(rb"#[^\r\n]*")
# The RGB weights of GraphicsMagick, map_server's image library, and an offset. GraphicsMagick
# rounds to 16 bits and truncates to 8, whereas Pillow rounds to 8; the offset makes them equal.
_LUMA_COEFFICIENTS = (0.299, 0.587, 0.114, 0.0015 - 0.5)


def read_cells(
    path: Path, lookup_table: NDArray[np.int8], *, transparent_is_unknown: bool
) -> tuple[NDArray[np.int8], NDArray[np.int64]]:
    """Return the cells (rows, columns), bottom row first, and the grey level histogram (256,).

    `lookup_table` (256,) maps each grey level to a cell value.
    """
    # MAX_CELLS replaces Pillow's pixel limit, which real maps exceed.
    pillow_limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
    try:
        with _open_image(path) as image:
            _check_size(path, *image.size)
            return _convert_image(image, lookup_table, transparent_is_unknown)
    except InputError:
        raise
    except UnidentifiedImageError:
        raise InputError(
            f"map image {path} has an unsupported format; save it as PGM or PNG"
        ) from None
    except MemoryError:
        raise InputError(
            f"map image {path} does not fit in memory; crop it or use a coarser resolution"
        ) from None
    except Exception as error:  # Pillow's decoders raise many exception types
        cause = getattr(error, "strerror", None) or f"the file is corrupt ({error}); save it again"
        raise InputError(f"cannot read map image {path}: {cause}") from None
    finally:
        Image.MAX_IMAGE_PIXELS = pillow_limit


def _check_size(path: Path, width: int, height: int) -> None:
    if width * height > MAX_CELLS:
        raise InputError(
            f"map image {path} has {width} x {height} cells, over the limit of {MAX_CELLS:,}; "
            "crop it or use a coarser resolution"
        )


def _open_image(path: Path) -> Image.Image:
    with path.open("rb") as file:
        if file.read(2) != b"P2":
            Image.preinit()  # Load the common plugins; otherwise `open` imports all of them.
            return Image.open(path, formats=_FORMATS)
        # ASCII PGM, which Ubuntu 22.04's Pillow cannot read.
        header = file.read(_HEADER_BYTES)
        if size := re.match(rb"\s+(\d+)\s+(\d+)\s", _COMMENT_PATTERN.sub(b"", header)):
            _check_size(path, *map(int, size.groups()))
        numbers = np.fromstring(_COMMENT_PATTERN.sub(b"", header + file.read()), np.int32, sep=" ")
    width, height, max_level = numbers[:3].tolist()
    if min(width, height, max_level) <= 0 or len(numbers) - 3 < width * height:
        raise ValueError("the PGM header does not match the pixel data")
    levels = numbers[3 : 3 + width * height].clip(0, max_level) * 255 // max_level
    return Image.fromarray(levels.astype(np.uint8).reshape(height, width))


def _convert_image(
    image: Image.Image, lookup_table: NDArray[np.int8], transparent_is_unknown: bool
) -> tuple[NDArray[np.int8], NDArray[np.int64]]:
    width, height = image.size
    cells, histogram = np.empty((height, width), np.int8), np.zeros(256, np.int64)
    byte_table = lookup_table.view(np.uint8).tolist()
    has_alpha = image.mode in ("P", "PA", "LA", "RGBA") or "transparency" in image.info
    strip_height = max(1, _STRIP_PIXELS // width)
    for top in range(0, height, strip_height):
        strip = image.crop((0, top, width, min(top + strip_height, height)))
        greyscale = _convert_to_greyscale(strip)
        histogram += greyscale.histogram()
        target = cells[::-1][top : top + strip_height]
        target[:] = np.asarray(greyscale.point(byte_table)).view(np.int8)
        if has_alpha and transparent_is_unknown:
            target[np.asarray(strip.convert("RGBA").getchannel("A")) < 255] = UNKNOWN
    return cells, histogram


def _convert_to_greyscale(strip: Image.Image) -> Image.Image:
    if strip.mode == "L":
        return strip
    if strip.mode.startswith("I"):  # 16-bit, which Pillow would clip instead of scaling
        return Image.fromarray((np.asarray(strip) // 257).astype(np.uint8))
    rgb_strip = strip if strip.mode == "RGB" else strip.convert("RGBA").convert("RGB")
    return rgb_strip.convert("L", _LUMA_COEFFICIENTS)
