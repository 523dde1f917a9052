"""Fusion of several sensor types in one filter."""

import numpy as np
import pytest
from support import localize

from pf_localization.simulation.detector import Detector
from pf_localization.simulation.drive import Drive
from pf_localization.simulation.laser import Laser
from pf_localization.simulation.routes import Route
from pf_localization.simulation.sensors import Gnss, Radio, Wheels
from pf_localization.simulation.worlds import CORRIDOR_LAP, YARD_LAP, corridor, floor, yard

pytestmark = pytest.mark.usefixtures("without_scale_search")


def test_fusing_scans_and_two_beacons_halves_corridor_rmse():
    route, wheels = Route.around(CORRIDOR_LAP, 70), Wheels(rate=10, scale=1.03, drift=0.01)
    laser = Laser(corridor(), rate=5)
    radio = Radio({"west": (20, 1, 2), "east": (80, 1, 2)}, rate=4)
    scans, ranges, fused = (
        localize(Drive(route, wheels, *sensors, seed=1))
        for sensors in ([laser], [radio], [laser, radio])
    )
    assert fused.rmse < 0.5 * min(scans.rmse, ranges.rmse)
    assert fused.get_state_fraction("tracking") == 1
    # Across the corridor, the lidar's covariance floor (σ = 5 cm) far exceeds the 1 mm error on a
    # perfect simulated map.
    fused.assert_covariance_consistent(0.85, max_sigma_inflation=3.5)


def test_estimate_is_continuous_across_gnss_and_lidar_handover():
    route = Route.starting(*YARD_LAP[0], speed=1).through(*YARD_LAP[1:], YARD_LAP[0])
    gnss = Gnss(heading=0.7, sigma=0.3, bias=0.5, active=lambda _, pose: pose.x < 39)
    drive = Drive(route, Wheels(rate=10, scale=1.02), Laser(yard(), rate=5), gnss, seed=1)
    run = localize(drive, {"datum": list(gnss.datum), "datum_heading": 0.7})
    assert run.get_state_fraction("tracking") == 1
    assert run.errors[run.truth[:, 0] > 42].max() < 0.3
    run.assert_covariance_consistent(0.85)
    jumps = np.diff(run.offsets, axis=0)
    jump_covariances = run.covariances[:-1, :2, :2] + run.covariances[1:, :2, :2]
    assert np.einsum("ni,nij,nj->n", jumps, np.linalg.inv(jump_covariances), jumps).max() < 4**2


@pytest.mark.parametrize(
    "sensor",
    [
        Gnss(sigma=0.5, rate=1),
        Radio({"a": (-2, -2, 2), "b": (32, -2, 2), "c": (15, 22, 2)}, rate=1),
    ],
    ids=["gnss", "ranges"],
)
def test_out_of_range_detector_does_not_suspend_odometry_calibration(sensor):
    route = Route.around([(0, 0), (30, 0), (30, 20), (0, 20)], 90, speed=1)
    wheels = Wheels(rate=10, scale=1.04, drift=0.02)
    drive = Drive(route, wheels, sensor, Detector(floor(2, 2), (500, 500)), seed=1)
    settings = {"datum": [48.0, 11.0, 500.0]}
    records = (record for record in drive if record.topic != "detection")
    baseline, run = localize(drive, settings, records=records), localize(drive, settings)
    diagnostics = run.localizer.get_diagnostics()
    assert diagnostics.topics["detection"].used > 400
    assert diagnostics.learned["odometry_heading_drift"] == pytest.approx(-0.02, abs=0.007)
    assert run.rmse < 1.2 * baseline.rmse
