import numpy as np
import pytest
from known_answers import SIGMAS, assert_fraction, create_position_sensor

from pf_localization.smc import Filter, gaussian, mixture, uniform

PARTICLE_COUNT = 20_000


def test_bimodal_mean_lies_between_modes_that_match_components():
    left, right = gaussian([0, 2], [9, 0.04]), gaussian([0, -2], [9, 0.04])
    particle_filter = Filter(mixture((0.4, left), (0.6, right)), PARTICLE_COUNT, seed=1)
    assert abs(particle_filter.mean[1] + 0.4) < SIGMAS * 0.2 / np.sqrt(PARTICLE_COUNT)
    modes = particle_filter.modes()
    assert [mode.mass for mode in modes] == pytest.approx([0.6, 0.4], abs=1e-3)
    for mode, expected_y in zip(modes, (-2, 2), strict=True):
        tolerance = SIGMAS * 0.2 / np.sqrt(mode.mass * PARTICLE_COUNT)
        assert abs(mode.mean[1] - expected_y) < tolerance
        assert abs(np.sqrt(mode.covariance[1, 1]) - 0.2) < tolerance


@pytest.mark.parametrize("offset", [0, 1, 2, 3, 4])
def test_modes_are_split_along_oblique_direction(offset):
    """With `offset` > 0, the separating hyperplane is normal to neither principal axis."""
    left, right = gaussian([offset, 1], [2, 0.06]), gaussian([0, -1], [2, 0.06])
    modes = Filter(mixture((0.45, left), (0.55, right)), 2000, seed=1).modes()
    assert [mode.mean[1] for mode in modes] == pytest.approx([-1, 1], abs=0.1)


def test_modes_are_sorted_by_mass_not_particle_count():
    components = ((weight, gaussian([x, 0], 0.1)) for weight, x in [(0.6, -6), (0.3, 0), (0.1, 6)])
    particle_filter = Filter(mixture(*components), PARTICLE_COUNT, seed=1)
    particle_filter.update(create_position_sensor(5)([9, 0]))
    assert [round(float(mode.mean[0])) for mode in particle_filter.modes()] == [6, 0, -6]
    masses = np.array([0.6, 0.3, 0.1]) * np.exp(-((np.array([-6, 0, 6]) - 9) ** 2) / (2 * 25.1))
    actual_masses = [mode.mass for mode in particle_filter.modes()]
    assert actual_masses == pytest.approx(
        masses[::-1] / masses.sum(), abs=SIGMAS * 0.5 / np.sqrt(PARTICLE_COUNT)
    )


@pytest.mark.parametrize("prior", [gaussian([0, 0, 0], [1, 4, 9]), uniform([0, 0], [1, 5])])
def test_unimodal_distribution_has_one_mode(prior):
    assert [mode.mass for mode in Filter(prior, PARTICLE_COUNT, seed=1).modes()] == [1]


def test_max_weight_particle_is_nearest_to_measurement():
    particle_filter = Filter(uniform([-5, -5], [5, 5]), 1000, seed=1)
    particle_filter.update(create_position_sensor(1)([1, 2]))
    nearest_index = np.hypot(*(particle_filter.states - [[1], [2]])).argmin()
    assert particle_filter.heaviest.tolist() == particle_filter.states[:, nearest_index].tolist()


def test_angles_use_circular_moments():
    def sample_across_branch_cut(count, random):
        return np.angle(np.exp(1j * random.normal(3.1, 0.3, count)))

    particle_filter = Filter(sample_across_branch_cut, PARTICLE_COUNT, seed=1, angles=[0])
    assert abs(particle_filter.mean[0] - 3.1) < SIGMAS * 0.3 / np.sqrt(PARTICLE_COUNT)
    assert abs(np.sqrt(particle_filter.covariance[0, 0]) - 0.3) < SIGMAS * 0.3 / np.sqrt(
        2 * PARTICLE_COUNT
    )
    assert len(particle_filter.modes()) == 1


def test_expectation_and_probability_match_posterior():
    particle_filter = Filter(gaussian([0, 0], 1), PARTICLE_COUNT, seed=1)
    particle_filter.update(create_position_sensor(1)([1, 0]))  # N((0.5, 0), 0.5)
    effective_size = particle_filter.effective_size
    second_moments = particle_filter.expectation(lambda states: states**2)
    assert (
        abs(second_moments - [0.75, 0.5]) < SIGMAS * np.sqrt(np.array([1, 0.5]) / effective_size)
    ).all()
    assert_fraction(
        particle_filter.probability(lambda states: (states[0] > 0.5) & (states[1] > 0)),
        0.25,
        effective_size,
    )
