"""Setting changes at run time take effect when docs/robot.md says that they do."""

from dataclasses import replace
from functools import cache

import pytest

from pf_localization.localizer import Localizer
from pf_localization.models.geometry import Covariance
from pf_localization.models.records import GnssFix, InitialPose, Measurement, PositionFix
from pf_localization.simulation import worlds
from pf_localization.simulation.detector import Detector
from pf_localization.simulation.drive import Drive
from pf_localization.simulation.laser import Laser
from pf_localization.simulation.routes import Route
from pf_localization.simulation.sensors import Fixes, Gnss, Radio, Wheels, stamp_to_time

OFFICE = worlds.office()
ROUTE = Route.around(worlds.OFFICE_LAP, 8, speed=0.4)
CHANGE_TIME_S = 3
SENSORS = {
    "lidar": Laser(OFFICE),
    "range": Radio({"a": (0, 0, 2), "b": (16, 0, 2), "c": (16, 10, 2), "d": (0, 10, 1)}),
    "position": Fixes(),
    "gnss": Gnss(sigma=0.3),
    "detector": Detector(OFFICE, (ROUTE.start.x + 1, ROUTE.start.y)),
}
# Each case is a sensor, the settings at startup, and the setting that changes with its new value.
CASES = [
    ("lidar", {}, "laser_model_type", "beam"),
    ("lidar", {}, "laser_min_range", 2),
    ("lidar", {}, "laser_max_range", 4),
    ("lidar", {}, "max_beams", 20),
    ("lidar", {}, "laser_noise", 0.3),
    ("lidar", {}, "update_min_d", 1),
    ("lidar", {}, "update_min_a", 0),
    ("lidar", {}, "robot_model_type", "omnidirectional"),
    ("lidar", {}, "translation_noise", 0.5),
    ("lidar", {}, "rotation_noise", 0.5),
    ("range", {}, "drift_noise", 0.5),
    ("range", {}, "range_noise", 2),
    ("range", {}, "max_particles", 3000),
    ("range", {}, "resample_threshold", 1),
    ("range", {}, "resample_interval", 1000),
    ("range", {}, "resampler", "multinomial"),
    ("range", {}, "proposal", "adapted"),
    ("range", {"proposal": "adapted"}, "predictive_likelihood", "unscented"),
    ("range", {}, "jitter", 0.5),
    ("range", {}, "weight_cap", 1),
    ("range", {}, "estimate", "heaviest"),
    ("position", {}, "position_noise", 0.2),
    ("position", {}, "position_model", "gaussian"),
    ("position", {"robot_model_type": "planar"}, "planar_noise", 0.1),
    ("position", {}, "coasting_timeout", 0.01),
    ("gnss", {}, "datum", [48.00001, 11]),
    ("gnss", {}, "datum_heading", 0.1),
    ("gnss", {}, "gnss_noise", 0.2),
    ("gnss", {"datum": (48.001, 11)}, "recovery", False),
    ("detector", {}, "detector_reach", 0.1),
    ("detector", {}, "detector_noise", 1),
    ("detector", {}, "detection_probability", 0.2),
    ("detector", {}, "min_particles", 1900),
    ("detector", {"min_particles": 1}, "pf_err", 0.001),
    ("detector", {"min_particles": 1}, "pf_z", 10),
]


@cache
def get_records(sensor_name):
    """Return the drive's records, with no covariance in its fixes."""
    return [
        replace(record, covariance=Covariance())
        if isinstance(record, PositionFix | GnssFix)
        else record
        for record in Drive(ROUTE, Wheels(rate=10), SENSORS[sensor_name], seed=1)
    ]


def create_localizer(settings):
    localizer = Localizer({"random_seed": 1, **settings}, beacons=SENSORS["range"].beacons)
    localizer.feed(OFFICE)
    localizer.feed(InitialPose(0, ROUTE.start))
    return localizer


def apply_changes(localizer, changes):
    localizer.reconfigure(localizer.settings.with_overrides(changes))


def run_drive(sensor_name, settings, changes=None):
    """Apply `changes` at CHANGE_TIME_S. Return the localizer and each record's estimate."""
    localizer, estimates = create_localizer(settings), []
    for record in get_records(sensor_name):
        if changes and stamp_to_time(record.stamp) >= CHANGE_TIME_S:
            estimate = localizer.estimate()
            apply_changes(localizer, changes)
            assert localizer.estimate().pose == estimate.pose
            changes = None
        localizer.feed(record)
        estimates.append(localizer.estimate())
    return localizer, estimates


@cache
def get_baseline_estimates(sensor_name, **settings):
    return run_drive(sensor_name, settings)[1]


@pytest.mark.parametrize(("sensor_name", "settings", "name", "value"), CASES, ids=str)
def test_change_keeps_the_pose_and_affects_later_estimates(sensor_name, settings, name, value):
    _, estimates = run_drive(sensor_name, settings, {name: value})
    assert estimates != get_baseline_estimates(sensor_name, **settings)


@pytest.mark.parametrize("sensor_name", SENSORS)
def test_unrelated_change_does_not_affect_estimates(sensor_name):
    _, estimates = run_drive(sensor_name, {}, {"first_map_only": True})
    assert estimates == get_baseline_estimates(sensor_name)


@pytest.mark.parametrize(
    "changes",
    [
        {"random_seed": 2},
        {"robot_model_type": "planar"},
        {"set_initial_pose": True, "initial_pose.x": 5, "initial_pose.y": 5, "initial_pose.yaw": 1},
    ],
    ids=str,
)
def test_settings_read_at_configure_do_not_affect_estimates(changes):
    assert run_drive("position", {}, changes)[1] == get_baseline_estimates("position")


@pytest.mark.parametrize(
    ("sensor_name", "name", "learned_name"),
    [
        ("range", "range_noise", "range_noise"),
        ("position", "position_noise", "fix_noise/position"),
        ("gnss", "gnss_noise", "fix_noise/fix"),
    ],
)
def test_noise_estimation_restarts_from_new_value(sensor_name, name, learned_name):
    *records, last_record = get_records(sensor_name)
    while not isinstance(last_record, Measurement):
        last_record = records.pop()
    restarted, new = create_localizer({name: 10}), create_localizer({name: 0.5})
    for record in records:
        restarted.feed(record)
    apply_changes(restarted, {name: 0.5})
    restarted.feed(last_record)
    for record in get_records(sensor_name):
        if new.feed(record):
            break
    expected_noise = new.get_diagnostics().learned[learned_name]
    assert restarted.get_diagnostics().learned[learned_name] == pytest.approx(
        expected_noise, rel=0.5
    )


def test_initial_spreads_apply_to_the_next_initial_pose():
    localizer, _ = run_drive("position", {}, {"initial_spread": 3, "initial_yaw_spread": 0.5})
    localizer.feed(InitialPose(0, ROUTE.start))
    assert localizer.estimate().covariance == pytest.approx((9, 0, 0, 9, 0, 0.25), abs=0.01)


def test_first_map_only_applies_to_the_next_map():
    localizer, _ = run_drive("position", {}, {"first_map_only": True})
    localizer.feed(replace(OFFICE, resolution=0.1))
    assert localizer.map.resolution == OFFICE.resolution


@pytest.mark.parametrize(("max_delay", "expected_count"), [(0.1, 0), (5, 1)])
def test_max_delay_applies_to_the_next_measurement(max_delay, expected_count):
    localizer = create_localizer({})
    apply_changes(localizer, {"max_delay": max_delay})
    records = get_records("position")
    for record in records:
        if not isinstance(record, PositionFix):
            localizer.feed(record)
    late_fix = [record for record in records if isinstance(record, PositionFix)][-15]  # by 3 s
    assert len(localizer.feed(late_fix)) == expected_count
