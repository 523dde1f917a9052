import numpy as np
import pytest

from pf_localization.errors import InputError
from pf_localization.formats.tum import format_stamp, format_tum_line, read_reference, read_tum
from pf_localization.models.geometry import Pose

FIRST_LINE, SECOND_LINE = "1.5 1 2 0 0 0 0 1\n", "2.5 3 4 0 0 0 1 1\n"


def read_from_string(tmp_path, text):
    (path := tmp_path / "reference.tum").write_bytes(text.encode())
    return read_tum(path)


@pytest.mark.parametrize(
    "text",
    [
        FIRST_LINE + SECOND_LINE,
        SECOND_LINE + FIRST_LINE,
        "\ufeff" + (FIRST_LINE + SECOND_LINE).replace("\n", "\r\n"),
        f"# truth\n\n{FIRST_LINE}  \n{SECOND_LINE.strip()}  # end",
        ("t x y z qx qy qz qw\n" + FIRST_LINE + SECOND_LINE).replace(" ", ","),
        (FIRST_LINE + SECOND_LINE).replace(" ", "\t"),
        FIRST_LINE + "2 nan nan nan 0 0 0 1\n" + SECOND_LINE.replace("2.5", "25e-1"),
        "# Format: time[s] tx ty tz (m), and qw qx qy qz\n1.5 1 2 0 1 0 0 0\n2.5 3 4 0 1 0 0 1\n",
        "time,px,py,pz,qw,qx,qy,qz\n1.5,1,2,0,1,0,0,0\n2.5,3,4,0,1,0,0,1\n",
        "#index,p_x [m],p_y [m],p_z [m],w,x,y,z\n1.5,1,2,0,1,0,0,0\n2.5,3,4,0,1,0,0,1\n",
        "sec pos.x pos.y pos.z rot.x rot.y rot.z rot.w\n" + FIRST_LINE + SECOND_LINE,
        "X,Y,Z,stamp,qx,qy,qz,qw,note\n1,2,0,1.5,0,0,0,1,a\n3,4,0,2.5,0,0,1,1,b\n",
    ],
)
def test_delimiter_header_and_encoding_variants_parse_identically(tmp_path, text):
    stamps, poses = read_from_string(tmp_path, text)
    assert stamps.tolist() == [1.5, 2.5]
    np.testing.assert_allclose(poses, [[1, 2, 0], [3, 4, np.pi / 2]])


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        ("", "contains no poses"),
        (FIRST_LINE + "2.5 3 4\n", "line 2"),
        (FIRST_LINE.replace(".", ","), "line 1"),
        ("id t x y z qx qy qz qw\n7 " + FIRST_LINE + "8 2.5 3\n", "line 3"),
        (FIRST_LINE + "invalid\n", "line 2"),
    ],
)
def test_parse_error_reports_line_number(tmp_path, text, expected_error):
    with pytest.raises(InputError, match=expected_error):
        read_from_string(tmp_path, text)


def test_formatted_line_round_trips(tmp_path):
    stamps, poses = read_from_string(
        tmp_path, format_tum_line(1_700_000_000_250_000_000, Pose(5e5, -4e6, -3.0))
    )
    assert stamps.tolist() == [1_700_000_000.25]
    np.testing.assert_allclose(poses, [[5e5, -4e6, -3.0]], rtol=0, atol=1e-6)


def test_format_stamp_preserves_nanoseconds():
    assert format_stamp(1_700_000_000_000_000_001) == "1700000000.000000001"
    assert format_stamp(-250_000_000) == "-0.250000000"


@pytest.mark.parametrize(("decimals", "expects_warning"), [(1, False), (0, True)])
def test_rounded_stamps_log_warning(tmp_path, caplog, decimals, expects_warning):
    rows = "".join(f"{1.7e9 + k / 10:.{decimals}f},{k},0,0,0,0,0,1\n" for k in range(50))
    (path := tmp_path / "reference.csv").write_text(
        rows * 2
    )  # Identical rows expected_error no warning.
    read_reference(path)
    assert ("duplicate stamp" in caplog.text) == expects_warning
