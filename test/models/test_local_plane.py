"""The local projection, compared with WGS 84 geodesics."""

import math

import pyproj
import pytest

from pf_localization.models.position.gnss import LocalPlane


@pytest.mark.parametrize(
    "datum", [(48, 11.99), (-33.9, 151.2), (0, 179.99), (89, 0), (37.7, 237.5)]
)
@pytest.mark.parametrize("azimuth", [0, 70, 200])
def test_projection_error_is_below_1_cm_at_5_km(datum, azimuth):
    longitude, latitude, _ = pyproj.Geod(ellps="WGS84").fwd(datum[1], datum[0], azimuth, 5000)
    plane = LocalPlane(datum)
    position = plane.to_local(latitude, longitude)
    angle = math.radians(azimuth)
    assert position == pytest.approx((5000 * math.sin(angle), 5000 * math.cos(angle)), abs=0.01)
    assert plane.to_geodetic(*position) == pytest.approx((latitude, longitude), abs=1e-8)


def test_scale_accounts_for_datum_altitude():
    low, high = (LocalPlane((46, 8, altitude)).to_local(46.01, 8)[1] for altitude in (0, 3000))
    assert high / low == pytest.approx(1 + 3000 / 6.37e6, abs=1e-6)
