"""config/planar.yaml through the whole localizer, against the Kalman filter in closed form."""

from functools import cache
from pathlib import Path

import numpy as np
import pytest
from known_answers import SIGMAS, solve_kalman
from support import localize

from pf_localization.formats.parameter_file import read_parameters
from pf_localization.models.records import Odometry, PositionFix
from pf_localization.simulation.drive import create_textbook_drive
from pf_localization.smc.filter import PROPOSALS

PLANAR = read_parameters(Path(__file__).parents[2] / "config" / "planar.yaml")


@cache
def compute_squared_errors(proposal, particle_count, sigma=2.0, seed=0, step_count=100):
    """Return squared errors from the Kalman mean and from the truth, and the Kalman variances."""
    drive = create_textbook_drive(step_count, seed, sigma=sigma)
    records = list(drive)
    measured = [(record.x, record.y) for record in records if isinstance(record, PositionFix)]
    odometry = [record.pose[:2] for record in records if isinstance(record, Odometry)]
    exact = solve_kalman(
        measured, sigma, np.diff(odometry, axis=0, prepend=0), predicts_first=False
    )
    overrides = {
        "min_particles": particle_count,
        "max_particles": particle_count,
        "position_noise": sigma,
    }
    overrides |= {"proposal": proposal, "random_seed": seed}
    run = localize(drive, PLANAR | overrides, start=None, records=records)
    return ((run.poses[:, :2] - exact.means) ** 2).sum(axis=1), run.errors**2, exact.variances


def test_100_000_particles_are_within_3_cm_of_the_kalman_mean():
    assert np.sqrt(compute_squared_errors("bootstrap", 100_000)[0].mean()) < 0.03


@pytest.mark.parametrize("proposal", PROPOSALS)
def test_every_proposal_converges_with_20_000_particles(proposal):
    """The bound is the error of 2,000 independent samples, to allow for weights and duplicates."""
    squares, _, variances = compute_squared_errors(proposal, 20_000)
    assert squares.mean() < 2 * variances.mean() / 2000


@pytest.mark.parametrize(
    ("proposal", "max_ratio"), [("auxiliary", 0.7), ("adapted", 0.5), ("hybrid", 0.9)]
)
def test_proposal_beats_bootstrap_with_50_particles(proposal, max_ratio):
    errors, bootstrap_errors = (
        np.mean([compute_squared_errors(name, 50, seed=seed)[0] for seed in range(25)])
        for name in (proposal, "bootstrap")
    )
    assert errors < max_ratio * bootstrap_errors


@pytest.mark.parametrize("proposal", ["adapted", "hybrid"])
def test_initial_sample_is_adapted_to_first_measurement(proposal):
    squares, _, variances = compute_squared_errors(proposal, 500, 0.1, step_count=1)
    assert squares[0] < SIGMAS**2 * variances[0] / 500


@pytest.mark.parametrize("proposal", ["adapted", "hybrid"])
def test_precise_sensor_attains_optimal_mse(proposal):
    errors, bootstrap_errors = (
        np.array([compute_squared_errors(name, 500, 0.1, seed)[1] for seed in range(10)])
        for name in (proposal, "bootstrap")
    )
    optimal_mse = 2 * compute_squared_errors(proposal, 500, 0.1, 0)[2][-1]
    assert errors.mean() < 0.7 * bootstrap_errors.mean()
    assert errors.mean() == pytest.approx(optimal_mse, rel=SIGMAS / np.sqrt(errors.size))
