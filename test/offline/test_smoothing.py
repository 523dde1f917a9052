"""The smoother against known answers, on each sensor type, across faults and through `replay`."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from example_sensors import Compass, Heading, Marker, MarkerFix
from scipy import sparse
from scipy.sparse.linalg import splu
from smoothed_runs import smooth_drive

from pf_localization.formats.parameter_file import read_parameters
from pf_localization.models.records import SECOND, Odometry, PositionFix
from pf_localization.offline.cli import main
from pf_localization.offline.recording import record
from pf_localization.offline.smoothing.least_squares import LeastSquaresProblem, Term
from pf_localization.offline.smoothing.selected_inverse import compute_marginals
from pf_localization.simulation.drive import Drive, create_textbook_drive
from pf_localization.simulation.landmark_scenarios import HALL_REFLECTORS
from pf_localization.simulation.landmarks import LandmarkDetector
from pf_localization.simulation.routes import Route
from pf_localization.simulation.scenarios import SCENARIOS
from pf_localization.simulation.sensors import Fixes, Wheels, time_to_stamp
from pf_localization.simulation.worlds import OFFICE_LAP

PLANAR_CONFIG = Path(__file__).parents[2] / "config/planar.yaml"
FAST_SETTINGS = {"max_particles": 500}


def run_rts_smoother(mean, covariance, steps, fixes):
    """Return means (n, 2) and covariances (n, 2, 2), for process noise 1 and fix noise 4 (m²)."""
    means, variances = [mean], [covariance]
    for step, fix in zip(steps, fixes, strict=True):
        mean, covariance = means[-1] + step, variances[-1] + np.eye(2)
        gain = covariance @ np.linalg.inv(covariance + 4 * np.eye(2))
        means.append(mean + gain @ (fix - mean))
        variances.append(covariance - gain @ covariance)
    for index in reversed(range(len(steps))):
        predicted = variances[index] + np.eye(2)
        gain = variances[index] @ np.linalg.inv(predicted)
        means[index] = means[index] + gain @ (means[index + 1] - means[index] - steps[index])
        variances[index] = variances[index] + gain @ (variances[index + 1] - predicted) @ gain.T
    return np.array(means), np.array(variances)


def test_linear_gaussian_model_equals_the_rauch_tung_striebel_smoother():
    drive = create_textbook_drive(80, seed=3)
    odometry = np.array([item.pose[:2] for item in drive if isinstance(item, Odometry)])
    fixes = [item for item in drive if isinstance(item, PositionFix)]
    # With no first fix, the filter's first estimate is the prior, including its sampling error.
    records = [item for item in drive if item != fixes[0]]
    settings = read_parameters(PLANAR_CONFIG, {})
    filtered, smoothed = smooth_drive(drive, settings, has_start=False, records=records)
    means, covariances = run_rts_smoother(
        filtered.poses[0, :2],
        filtered.covariances[0, :2, :2],
        np.diff(odometry, axis=0),
        [np.array([fix.x, fix.y]) for fix in fixes[1:]],
    )
    np.testing.assert_allclose(smoothed.poses[:, :2], means, atol=1e-6)
    np.testing.assert_allclose(smoothed.covariances[:, :2, :2], covariances, atol=1e-6)
    assert smoothed.rmse < filtered.rmse


def test_marginals_equal_the_blocks_of_the_dense_inverse():
    random, size = np.random.default_rng(1), 200
    jacobian = sum(np.diag(random.normal(size=size - offset), offset) for offset in (0, 1, 7))
    jacobian[:, -2:] = random.normal(size=(size, 2))  # calibration, which every row uses
    jacobian[10, 150] = 1.0  # a loop
    information, first_indices = jacobian.T @ jacobian + np.eye(size), np.arange(2, 195, 5)
    factorization = splu(
        sparse.csc_matrix(information), "NATURAL", 0.0, options={"SymmetricMode": True}
    )
    inverse = np.linalg.inv(information)
    expected = [inverse[index : index + 3, index : index + 3] for index in first_indices]
    np.testing.assert_allclose(
        compute_marginals(factorization, first_indices, 3), expected, atol=1e-12
    )


def test_noise_levels_of_a_random_walk_are_recovered():
    random, count = np.random.default_rng(2), 3000
    measured = np.cumsum(random.normal(0, 0.3, count)) + random.normal(0, 2.0, count)
    indices = np.arange(count)
    terms = [
        Term(indices[None], lambda values: values - measured, noise_name="sensor"),
        Term(
            np.array([indices[:-1], indices[1:]]),
            lambda values: np.diff(values, axis=0),
            noise_name="walk",
        ),
    ]
    problem = LeastSquaresProblem(terms, measured.copy(), indices.astype(float))
    for _ in range(8):
        problem.estimate_noise_factors(["sensor", "walk"])
    assert problem.noise_factors == pytest.approx({"sensor": 2.0, "walk": 0.3}, rel=0.15)


@pytest.mark.parametrize(
    ("name", "duration_s", "settings", "max_ratio"),
    [
        ("position", 15, {}, 0.8),
        ("beacons", 15, {}, 0.9),
        ("laser", 8, {}, 0.9),
        ("tag", 5, {"odometry_source": "internal"}, 0.9),
    ],
)
def test_smoothing_reduces_the_error_and_stays_consistent(name, duration_s, settings, max_ratio):
    drive = SCENARIOS[name].create_drive(duration_s, 1)
    filtered, smoothed = smooth_drive(drive, FAST_SETTINGS | settings)
    assert smoothed.rmse < max_ratio * filtered.rmse
    assert smoothed.inside_95 > 0.85
    assert (smoothed.states == filtered.states).all()


def test_landmark_outage_is_bridged_from_both_ends():
    drive = SCENARIOS["poles"].create_drive(10, 1)
    start, end = time_to_stamp(2), time_to_stamp(6)
    records = [
        item for item in drive if not (item.topic == "landmarks" and start < item.stamp < end)
    ]
    filtered, smoothed = smooth_drive(drive, FAST_SETTINGS, records=records)
    assert smoothed.slice_time(2, 6).rmse < 0.7 * filtered.slice_time(2, 6).rmse
    assert smoothed.inside_95 > 0.85


def test_heading_and_gnss_are_smoothed_together():
    drive = SCENARIOS["rtk"].create_drive(10, 1)
    datum = next(sensor.datum for sensor in drive.sensors if hasattr(sensor, "datum"))
    filtered, smoothed = smooth_drive(drive, FAST_SETTINGS | {"datum": datum})
    assert smoothed.rmse < filtered.rmse
    assert smoothed.yaw_errors.mean() < 0.7 * filtered.yaw_errors.mean()


def test_custom_sensor_is_smoothed_by_its_likelihood():
    drive = Drive(Route.around(OFFICE_LAP, 20), Wheels(), Fixes(), seed=1)
    records = [
        MarkerFix(item.stamp, "marker", "", item.x, item.y)
        if isinstance(item, PositionFix)
        else item
        for item in drive
    ]
    settings = FAST_SETTINGS | {"position_model": "gaussian", "position_noise": 0.3}
    _, expected = smooth_drive(drive, settings)  # Its noise has the marker's scale.
    filtered, smoothed = smooth_drive(drive, settings, sensors=[Marker], records=records)
    assert smoothed.rmse < 0.7 * filtered.rmse
    assert smoothed.major_axis_sigmas == pytest.approx(expected.major_axis_sigmas, rel=0.2)
    assert smoothed.inside_95 > 0.85


@pytest.mark.parametrize("sensor_name", ["laser", "beacons"])
def test_kidnap_is_not_smoothed_across_or_marked_as_tracking(sensor_name):
    route = SCENARIOS["kidnap"].create_drive(16, 1).route
    drive = Drive(route, *SCENARIOS[sensor_name].create_drive(16, 1).sensors, seed=1)
    filtered, smoothed = smooth_drive(drive, FAST_SETTINGS)
    assert filtered.errors[filtered.states == "tracking"].max() > 2
    assert smoothed.errors[smoothed.states == "tracking"].max() < 0.4
    assert smoothed.slice_time(0, 7).get_state_fraction("tracking") == 1
    earlier = [item for item in drive if item.stamp < time_to_stamp(8)]
    _, truncated = smooth_drive(drive, FAST_SETTINGS, records=earlier)
    # The two tracks share only the calibration.
    assert smoothed.slice_time(0, 7).rmse < 1.2 * truncated.slice_time(0, 7).rmse
    assert smoothed.states[-1] == "tracking"


def test_kidnap_that_the_filter_has_not_decided_at_the_end_of_the_bag_is_lost():
    route = Route.starting(2, 2, speed=1.0).move(3).kidnap(15, 9, 3.0).move(4)
    detector = LandmarkDetector(HALL_REFLECTORS, rate=5, is_anonymous=True)
    filtered, smoothed = smooth_drive(Drive(route, Wheels(rate=5), detector, seed=1), FAST_SETTINGS)
    assert filtered.states[-1] == "coasting"
    assert smoothed.errors[smoothed.states == "tracking"].max() < 0.2
    assert smoothed.slice_time(0, 2).get_state_fraction("tracking") == 1


def test_clock_jump_starts_a_new_track():
    drive = Drive(Route.around(OFFICE_LAP, 10), Wheels(), Fixes(), seed=1)
    middle = next(iter(drive)).stamp + 5 * SECOND
    records = [
        replace(item, stamp=item.stamp - 4 * SECOND * (item.stamp > middle)) for item in drive
    ]
    _, expected = smooth_drive(drive, FAST_SETTINGS)
    _, smoothed = smooth_drive(drive, FAST_SETTINGS, records=records)
    assert np.abs(smoothed.poses[-50:] - expected.poses[-50:]).max() < 0.2
    assert np.abs(smoothed.poses[:50] - expected.poses[:50]).max() < 0.2


def test_replay_writes_one_smoothed_row_for_each_estimate(tmp_path):
    def run_replay(*options):
        arguments = "replay", tmp_path / "bag", "--out", output_directory, "--no-report", *options
        return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)

    def read_columns(name):
        return np.loadtxt(output_directory / name, str, delimiter=",").T

    output_directory = tmp_path / "out"
    record(Drive(Route.around(OFFICE_LAP, 8), Wheels(), Fixes(phase=0.5), seed=1), tmp_path)
    assert run_replay("--smooth").exit_code == 0
    filtered, smoothed = read_columns("estimates.csv"), read_columns("smoothed.csv")
    assert (smoothed[:, 0] == filtered[:, 0]).all()
    assert (smoothed[[0, 8]] == filtered[[0, 8]]).all()
    is_searching = filtered[8] == "searching"
    assert (filtered[1, is_searching] == "nan").any()
    assert (smoothed[:, is_searching] == filtered[:, is_searching]).all()
    assert (smoothed[1] != filtered[1]).sum() > 20
    assert len(np.loadtxt(output_directory / "smoothed.tum")) == (smoothed[1, 1:] != "nan").sum()

    (output_directory / "smoothed.csv").write_text("edited")
    assert "smoothed.csv exists already" in run_replay("--smooth").output
    assert run_replay().exit_code == 0
    assert (output_directory / "smoothed.csv").read_text() == "edited"
    assert not (output_directory / "smoothed.tum").exists()


def test_custom_compass_adds_no_information_on_the_position():
    drive = Drive(Route.starting(0, 0).stand(10), Wheels(), seed=1)
    records = [
        item
        for odometry in drive
        for item in (odometry, Heading(odometry.stamp, "compass", "", 0.0))
    ]
    filtered, smoothed = smooth_drive(drive, FAST_SETTINGS, sensors=[Compass], records=records)
    assert smoothed.major_axis_sigmas == pytest.approx(filtered.major_axis_sigmas[0], rel=0.1)
    assert smoothed.covariances[0, 2, 2] < 0.1 * filtered.covariances[0, 2, 2]


def test_run_that_never_tracks_is_copied():
    drive = Drive(Route.starting(0, 0).stand(2), Wheels(), Fixes(), seed=1)
    filtered, smoothed = smooth_drive(drive, FAST_SETTINGS, has_start=False)
    assert smoothed.get_state_fraction("searching") == 1
    assert (smoothed.poses == filtered.poses).all()


def test_replay_keeps_the_smoothed_trajectory_that_is_its_reference(tmp_path):
    record(Drive(Route.starting(0, 0).move(1), Wheels(), Fixes(), seed=1), tmp_path)
    reference_path = tmp_path / "out" / "smoothed.tum"
    arguments = "replay", tmp_path / "bag", "--out", tmp_path / "out", "--no-report"
    for options in ("--smooth",), ("--reference", reference_path):
        assert CliRunner().invoke(main, list(map(str, arguments + options))).exit_code == 0
        assert reference_path.stat().st_size
