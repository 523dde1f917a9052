import math
import zlib

import numpy as np
import pytest
from PIL import Image

from pf_localization.errors import InputError
from pf_localization.formats.map_file import read_map

DEFAULT_FIELDS = {
    "image": "map.png",
    "resolution": 0.05,
    "origin": [2, 3, 1.0],
    "negate": 0,
    "occupied_thresh": 0.65,
    "free_thresh": 0.196,
}


def load_map(directory, pixels=((0, 255),), **overrides):
    if isinstance(pixels, bytes):
        (directory / "map.png").write_bytes(pixels)
    else:
        image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(np.uint8(pixels))
        image.save(directory / "map.png")
    fields = {
        key: value for key, value in (DEFAULT_FIELDS | overrides).items() if value is not None
    }
    (directory / "map.yaml").write_text(
        "".join(f"{key}: {value}\n" for key, value in fields.items())
    )
    return read_map(directory / "map.yaml")


def test_bottom_image_row_is_row_zero_and_origin_yaw_is_preserved(tmp_path):
    occupancy_map = load_map(tmp_path, [[0, 205, 254], [254, 254, 0]])
    assert occupancy_map.cells.tolist() == [[0, 0, 100], [100, -1, 0]]
    assert (occupancy_map.resolution, occupancy_map.origin) == (0.05, (2, 3, 1.0))


def test_multi_strip_image_preserves_row_order(tmp_path):
    pixels = np.random.default_rng(0).choice([0, 254], (700, 1000))
    assert np.array_equal(load_map(tmp_path, pixels).cells, np.where(pixels, 0, 100)[::-1])


@pytest.mark.parametrize(
    ("overrides", "cells"),
    [
        ({}, [100, 100, -1, -1, 0]),
        ({"negate": 1}, [0, -1, -1, 100, 100]),
        ({"negate": "true"}, [0, -1, -1, 100, 100]),
        ({"mode": "Scale"}, [100, 100, 67, 0, 0]),
        ({"mode": "raw", "negate": 1}, [0, 89, -1, -1, -1]),
        ({"free_thresh": 0, "occupied_thresh": 1}, [100, -1, -1, -1, 0]),  # inclusive
    ],
)
def test_mode_negate_and_thresholds_determine_cell_values(tmp_path, overrides, cells):
    assert load_map(tmp_path, [[0, 89, 128, 205, 255]], **overrides).cells.tolist() == [cells]


def test_threshold_in_percent_logs_warning(tmp_path, caplog):
    load_map(tmp_path)
    assert not caplog.messages
    load_map(tmp_path, occupied_thresh=65)
    assert "no occupied cell" in caplog.text


def test_greyscale_conversion_matches_graphicsmagick(tmp_path):
    pixels = [[(255, 0, 0), (0, 100, 0), (0, 0, 255), (77, 77, 77)]]
    assert load_map(tmp_path, pixels, mode="raw").cells.tolist() == [[76, 58, 29, 77]]


def test_16_bit_image_is_scaled_to_8_bits(tmp_path):
    image = Image.fromarray(np.uint16([[0, 300, 205 * 257, 65535]]))
    assert load_map(tmp_path, image).cells.tolist() == [[100, 100, -1, 0]]


@pytest.mark.parametrize("image_mode", ["RGBA", "LA", "P"])
def test_transparent_pixels_are_unknown_except_in_raw_mode(tmp_path, image_mode):
    image = Image.fromarray(np.uint8([[(0, 0, 0, 255), (0, 0, 0, 100)]]))
    image = image.quantize() if image_mode == "P" else image.convert(image_mode)
    assert load_map(tmp_path, image).cells.tolist() == [[100, -1]]
    assert load_map(tmp_path, image, mode="raw").cells.tolist() == [[0, 0]]


def test_ascii_pgm_with_comments_loads(tmp_path):
    pixels = b"P2\r\n# comment\r\n3 2\r\n255\r\n  0 205 254\r\n254 254   0\r\n"
    assert load_map(tmp_path, pixels).cells.tolist() == [[0, 0, 100], [100, -1, 0]]


def test_grey_level_205_classified_as_free_logs_warning(tmp_path, caplog):
    assert load_map(tmp_path, [[0, 205]]).cells.tolist() == [[100, -1]]
    assert load_map(tmp_path, [[0, 254]], free_thresh=0.25).cells.tolist() == [[100, 0]]
    assert not caplog.records
    assert load_map(tmp_path, [[0, 205]], free_thresh=0.25).cells.tolist() == [[100, 0]]
    assert "set free_thresh to 0.196" in caplog.text


def test_absolute_image_path_and_scientific_notation_are_accepted(tmp_path):
    occupancy_map = load_map(
        tmp_path, image=tmp_path / "map.png", resolution="5e-2", origin="[-1e1, +3, .5]"
    )
    assert (occupancy_map.resolution, occupancy_map.origin) == (0.05, (-10, 3, 0.5))


def test_nan_origin_yaw_from_map_saver_is_rejected(tmp_path):
    with pytest.raises(InputError, match="`origin` must be"):
        load_map(tmp_path, origin=[0, 0, math.nan])


@pytest.mark.parametrize(
    ("overrides", "expected_error"),
    [
        *(({key: None}, f"lacks `{key}`") for key in DEFAULT_FIELDS),
        ({"resolution": 0}, "`resolution` must be .*, got 0"),
        ({"resolution": 500}, "bad map resolution"),
        ({"resolution": "0,05"}, "`resolution` must be"),
        ({"origin": [1, 2]}, "`origin` must be"),
        ({"mode": "invalid"}, "trinary, scale or raw"),
        ({"image": "missing.pgm"}, "missing.pgm: No such file"),
        ({"pixels": b"hello"}, "unsupported format"),
        ({"pixels": b"P5 100 100 255\n" + bytes(50)}, "corrupt"),
        ({"pixels": b"P2 2 2 255\n0 0 0"}, "corrupt"),
        ({"pixels": b"P5 30000 30000 255\n"}, "30000 x 30000 cells, over the limit of 400,000,000"),
        ({"pixels": b"P2\n# GIMP\n30000 30000\n255\n"}, "30000 x 30000 cells, over the limit"),
    ],
)
def test_invalid_map_raises_input_error(tmp_path, overrides, expected_error):
    with pytest.raises(InputError, match=expected_error):
        load_map(tmp_path, **overrides)


# CRC-32 of the cells that Jazzy's map_io.cpp produces, built with GraphicsMagick 1.4.
MAP_SERVER_CHECKSUMS = {
    "bmp_yaw": 3750896806,
    "p2_ascii": 2885866149,
    "p5_comment": 88143225,
    "p5_free_thresh_025": 1471206475,
    "p5_negate": 2475445122,
    "p5_scale": 565406344,
    "p6_named_pgm": 2545752396,
    "png_1bit": 3695963856,
    "png_grey_alpha_yaw": 614067685,
    "png_grey_crlf": 2010842239,
    "png_large": 824272123,
    "png_palette": 2176831357,
    "png_rgb_yaw_pi": 1682032849,
    "png_rgba": 2687969672,
    "png_rgba_raw": 4158253677,
    "png_scale_negate": 1122409124,
}


@pytest.mark.parametrize("name", MAP_SERVER_CHECKSUMS)
def test_real_map_cells_match_map_server(data, name):
    (path,) = (data / "maps" / name).rglob("*.yaml")
    assert zlib.crc32(read_map(path).cells.data) == MAP_SERVER_CHECKSUMS[name]


def test_raw_map_with_no_cell_at_100_loads_without_a_warning(tmp_path, caplog):
    assert load_map(tmp_path, [[12, 50, 97]], mode="raw").cells.tolist() == [[12, 50, 97]]
    assert not caplog.records


def test_scale_mode_warns_if_grey_level_128_is_occupied(tmp_path, caplog):
    load_map(tmp_path, [[0, 128, 255]])
    load_map(tmp_path, [[0, 128, 255]], mode="scale", free_thresh=0.25)
    assert not caplog.records
    load_map(tmp_path, [[0, 128, 255]], mode="scale", free_thresh=0.196)
    assert "set mode to trinary" in caplog.text
