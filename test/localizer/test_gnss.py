"""GNSS and position fixes, simulated through the localizer."""

import math
from dataclasses import replace

import numpy as np
import pytest
from support import localize

from pf_localization.errors import InputError
from pf_localization.localizer import Localizer
from pf_localization.models import consistency
from pf_localization.models.geometry import Covariance
from pf_localization.models.position.sensor import check_fix_error
from pf_localization.models.records import SECOND, GnssFix, Measurement, PositionFix
from pf_localization.simulation.drive import Drive
from pf_localization.simulation.routes import Route
from pf_localization.simulation.sensors import Fixes, Gnss, Wheels, mount, stamp_to_time

LAP = (0, 0), (30, 0), (30, 20), (0, 20)
DATUM = {"datum": [48.0, 11.0, 500.0]}
METRES_PER_DEGREE = 111_190  # of latitude at the datum
WHEELS = Wheels(rate=10)


def create_lap_drive(seconds, *sensors, speed=1.0, seed=1):
    return Drive(Route.around(LAP, seconds, speed=speed), WHEELS, *sensors, seed=seed)


def corrupt_fixes(drive, start_s, end_s, north=0.0, **fields):
    """From `start_s` to `end_s`, shift the fixes by `north` (m) and override their `fields`."""
    for record in drive:
        if isinstance(record, GnssFix) and start_s <= stamp_to_time(record.stamp) < end_s:
            yield replace(
                record, **{"latitude": record.latitude + north / METRES_PER_DEGREE, **fields}
            )
        else:
            yield record


@pytest.mark.parametrize("sigma", [0.03, 0.3, 2.0])
def test_robust_model_rmse_is_within_25_percent_of_exact_model(sigma):
    exact_settings = {"position_model": "gaussian", "position_noise": sigma}
    drives = [create_lap_drive(60, Fixes(sigma=sigma), seed=seed) for seed in range(2)]
    runs = [localize(drive) for drive in drives]
    assert sum(run.rmse for run in runs) < 1.25 * sum(
        localize(drive, exact_settings).rmse for drive in drives
    )
    for run in runs:
        run.assert_covariance_consistent(0.85)


@pytest.mark.parametrize("reported_sigma", [0.0, 0.1])
def test_missing_or_underreported_noise_is_estimated(reported_sigma):
    drive = create_lap_drive(60, Fixes(sigma=0.4))
    covariance = Covariance.from_standard_deviations(reported_sigma, 0)
    records = (
        replace(record, covariance=covariance) if isinstance(record, PositionFix) else record
        for record in drive
    )
    run = localize(drive, records=records)
    assert run.localizer.get_diagnostics().learned["fix_noise/position"] == pytest.approx(
        0.4, rel=0.35
    )
    assert run.rmse < 0.25
    assert run.get_state_fraction("tracking") == 1


def test_covariance_is_consistent_under_gauss_markov_bias():
    gnss = Gnss(sigma=0.2, bias=1.5, bias_seconds=40, rate=2)
    runs = [localize(create_lap_drive(120, gnss, seed=seed), DATUM) for seed in range(6)]
    assert np.mean([run.inside_95 for run in runs]) > 0.75  # a white-noise model: below 0.2
    assert np.mean([run.sigma_inflation**-2 for run in runs]) ** -0.5 < 2  # pooled over the seeds
    assert np.mean([run.rmse for run in runs]) < 1.5 * math.sqrt(2)  # the fixes' own error


def test_unreported_gnss_bias_is_estimated():
    drive = create_lap_drive(120, Gnss(sigma=0.2, bias=1.5, bias_seconds=30, rate=2))
    records = corrupt_fixes(drive, 0, 121, covariance=Covariance.from_standard_deviations(0.3, 0))
    run = localize(drive, DATUM, records=records)
    assert run.localizer.get_diagnostics().learned["fix_wander/fix"] == pytest.approx(1.5, rel=0.4)
    assert np.median(run.slice_time(60).major_axis_sigmas) > 0.7


def test_constant_bias_is_estimated_from_known_initial_pose():
    drive = create_lap_drive(30, Gnss(sigma=0.05))
    records = corrupt_fixes(
        drive, 0, 31, north=2.0, covariance=Covariance.from_standard_deviations(2.0, 0)
    )
    run = localize(drive, DATUM, records=records)
    assert run.localizer.get_diagnostics().learned["fix_bias_y/fix"] == pytest.approx(2.0, abs=0.8)
    assert run.rmse < 1.0


@pytest.mark.parametrize(
    "fault",
    [
        {"status": -1},
        {"latitude": math.nan},
        {"longitude": math.inf},
        {"latitude": 91.0},
        {"latitude": 0.0, "longitude": 0.0},
    ],
    ids=str,
)
def test_invalid_fixes_are_dropped_and_covariance_grows(fault):
    drive = create_lap_drive(50, Gnss())
    run = localize(drive, DATUM, records=corrupt_fixes(drive, 10, 40, **fault))
    outage = run.slice_time(14, 39.9)
    assert run.localizer.get_diagnostics().topics["fix"].dropped == {"no fix": 150}
    assert [*dict.fromkeys(outage.states)] == ["coasting", "lost"]
    assert outage.major_axis_sigmas[-1] > 3 * outage.major_axis_sigmas[0]
    outage.assert_covariance_consistent(0.9)
    assert run.slice_time(45).rmse < 0.5


def test_datum_and_covariance_default_to_first_valid_fix_and_gnss_noise():
    drive = Drive(Route.starting(0, 0, 2.0, speed=1).stand(3).move(30), WHEELS, Gnss())
    records = corrupt_fixes(drive, 0, 33, covariance=Covariance(), status=-2, altitude=math.nan)
    run = localize(
        drive, start=None, records=corrupt_fixes(records, 0, 2, latitude=0.0, longitude=0.0)
    )
    learned = run.localizer.get_diagnostics().learned
    assert learned["datum_latitude"] == pytest.approx(48, abs=2 / METRES_PER_DEGREE)
    assert learned["datum_longitude"] == pytest.approx(11, abs=3 / METRES_PER_DEGREE)
    assert run.states[-1] == "tracking"
    assert run.errors[-1] < 2


def test_datum_is_inferred_from_initial_pose():
    drive = Drive(Route.starting(300, -200, 1.0, speed=1).move(20), WHEELS, Gnss(sigma=0.1))
    run = localize(drive)
    assert run.rmse < 0.4
    assert run.localizer.get_diagnostics().learned["datum_latitude"] == pytest.approx(
        48, abs=0.5 / METRES_PER_DEGREE
    )


@pytest.mark.parametrize("third_value", [1.57, -3.14, 6.28])
def test_altitude_that_may_be_a_yaw_is_logged_once_and_used_as_altitude(third_value, caplog):
    gnss = Gnss(datum=(48.0, 11.0, third_value), sigma=0.1)
    run = localize(create_lap_drive(10, gnss), {"datum": list(gnss.datum)})
    run.localizer.reconfigure(run.localizer.settings.with_overrides({"gnss_noise": 1}))
    (message,) = (message for message in caplog.messages if "robot_localization" in message)
    assert f"datum to [48.0, 11.0] and, if it is a yaw, datum_heading to {third_value}" in message
    diagnostics = run.localizer.get_diagnostics()
    assert (diagnostics.learned["datum_altitude"], diagnostics.warnings) == (third_value, [])
    assert run.rmse < 0.2


@pytest.mark.parametrize(
    ("datum", "heading"), [([48, 11], 0), ([48, 11, 0], 0), ([48, 11, 7], 0), ([48, 11, 2], 1)]
)
def test_unambiguous_datum_is_not_logged_until_it_changes(datum, heading, caplog):
    localizer = Localizer({"datum": datum, "datum_heading": heading})
    assert "datum" not in caplog.text
    changes = {"datum": [48, 11, 1.57], "datum_heading": 0}
    localizer.reconfigure(localizer.settings.with_overrides(changes))
    assert "datum_heading" in caplog.text


@pytest.mark.parametrize("datum", [[48.0], [91, 0, 0], [0, 400, 0], [1, 2, 3, 4]])
def test_invalid_datum_is_rejected(datum):
    with pytest.raises(InputError, match="datum must be a latitude"):
        Localizer({"datum": datum})


@pytest.mark.parametrize(("north", "seconds"), [(50_000, 0.1), (15, 0.1), (40, 2)])
def test_outlier_fixes_are_ignored(north, seconds):
    drive = create_lap_drive(20, Gnss())
    run = localize(drive, DATUM, records=corrupt_fixes(drive, 10, 10 + seconds, north))
    assert run.get_state_fraction("tracking") == 1
    assert run.errors.max() < 0.6


@pytest.mark.parametrize(("north", "settling_time_s"), [(3, 90), (10, 30), (50_000, 30)])
def test_persistent_shift_is_accepted(north, settling_time_s):
    """A small shift is initially absorbed by the bias estimate."""
    drive = create_lap_drive(settling_time_s + 10, Gnss())
    settled = localize(drive, DATUM, records=corrupt_fixes(drive, 15, 200, north)).slice_time(
        settling_time_s
    )
    assert settled.get_state_fraction("tracking") == 1
    assert np.abs(settled.offsets - [0, north]).max() < 0.8 + north * 2e-4


def test_antenna_lever_arm_is_compensated_during_rotation():
    route = Route.starting(5, 5).move(turn=8 * math.pi)
    run = localize(Drive(route, WHEELS, Gnss(sigma=0.05, mount=mount(0.5, 0.2, 1))), DATUM)
    assert run.slice_time(2).errors.max() < 0.1


@pytest.mark.parametrize("datum", [(48.0, 11.999, 0.0), (-17.0, 179.999, 0.0), (84.0, 3.0, 0.0)])
def test_position_is_continuous_across_zone_borders_and_the_date_line(datum):
    route = Route.starting(0, 0, speed=10).move(300)
    run = localize(Drive(route, WHEELS, Gnss(datum=datum, sigma=0.2)), {"datum": list(datum)})
    assert run.get_state_fraction("tracking") == 1
    assert run.errors.max() < 0.8


def test_datum_heading_rotates_fixes_into_global_frame():
    run = localize(
        create_lap_drive(40, Gnss(heading=2.2, sigma=0.2)), DATUM | {"datum_heading": 2.2}
    )
    assert run.rmse < 0.2


def test_delayed_and_reordered_fixes_cause_no_lag():
    drive, random = create_lap_drive(25, Gnss(sigma=0.1), speed=2), np.random.default_rng(0)

    def draw_arrival_stamp(record):
        return record.stamp + isinstance(record, Measurement) * random.uniform(0.3, 0.7) * SECOND

    run = localize(drive, DATUM, records=sorted(drive, key=draw_arrival_stamp))
    assert not run.localizer.get_diagnostics().topics["fix"].dropped
    assert run.slice_time(2).rmse < 0.2  # ignoring the delay would give a lag of 1 m


@pytest.mark.parametrize("yaw", [-2.0, 0.5, math.pi])
@pytest.mark.parametrize(("sigma", "speed", "rate"), [(0.02, 5, 1), (0.5, 1, 5)])
def test_yaw_is_estimated_from_motion(yaw, sigma, speed, rate):
    route = Route.starting(40, -7, yaw, speed=speed).stand(10).move(20 * speed)
    drive = Drive(route, WHEELS, Gnss(sigma=sigma, rate=rate, mount=mount(0.3)))
    run = localize(drive, DATUM, start=None)
    assert run.slice_time(0, 10).get_state_fraction("searching") == 1
    assert run.slice_time(22).get_state_fraction("tracking") == 1
    assert run.slice_time(22).yaw_errors.max() < 0.3


def test_fix_yaw_is_used_only_with_reported_variance():
    route = Route.starting(3, 4, 3.1).stand(4)
    with_heading = localize(Drive(route, WHEELS, Fixes(yaw_sigma=0.1)), start=None)
    assert with_heading.states[-1] == "tracking"
    assert with_heading.yaw_errors[-1] < 0.08
    drive = Drive(route, WHEELS, Fixes())
    records = (
        replace(record, yaw=0.0) if isinstance(record, PositionFix) else record for record in drive
    )
    assert localize(drive, records=records).yaw_errors.max() < 0.05


def test_tracking_continues_across_rtk_transitions():
    def has_rtk(time, _):
        return 20 < time < 40

    standalone = Gnss(sigma=0.2, bias=1.5, active=lambda time, pose: not has_rtk(time, pose))
    run = localize(create_lap_drive(60, standalone, Gnss(sigma=0.02, active=has_rtk)), DATUM)
    assert run.slice_time(25, 40).rmse < 0.06
    assert run.get_state_fraction("lost") == 0
    run.assert_covariance_consistent(0.8)


@pytest.mark.parametrize("rate", [0.2, 1, 5, 50])
def test_gross_fix_errors_reach_the_threshold_after_four_fixes_and_three_seconds(rate):
    ratio = check_fix_error(math.inf, 1 / rate).log_likelihood_ratio
    fix_count = math.ceil(consistency.PARAMETERS.cusum_threshold / ratio)
    assert max(4, 3 * rate) <= fix_count <= max(4, 3.2 * rate)


def test_fix_likelihood_ratio_has_unit_mean_at_the_right_pose():
    """The CUSUM's false-alarm bound rests on this property."""
    errors = np.geomspace(1e-3, 1e4, 4000)

    def compute_density(scale):
        return errors / scale**2 * (1 + (errors / scale) ** 2 / 5) ** -3.5

    ratios = np.exp([check_fix_error(error, 1.0).log_likelihood_ratio for error in errors])
    density = 0.988 * compute_density(1) + 0.012 * compute_density(5)
    assert (ratios * density).dot(np.gradient(errors)) == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("model", ["robust", "gaussian"])
@pytest.mark.parametrize("rate", [1, 10])
def test_kidnap_is_detected_with_either_position_model(model, rate):
    route = Route.starting(0, 0, speed=1).move(10).kidnap(10, 22, 2.0).move(30)
    settings = {"position_model": model, "position_noise": 0.3}
    run = localize(Drive(route, WHEELS, Fixes(rate=rate)), settings)
    assert run.slice_time(0, 10).get_state_fraction("tracking") == 1
    assert 12.9 < run.times[run.states == "lost"][0] < 14.5
    assert run.slice_time(30).get_state_fraction("tracking") == 1
    assert run.slice_time(30).errors.max() < 1


def test_seeded_covariance_covers_an_underreported_bias():
    gnss = Gnss(sigma=1.0, bias=20, bias_seconds=30)
    covariance, ratios = Covariance.from_standard_deviations(2.0, 0), []
    for seed in range(1, 7):  # A drive has only two independent samples of the bias.
        drive = Drive(Route.starting(0, 0, speed=6).move(360), WHEELS, gnss, seed=seed)
        records = corrupt_fixes(drive, 0, 61, covariance=covariance)
        run = localize(drive, DATUM, start=None, records=records)
        assert run.states[-1] == "tracking"
        ratios.extend((run.errors / run.major_axis_sigmas)[run.states == "tracking"])
    assert np.mean(np.array(ratios) < 3) > 0.8


@pytest.mark.parametrize("scale", [0.95, 1.05])
def test_odometry_scale_error_of_a_fast_vehicle_is_covered_and_corrected(scale):
    wheels, gnss = Wheels(rate=10, scale=scale, noise=0.001), Gnss(sigma=1, bias=1.7, rate=0.5)
    route = Route.starting(0, 0, speed=17).move(1000)
    runs = [localize(Drive(route, wheels, gnss, seed=seed), DATUM) for seed in (1, 2, 3)]
    assert np.mean([run.errors < 3 * run.major_axis_sigmas for run in runs]) > 0.85
    assert all(run.get_state_fraction("tracking") == 1 for run in runs)
    assert np.mean([run.slice_time(45).rmse for run in runs]) < 5


def test_along_track_gnss_offset_does_not_move_a_pose_from_a_finer_sensor():
    route = Route.starting(0, 0, math.pi / 2, speed=10).move(400)
    drive = Drive(route, WHEELS, Fixes(sigma=0.05), Gnss(sigma=1, bias=1.7, rate=0.5), seed=1)
    run = localize(drive, DATUM, records=corrupt_fixes(drive, 20, 41, north=14))
    assert run.errors.max() < 0.4
    assert run.major_axis_sigmas.max() < 0.5
