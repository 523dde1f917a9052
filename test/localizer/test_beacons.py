"""The beacon range model, on simulated drives through the localizer."""

import math
from dataclasses import replace

import numpy as np
import pytest
from support import localize

from pf_localization.models.geometry import Pose
from pf_localization.models.records import BeaconRange
from pf_localization.simulation.drive import Drive
from pf_localization.simulation.routes import Route
from pf_localization.simulation.sensors import Radio, Wheels, mount, stamp_to_time

LAP = (2, 2), (14, 2), (14, 8), (2, 8)
BEACONS = {"a": (0, 0, 2), "b": (16, 0, 2.5), "c": (16, 10, 2), "d": (0, 10, 1)}
WHEELS = Wheels(rate=10)
POOR_RADIO_OPTIONS = {"scale": 1.07, "sigma": 0.3, "rate": 4}


def create_lap_drive(duration_s, wheels=WHEELS, beacons=BEACONS, seed=1, **radio_options):
    return Drive(Route.around(LAP, duration_s), wheels, Radio(beacons, **radio_options), seed=seed)


def transform_ranges(drive, transform):
    """Replace each range with `transform(time, beacon, distance)`, or drop it if that is None."""
    for record in drive:
        if not isinstance(record, BeaconRange):
            yield record
        elif (
            distance := transform(stamp_to_time(record.stamp), record.beacon, record.distance)
        ) is not None:
            yield replace(record, distance=distance)


def get_beacon_warnings(run):
    """Return the warnings by beacon name."""
    return {warning.split("'")[1]: warning for warning in run.localizer.get_diagnostics().warnings}


def test_ideal_ranges_give_zero_calibration_and_no_warnings():
    run = localize(create_lap_drive(90))
    learned = run.localizer.get_diagnostics().learned
    assert run.rmse < 0.07  # a single four-range position fix has 0.1 m
    run.assert_covariance_consistent(0.9)
    assert run.get_state_fraction("tracking") == 1
    assert not get_beacon_warnings(run)
    assert learned["range_scale_error"] == pytest.approx(0, abs=0.01)
    assert learned["range_depth_share"] == 0


@pytest.mark.parametrize(("scale", "bias", "sigma"), [(1.08, 0.3, 0.05), (0.95, -0.2, 0.4)])
def test_scale_bias_and_noise_are_estimated(scale, bias, sigma):
    run = localize(create_lap_drive(150, scale=scale, bias=bias, sigma=sigma))
    learned = run.localizer.get_diagnostics().learned
    beacon_bias = np.mean([learned[f"range_bias/{name}"] for name in BEACONS])
    for distance in (5, 15):
        error = learned["range_scale_error"] * distance + learned["range_bias"] + beacon_bias
        assert error == pytest.approx((scale - 1) * distance + bias, abs=0.15)
    assert learned["range_noise"] == pytest.approx(sigma, rel=0.35)
    assert run.slice_time(60).rmse < 0.04 + sigma / 2
    run.assert_covariance_consistent(0.85)


def test_per_beacon_biases_are_estimated():
    offsets = {"a": 0.3, "b": -0.2, "c": 0.0, "d": 0.15}
    drive = create_lap_drive(200, sigma=0.05)
    run = localize(
        drive, records=transform_ranges(drive, lambda _, name, distance: distance + offsets[name])
    )
    learned = run.localizer.get_diagnostics().learned
    for name, offset in offsets.items():
        assert learned["range_bias"] + learned[f"range_bias/{name}"] == pytest.approx(
            offset, abs=0.18
        )
    assert run.slice_time(120).rmse < 0.1
    assert run.get_state_fraction("tracking") == 1


def test_odometry_scale_and_drift_are_estimated():
    run = localize(create_lap_drive(150, Wheels(rate=10, scale=1.08, creep=0.01, noise=0.01)))
    learned = run.localizer.get_diagnostics().learned
    assert learned["odometry_scale_error"] == pytest.approx(1 / 1.08 - 1, abs=0.015)
    assert learned["odometry_heading_drift"] == pytest.approx(-0.01, abs=0.004)
    assert run.slice_time(40).rmse < 0.08


def test_depth_camera_is_detected():
    markers = {f"{x},{y}": (x, y, 0) for x in range(-2, 20, 4) for y in (-1, 5, 11)}
    drive = create_lap_drive(100, beacons=markers, sigma=0.03, rate=40)

    def measure_depth(time, name, distance):
        forward, left, _ = drive.route.get_pose(time).get_relative_pose(Pose(*markers[name]))
        bearing = math.atan2(left, forward)
        return distance * math.cos(bearing) if abs(bearing) < 0.6 and distance < 9 else None

    run = localize(drive, records=transform_ranges(drive, measure_depth))
    assert run.localizer.get_diagnostics().learned["range_depth_share"] > 0.9
    assert run.rmse < 0.45


def test_covariance_is_consistent_under_gauss_markov_bias():
    random, biases = np.random.default_rng(1), dict.fromkeys(BEACONS, 0.0)
    decay = math.exp(-0.4 / 8)

    def add_bias(_, name, distance):
        biases[name] = random.normal(decay * biases[name], 0.25 * math.sqrt(1 - decay**2))
        return distance + biases[name]

    drive = create_lap_drive(150, sigma=0.03)
    run = localize(drive, records=transform_ranges(drive, add_bias))
    run.assert_covariance_consistent(0.85)
    assert np.median(run.major_axis_sigmas) < 2 * run.rmse
    assert run.localizer.get_diagnostics().learned["range_wander"] > 0.12
    assert not get_beacon_warnings(run)


def test_nlos_bursts_keep_accuracy_and_never_cause_lost_state():
    def add_nlos_excess(time, name, distance):
        random = np.random.default_rng([int(time / 5), ord(name)])
        is_total_blockage = 40 < time < 45
        return distance * (
            random.uniform(1.1, 1.8) if random.random() < 0.25 or is_total_blockage else 1
        )

    drive = create_lap_drive(100)
    run = localize(drive, records=transform_ranges(drive, add_nlos_excess))
    assert set(run.states) <= {"tracking", "coasting"}
    assert not run.localizer.get_diagnostics().topics["range"].dropped
    assert run.rmse < 0.11
    run.assert_covariance_consistent(0.9)


@pytest.mark.parametrize(
    ("fault", "duration_s", "expected_text"),
    [
        (lambda _: 34.0, 0.5, "gave a range"),
        (lambda _: 34.0, 10, "blocked"),
        (lambda _: 0.3, 15, "moved"),
        (lambda distance: distance + 1.0, 10, "blocked"),
        (lambda _: None, 20, "silent"),
    ],
    ids=["spike", "stuck long", "stuck short", "NLOS", "silent"],
)
def test_faulty_beacon_is_reported_and_tracking_continues(fault, duration_s, expected_text):
    drive = Drive(Route.around(LAP[:2], 26 + duration_s), WHEELS, Radio(BEACONS))
    records = transform_ranges(
        drive,
        lambda time, name, distance: fault(distance) if name == "c" and time > 26 else distance,
    )
    run = localize(drive, records=records)
    assert run.get_state_fraction("tracking") == 1
    assert run.slice_time(26).errors.max() < 0.25
    assert list(get_beacon_warnings(run)) == ["c"]
    assert expected_text in get_beacon_warnings(run)["c"]


def move_beacon(drive, beacon, position, start_s, end_s=math.inf):
    """Return the records with `beacon` at `position` from `start_s` to `end_s`."""

    def add_displacement(time, name, distance):
        sensor_position = (*drive.route.get_pose(time)[:2], 0)
        excess = math.dist(sensor_position, position) - math.dist(sensor_position, BEACONS[beacon])
        return distance + excess * (name == beacon and start_s <= time < end_s)

    return transform_ranges(drive, add_displacement)


@pytest.mark.parametrize(("position", "onset_s"), [((19, 12, 2), 0), ((13, 8, 2), 30)])
def test_moved_beacon_is_reported_and_tracking_continues(position, onset_s):
    drive = create_lap_drive(60 + onset_s)
    run = localize(drive, records=move_beacon(drive, "c", position, onset_s))
    assert run.get_state_fraction("tracking") == 1
    assert run.slice_time(10).rmse < 0.2
    assert list(get_beacon_warnings(run)) == ["c"]


@pytest.mark.parametrize(
    ("beacon", "position", "onset_s"),
    [("c", (13, 8, 2), 0), ("d", (1, 7, 2), 0), ("a", (0, 3, 2), 30), ("b", (12, 1, 2), 30)],
)
def test_beacon_displacement_absorbed_by_pose_is_detected(beacon, position, onset_s):
    drive = create_lap_drive(70 + onset_s)
    run = localize(drive, records=move_beacon(drive, beacon, position, onset_s))
    assert run.slice_time(50 + onset_s).get_state_fraction("tracking") == 1
    assert run.slice_time(50 + onset_s).rmse < 0.4  # over 1 m if the beacon is not excluded
    assert list(get_beacon_warnings(run)) == [beacon]
    assert "moved" in get_beacon_warnings(run)[beacon]


def test_moved_beacon_is_excluded_and_readmitted_once_restored():
    drive = create_lap_drive(130)
    records = list(move_beacon(drive, "c", (13, 8, 2), 0, 40))

    def slice_records(start_s, end_s):
        return [record for record in records if start_s <= stamp_to_time(record.stamp) < end_s]

    def count_drops():
        return run.localizer.get_diagnostics().topics["range"].dropped["moved beacon"]

    run = localize(drive, records=slice_records(-math.inf, 40))
    assert list(get_beacon_warnings(run)) == ["c"]
    assert "moved and is excluded" in get_beacon_warnings(run)["c"]
    assert count_drops() > 0

    for record in slice_records(40, 120):
        run.localizer.feed(record)
    readmitted_drop_count = count_drops()
    for record in slice_records(120, math.inf):
        run.localizer.feed(record)
    assert not get_beacon_warnings(run)
    assert count_drops() == readmitted_drop_count


def test_warning_clears_when_beacon_recovers():
    drive = create_lap_drive(40)
    records = transform_ranges(
        drive, lambda time, name, distance: distance + 3 * (name == "a" and 10 < time < 25)
    )
    assert not get_beacon_warnings(localize(drive, records=records))


def test_hundreds_of_out_of_range_beacons_add_no_warnings_or_state_rows():
    grid = {f"{x},{y}": (x, y, 2) for x in range(-20, 40, 3) for y in range(-20, 30, 3)}
    run = localize(create_lap_drive(50, beacons=grid, reach=5, rate=400))
    assert run.rmse < 0.1
    assert not get_beacon_warnings(run)
    assert run.localizer._estimator.context.layout.row_count < 50


@pytest.mark.parametrize("outage_s", [20, 60])
def test_covariance_covers_drift_during_outage_and_tracking_resumes(outage_s):
    wheels = Wheels(rate=10, scale=1.03, drift=0.01)
    run = localize(
        create_lap_drive(
            40 + outage_s, wheels, active=lambda time, _: not 20 < time < 20 + outage_s
        )
    )
    outage = run.slice_time(24, 19.9 + outage_s)
    assert [*dict.fromkeys(outage.states)] == ["coasting", "lost"]
    # Without ranges the covariance grows by the motion model alone, which overestimates the
    # simulated wheels' errors: the inflation is 2.0 to 2.8 on seeds 1 to 3.
    outage.assert_covariance_consistent(0.9, max_sigma_inflation=3)
    assert outage.major_axis_sigmas[-1] > 2 * outage.major_axis_sigmas[0]
    assert run.slice_time(30 + outage_s).get_state_fraction("tracking") == 1
    assert run.slice_time(30 + outage_s).rmse < 0.15


@pytest.mark.parametrize("target_pose", [(12, 7, 2.0), (6, 8, 0.0), (10, 5, -2.5), (30, 20, 1.0)])
def test_kidnap_is_detected_and_pose_is_relocalized(target_pose):
    route = Route.around(LAP, 12).kidnap(*target_pose).move(12, turn=3, seconds=30)
    run = localize(Drive(route, WHEELS, Radio(BEACONS, scale=1.04)))
    assert run.slice_time(12, 28).get_state_fraction("lost") > 0
    is_misleading = (run.states == "tracking") & (run.errors > 1.0)
    assert run.times[is_misleading].max(initial=0) < 16
    assert run.slice_time(37).get_state_fraction("tracking") == 1
    assert run.slice_time(37).rmse < 0.2 + 0.5 * (target_pose[0] > 16)


@pytest.mark.parametrize("seed", range(6))
def test_short_ranges_after_kidnap_are_not_classified_as_depths(seed):
    random = np.random.default_rng(seed)
    onset_s, *target_pose = random.uniform((3, 1, 4, -3), (15, 15, 9, 3))
    route = Route.around(LAP, onset_s).kidnap(*target_pose).move(4, turn=2, seconds=10)
    run = localize(Drive(route, WHEELS, Radio(BEACONS), seed=seed)).slice_time(onset_s + 2)
    assert not ((run.states == "tracking") & (run.errors > 1.0)).any()


@pytest.mark.parametrize(
    ("seed", "radio_options"), [(0, {}), (1, POOR_RADIO_OPTIONS), (2, POOR_RADIO_OPTIONS)]
)
def test_global_localization_from_ranges_converges(seed, radio_options):
    drive = Drive(
        Route.starting(11, 3, 2 * seed + 1).stand(5).loop(LAP, 30),
        WHEELS,
        Radio(BEACONS, **radio_options),
        seed=seed,
    )
    run = localize(drive, {"random_seed": seed}, start=None)
    assert run.slice_time(0, 5).get_state_fraction("searching") == 1  # yaw is unobservable at rest
    assert run.slice_time(3, 5).errors.max() < 1
    assert run.slice_time(22).get_state_fraction("tracking") == 1
    assert run.errors[run.states == "tracking"].max() < 0.8
    assert run.yaw_errors[-1] < 0.2


@pytest.mark.parametrize("beacon_xs", [(0,), (0, 16), (0, 8, 16)])
def test_collinear_beacons_and_straight_path_never_give_tracking_state(beacon_xs):
    radio = Radio({str(x): (x, 0, 0) for x in beacon_xs})
    run = localize(Drive(Route.starting(3, 4).move(15), WHEELS, radio), start=None)
    assert run.get_state_fraction("tracking") == 0


def test_turn_resolves_mirror_ambiguity():
    radio = Radio({"a": (0, 0, 0), "b": (16, 0, 0)})
    route = Route.starting(3, 4).move(3).move(12, turn=4, seconds=24)
    run = localize(Drive(route, WHEELS, radio), start=None)
    assert run.slice_time(0, 5).inside_95 == 1
    assert run.states[-1] == "tracking"
    assert run.errors[-1] < 0.5


@pytest.mark.parametrize("seed", range(3))
def test_short_kidnap_recovers_within_15_seconds(seed):
    route = Route.around(LAP, 12).kidnap(9, 3.5, -2.5).move(12, turn=3, seconds=30)
    recovered = localize(Drive(route, WHEELS, Radio(BEACONS), seed=seed)).slice_time(27)
    assert recovered.get_state_fraction("tracking") == 1
    assert recovered.errors.max() < 0.5
    assert recovered.yaw_errors.max() < 0.4


def test_sensor_extrinsics_are_applied():
    drive = create_lap_drive(40, frame="radio", mount=mount(0.6, -0.3, 1.5))
    assert localize(drive).rmse < 0.1


@pytest.mark.parametrize("distance", [math.nan, math.inf, 0.0, -1.0, 1e30])
def test_invalid_range_is_dropped_and_counted(distance):
    drive = create_lap_drive(5)
    run = localize(
        drive,
        records=transform_ranges(drive, lambda _, name, valid: distance if name == "a" else valid),
    )
    assert run.localizer.get_diagnostics().topics["range"].dropped == {"not a distance": 13}
    assert run.rmse < 0.3
