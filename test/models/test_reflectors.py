import math
from dataclasses import replace

import numpy as np
import pytest
from support import localize

from pf_localization.errors import UnusableError
from pf_localization.models.landmarks.reflectors import ReflectorSettings, extract_reflectors
from pf_localization.models.records import SECOND, Scan
from pf_localization.simulation.drive import Drive
from pf_localization.simulation.landmark_scenarios import HALL_REFLECTORS
from pf_localization.simulation.laser import Laser
from pf_localization.simulation.routes import Route
from pf_localization.simulation.sensors import Wheels
from pf_localization.simulation.worlds import floor

FLAT = ReflectorSettings(reflector_min_intensity=400)
STEP = math.tau / 720


def create_scan(bright_ranges, beam_count=720, step=STEP):
    """Return a scan from the bearing 0, whose bright beams are `bright_ranges` by index."""
    ranges, intensities = np.full(beam_count, 5, np.float32), np.zeros(beam_count, np.float32)
    ranges[list(bright_ranges)] = list(bright_ranges.values())
    intensities[list(bright_ranges)] = 400
    return Scan(SECOND, "scan", "laser", ranges, 0.0, step, 0.1, 20.0, 1e-4, intensities)


def extract_polar(scan):
    """Return each reflector's range and its bearing in beams."""
    x, y, _ = extract_reflectors(scan, FLAT).positions.T
    return np.column_stack([np.hypot(x, y), np.arctan2(y, x) / STEP]).round(4).tolist()


def test_runs_are_split_at_gaps_and_range_steps():
    scan = create_scan({10: 2.0, 11: 2.1, 12: 4.0, 14: 4.0, 20: math.inf, 30: math.nan, 40: 0})
    assert extract_polar(scan) == [[2.05, 10.5], [4, 12], [4, 14]]
    record = extract_reflectors(scan, FLAT)
    assert (record.ids, record.sensor_frame) == (("", "", ""), "laser")
    assert record.stamp == pytest.approx(SECOND + 1e5 * (10.5 + 12 + 14) / 3, abs=1)
    assert np.diff(record.time_offsets) == pytest.approx([1.5e-4, 2e-4])


@pytest.mark.parametrize("sign", [1, -1])
def test_reflector_across_the_seam_of_a_full_circle_is_one_detection(sign):
    scan = create_scan({0: 3.0, 718: 3.0, 719: 3.0, 90: 2.0}, step=sign * STEP)
    assert extract_polar(scan) == [[3, -sign], [2, 90 * sign]]


def test_wide_and_truncated_objects_are_ignored():
    scan = create_scan({0: 3.0, 539: 3.0} | dict.fromkeys(range(100, 130), 3.0), beam_count=540)
    assert extract_polar(scan) == []
    assert extract_reflectors(create_scan({}), FLAT).positions.shape == (0, 3)


def test_unusable_scans_name_the_remedy():
    scan = create_scan({})
    scan.intensities = np.empty(0, np.float32)
    with pytest.raises(UnusableError, match="720 ranges and 0 intensities"):
        extract_reflectors(scan, FLAT)
    scan = create_scan(dict.fromkeys(range(1, 3000, 2), 3.0), beam_count=3000, step=0.002)
    with pytest.raises(UnusableError, match="raise reflector_min_intensity"):
        extract_reflectors(scan, FLAT)


def test_simulated_cylinders_are_found_at_their_axes():
    laser = Laser(floor(20, 12), beams=2000, span=math.tau, reflectors=HALL_REFLECTORS, reach=25)
    scans = (r for r in Drive(Route.starting(5, 4).stand(2), Wheels(), laser) if type(r) is Scan)
    settings = ReflectorSettings(400, laser.reflector_diameter)
    detected = np.vstack([extract_reflectors(scan, settings).positions for scan in scans]) @ [
        1,
        1j,
        0,
    ]
    expected = np.array(
        [complex(*item.position[:2]) - (5 + 4j) for item in HALL_REFLECTORS.values()]
    )
    nearest = expected[np.abs(detected[:, None] - expected).argmin(axis=1)]
    assert len(detected) == 11 * len(expected)
    assert np.abs(detected - nearest).max() < 0.05
    assert abs(np.mean(np.abs(detected) - np.abs(nearest))) < 0.004


def test_sweep_is_deskewed():
    """On this arc, the first and last beams of a scan are 0.4 m and 0.2 rad apart."""
    route = Route.starting(10, 4).move(8, turn=4, seconds=4)
    laser = Laser(floor(20, 12), beams=1080, sweep=0.19, reflectors=HALL_REFLECTORS)
    drive = Drive(route, Wheels(), laser, seed=1)
    settings = ReflectorSettings(400, laser.reflector_diameter)
    records = [extract_reflectors(r, settings) if type(r) is Scan else r for r in drive]
    run = localize(drive, records=records).slice_time(1, 3.5)
    assert run.get_state_fraction("tracking") == 1
    skewed = [replace(r, time_offsets=None) if r.topic == "scan" else r for r in records]
    assert run.rmse < 0.5 * localize(drive, records=skewed).slice_time(1, 3.5).rmse
