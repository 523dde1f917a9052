import math

import numpy as np
import pytest

from pf_localization.models.records import Scan
from pf_localization.simulation.crowd import Crowd
from pf_localization.simulation.drive import Drive
from pf_localization.simulation.laser import Laser, RayCaster
from pf_localization.simulation.routes import Route
from pf_localization.simulation.sensors import mount
from pf_localization.simulation.worlds import OFFICE_LAP, office


def create_crowd(person_count, route):
    return Crowd(person_count, route, RayCaster(office()).cast_rays, np.random.default_rng(0))


def simulate_ranges(seed=0, **options):
    drive = Drive(Route.around(OFFICE_LAP, 30), Laser(office(), **options), seed=seed)
    return np.array([record.ranges for record in drive if isinstance(record, Scan)])


def test_rays_end_on_nearest_disc():
    crowd = create_crowd(3, Route.starting(2, 7))
    crowd.positions = np.array([3 + 1j, 5 + 1j, 1.12 + 4j])
    distances = crowd.cast_rays(np.full(3, 1 + 1j), np.array([0, math.pi / 2, math.pi]))
    assert distances == pytest.approx([2 - 0.2, 3 - 0.16, math.inf])


@pytest.mark.parametrize("route", [Route.around(OFFICE_LAP, 60), Route.starting(10, 7).stand(60)])
def test_people_walk_continuously_near_robot_without_overlap(route):
    crowd, times, positions = create_crowd(5, route), np.arange(0, 60, 0.1), []
    for time in times:
        crowd.advance_to(time)
        positions.append(crowd.positions)
    x, y, _ = route.get_poses(times)
    distances = abs(np.array(positions).T - (x + 1j * y))
    speeds = abs(np.diff(positions, axis=0)) / 0.1
    assert 0.6 - 1e-9 < distances.min() < distances.max() < 5
    assert 0.7 < speeds.mean() < speeds.max() < 1.4 + route.speed


def test_people_only_shorten_ranges_and_keep_clear_of_offset_lidar():
    options = {"sigma": 0, "mount": mount(x=0.3)}
    wall_ranges, ranges = simulate_ranges(**options), simulate_ranges(people=5, **options)
    assert (ranges <= wall_ranges).all()
    assert 0.1 < (ranges < wall_ranges).mean() < 0.5
    assert ranges[ranges < wall_ranges].min() > 0.4 - 1e-6


def test_people_are_deterministic_per_seed():
    first, repeated, other = (simulate_ranges(seed, people=2, sigma=0) for seed in (1, 1, 2))
    assert np.array_equal(first, repeated)
    assert not np.array_equal(first, other)


def test_laser_without_people_draws_only_range_noise():
    random, expected_random = np.random.default_rng(0), np.random.default_rng(0)
    list(Laser(office()).generate_records(Route.starting(2, 7).stand(1), random))
    expected_random.normal(size=6 * 180)
    assert random.random() == expected_random.random()


def test_negative_person_count_is_rejected():
    with pytest.raises(ValueError, match="people must be at least 0, got -1"):
        Laser(office(), people=-1)
