"""With a known pose, the range calibration must equal Bayesian linear regression."""

import numpy as np
import pytest

from pf_localization.localizer import GROUPS
from pf_localization.models.beacons.calibration import CalibrationUpdate, RangeCalibration
from pf_localization.models.beacons.parameters import PARAMETERS
from pf_localization.models.context import Context
from pf_localization.models.maps.map_set import MapSet
from pf_localization.models.noise_estimation import NoiseVariances
from pf_localization.settings import Settings
from pf_localization.smc.particles import Particles
from pf_localization.smc.random import Random

NOISE = NoiseVariances(white=0.01, bias=0.0)


def calibrate_ranges(names, distances, ranges):
    context = Context(Settings(GROUPS), Random(1), MapSet(None, dict.fromkeys(names, (0, 0, 0))))
    calibration = RangeCalibration(context)
    particles = Particles(np.zeros((context.layout.row_count, 4), np.float32))
    for name, distance, measured in zip(names, distances.tolist(), ranges.tolist(), strict=True):
        update = CalibrationUpdate(calibration, name, 1, distance, NOISE)
        true_distances = np.full(4, distance, np.float32)
        residuals = (
            measured - update.predict_ranges(particles.states, true_distances, true_distances)[0]
        )
        precision = 1 / (NOISE.white + update.predicted_variance)
        update.apply(particles, precision * residuals, precision, residuals, 0 * residuals)
    return calibration.get_estimates()


def test_scale_and_biases_match_bayesian_regression():
    random = np.random.default_rng(0)
    beacon_indices, distances = random.integers(3, size=200), random.uniform(1, 30, 200)
    ranges = random.normal(1.06 * distances + 0.1 + np.array([0.04, 0, -0.05])[beacon_indices], 0.1)
    design = np.c_[distances, np.ones(200), np.eye(3)[beacon_indices]]
    prior_sigmas = [
        PARAMETERS.scale_prior_sigma,
        PARAMETERS.shared_bias_prior_sigma_m,
        *[PARAMETERS.beacon_bias_prior_sigma_m] * 3,
    ]
    normal_matrix = design.T @ design + NOISE.white * np.diag(np.power(prior_sigmas, -2.0))
    expected = np.linalg.solve(normal_matrix, design.T @ (ranges - distances))

    estimates = calibrate_ranges(beacon_indices.astype(str).tolist(), distances, ranges)
    assert [estimates["range_scale_error"], estimates["range_bias"]] == pytest.approx(
        expected[:2], abs=1e-4
    )
    assert estimates[f"range_bias/{beacon_indices[-1]}"] == pytest.approx(
        expected[2 + beacon_indices[-1]], abs=1e-4
    )


def test_beacon_bias_survives_slot_eviction():
    names = [str(index) for index in range(20)] * 100
    distances = np.random.default_rng(0).uniform(1, 30, len(names))
    estimates = calibrate_ranges(names, distances, distances + 0.2 * (np.array(names) == "7"))
    assert estimates["range_bias/7"] - estimates["range_bias/8"] == pytest.approx(0.2, abs=0.04)
