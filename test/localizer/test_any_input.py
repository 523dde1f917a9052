"""Fuzz test: reordered, dropped, duplicated and corrupted records give valid outputs."""

import math
from dataclasses import fields, replace

import numpy as np
import pytest

from pf_localization.localizer import Localizer
from pf_localization.models.records import SECOND, InitialPose
from pf_localization.simulation.drive import Drive
from pf_localization.simulation.laser import Laser
from pf_localization.simulation.routes import Route
from pf_localization.simulation.sensors import Fixes, Gnss, Radio, Wheels
from pf_localization.simulation.worlds import floor

EXTREME_VALUES = math.nan, math.inf, -math.inf, 0.0, -1.0, 1e-30, 1e7, -1e8, 3e38, 1e300
BEACONS = {"a": (0.0, 0.0, 2.0), "b": (6.0, 0.0, 2.0), "c": (3.0, 4.0, 0.0)}
WORLD = floor(6, 4, [(4, 3, 1, 1)], cell=0.1)
SENSORS = Laser(WORLD, beams=40, sweep=0.1), Radio(BEACONS), Fixes(yaw_sigma=0.1), Gnss()
ROUTE = Route.starting(1, 1).move(3, turn=0.5)


def corrupt_value(value, random):
    """Return an extreme or invalid value of the same type. An integer is a stamp (ns)."""
    if isinstance(value, float):
        return EXTREME_VALUES[random.integers(len(EXTREME_VALUES))]
    if isinstance(value, np.ndarray):
        replacements = random.choice(EXTREME_VALUES[:-1], len(value)).astype(np.float32)
        return np.where(random.random(len(value)) < random.random(), replacements, value)
    if isinstance(value, tuple):
        items, index = list(value), random.integers(len(value))
        items[index] = corrupt_value(items[index], random)
        return getattr(value, "_make", tuple)(items)
    if isinstance(value, str):
        return str(random.choice(["", "map", "odom", "base_link", "other"]))
    if type(value) is int:
        return max(value + int(random.choice([-1e10, -60, -0.5, 0.5, 5, 1e8]) * SECOND), 0)
    return value


def corrupt_records(records, random):
    """Delay, corrupt, drop and duplicate `records`, and insert corrupted initial poses."""
    corruption_probability = random.choice([0.02, 0.2])
    max_delay_ns = random.choice([0.05, 1.5]) * SECOND
    for record in sorted(records, key=lambda record: record.stamp + max_delay_ns * random.random()):
        if random.random() < 0.02:
            yield InitialPose(
                record.stamp, corrupt_value(ROUTE.start, random), trusted=random.random() < 0.5
            )
        if random.random() < corruption_probability:
            field_name = random.choice([field.name for field in fields(record)])
            record = replace(
                record, **{field_name: corrupt_value(getattr(record, field_name), random)}
            )
        yield from [record] * random.choice([0, 1, 2], p=[0.1, 0.8, 0.1])


def assert_valid_estimate(estimate):
    assert np.isfinite([*estimate.pose, *estimate.map_to_odom, *estimate.covariance]).all()
    eigenvalues = np.linalg.eigvalsh(estimate.covariance.matrix)
    assert eigenvalues[0] >= -1e-12 * eigenvalues[-1]
    assert math.hypot(*estimate.pose.quaternion) == pytest.approx(1)
    assert abs(estimate.pose.yaw) <= math.pi


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(60))
def test_outputs_stay_finite_and_covariances_valid(seed):
    random = np.random.default_rng(seed)
    sensors = [sensor for sensor in SENSORS if random.random() < 0.6] or SENSORS
    drive = Drive(ROUTE, Wheels(on_tf=random.random() < 0.5), *sensors, seed=seed)
    settings = {
        "random_seed": seed,
        "robot_model_type": random.choice(["differential", "omnidirectional", "planar"]),
        "proposal": random.choice(["bootstrap", "auxiliary", "adapted", "hybrid"]),
        "laser_model_type": random.choice(["likelihood_field", "beam"]),
        "min_particles": random.choice([1, 100]),
        "max_particles": random.choice([100, 300]),
        "datum": SENSORS[-1].datum,
    }
    localizer = Localizer(settings, beacons=BEACONS)
    localizer.feed(WORLD)
    localizer.feed(InitialPose(0, ROUTE.start, trusted=seed % 2 == 0))
    for record in corrupt_records(drive, random):
        for estimate in [*localizer.feed(record), localizer.estimate()]:
            if estimate is not None:
                assert_valid_estimate(estimate)
    assert localizer.estimate() is not None
    assert np.isfinite(localizer.sample_particles(100)).all()
    diagnostics = localizer.get_diagnostics()
    assert np.isfinite([diagnostics.effective_particles, *diagnostics.learned.values()]).all()
