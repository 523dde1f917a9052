"""Every proposal with the robot models, which are nonlinear, heavy-tailed and self-calibrating."""

import logging
from functools import cache
from itertools import product

import numpy as np
import pytest
from support import localize

from pf_localization.simulation.drive import Drive
from pf_localization.simulation.laser import Laser
from pf_localization.simulation.routes import Route
from pf_localization.simulation.scenarios import ANCHORS
from pf_localization.simulation.sensors import Fixes, Radio, Wheels, mount
from pf_localization.simulation.worlds import OFFICE_LAP, office
from pf_localization.smc.filter import PROPOSALS
from pf_localization.smc.proposals import LINEARIZATIONS

ROUTE = Route.around(OFFICE_LAP, 15, speed=1.0)
SENSORS = {
    "ranges": Radio(ANCHORS, rate=4),
    "fixes": Fixes(rate=2, sigma=0.1, frame="tag", mount=mount(0.3, 0.1)),
    "poses": Fixes(rate=2, sigma=0.1, yaw_sigma=0.05),
}
PROPOSAL_VARIANTS = [
    *(("adapted", linearization) for linearization in LINEARIZATIONS),
    ("auxiliary", "linearized"),
    ("hybrid", "linearized"),
]


@cache
def run_filter(motion, sensor, proposal, linearization="linearized", particle_count=2000):
    settings = {
        "robot_model_type": motion,
        "proposal": proposal,
        "predictive_likelihood": linearization,
    }
    drive = Drive(ROUTE, Wheels(rate=4), SENSORS[sensor], seed=1)
    return localize(
        drive,
        settings
        | {"planar_noise": 0.05, "min_particles": particle_count, "max_particles": particle_count},
    )


@pytest.mark.parametrize(("proposal", "linearization"), PROPOSAL_VARIANTS)
@pytest.mark.parametrize(
    ("motion", "sensor"),
    [  # The omnidirectional model differs from the differential one only in its noise.
        *product(["planar", "differential"], SENSORS),
        ("omnidirectional", "poses"),
    ],
)
def test_posterior_matches_bootstrap_reference(motion, sensor, proposal, linearization, caplog):
    """The mean is as close to that of 20,000 particles as a mean of eight independent samples."""
    run, reference = (
        run_filter(motion, sensor, proposal, linearization),
        run_filter(motion, sensor, "bootstrap", particle_count=20_000),
    )
    assert "falls back" not in caplog.text
    normalized_distances = (
        np.hypot(*(run.poses - reference.poses)[:, :2].T) / reference.major_axis_sigmas
    )
    assert np.sqrt(np.mean(normalized_distances**2)) < 0.5
    assert np.median(run.major_axis_sigmas / reference.major_axis_sigmas) == pytest.approx(
        1, abs=0.2
    )
    assert run.get_state_fraction("tracking") == 1


@cache
def localize_kidnapped_lidar(proposal):
    route = Route.around(OFFICE_LAP, 3).kidnap(18, 11.5, 3).move(2)
    return localize(Drive(route, Wheels(), Laser(office())), {"proposal": proposal})


@pytest.mark.parametrize("proposal", PROPOSALS[1:])
def test_lidar_falls_back_to_bootstrap_and_warns_once(proposal, caplog):
    with caplog.at_level(logging.INFO, "pf_localization"):
        run = localize_kidnapped_lidar(proposal)
    assert caplog.text.count("tracking (was") > 1
    (warning,) = [message for message in caplog.messages if "falls back to bootstrap" in message]
    assert "scan" in warning
    assert np.array_equal(run.poses, localize_kidnapped_lidar("bootstrap").poses)


@pytest.mark.parametrize(
    "settings",
    [{"resampler": "stratified"}, {"resampler": "multinomial"}, {"jitter": 0.1}, {"weight_cap": 2}],
    ids=str,
)
def test_resampling_settings_change_the_estimate(settings):
    drive = Drive(ROUTE, Wheels(rate=4), SENSORS["fixes"], seed=1)
    run, reference = localize(drive, settings), localize(drive)
    assert not np.array_equal(run.poses, reference.poses)
    assert run.rmse < np.sqrt(2) * 0.1  # that of the fixes alone
