"""The contracts of `Observation`, `MotionSource` and `on_update`, checked on simulated runs."""

import io
import math
import pickle
from dataclasses import replace
from itertools import pairwise
from types import FunctionType, MappingProxyType, MethodType

import numpy as np
import pytest
from support import localize

from pf_localization.localizer import GROUPS, Localizer
from pf_localization.localizer.estimator import Estimator
from pf_localization.localizer.map_loader import InlineExecutor
from pf_localization.localizer.motion_sources import MotionSample
from pf_localization.localizer.sensors import BUILTIN_SENSORS
from pf_localization.models.context import Context
from pf_localization.models.geometry import Covariance, Pose, Transform3D
from pf_localization.models.maps.map_set import MapSet
from pf_localization.models.motion.odometry import create_motion_model
from pf_localization.models.records import (
    SECOND,
    BeaconRange,
    Detection,
    GnssFix,
    Heading,
    InitialPose,
    LandmarkDetections,
    Odometry,
    PointCloud,
    PositionFix,
    Scan,
)
from pf_localization.settings import Settings
from pf_localization.simulation.cloud_sensors import SpinningLidar
from pf_localization.simulation.detector import Detector
from pf_localization.simulation.drive import Drive
from pf_localization.simulation.inertial import Compass
from pf_localization.simulation.landmarks import LandmarkDetector, scatter_landmarks
from pf_localization.simulation.laser import Laser
from pf_localization.simulation.routes import Route
from pf_localization.simulation.sensors import Fixes, Gnss, Radio, Wheels, mount
from pf_localization.simulation.worlds import floor
from pf_localization.simulation.worlds_3d import extrude_map
from pf_localization.smc.random import Random

WORLD = floor(8, 6, [(5, 4, 1, 1)], cell=0.1)
ROUTE = Route.starting(1, 1).move(4, turn=0.5)
SIMULATED_SENSORS = {
    Scan: Laser(WORLD, beams=90, sweep=0.1),
    PointCloud: SpinningLidar(extrude_map(WORLD), rate=4, column_count=60),
    PositionFix: Fixes(yaw_sigma=0.1),
    BeaconRange: Radio({"a": (0, 0, 2), "b": (8, 0, 2), "c": (3, 6, 0)}),
    GnssFix: Gnss(mount=mount(0.3)),
    Heading: Compass(),
    Detection: Detector(WORLD, (2, 3)),
    LandmarkDetections: LandmarkDetector(scatter_landmarks(6, 8, 6)),
}
SETTINGS = {"max_particles": 500, "datum": SIMULATED_SENSORS[GnssFix].datum}
CASES = [(sensor, {}) for sensor in BUILTIN_SENSORS] + [
    (sensor, {name: value})
    for record_type, name, value in [
        (Scan, "laser_model_type", "beam"),
        (PositionFix, "position_model", "gaussian"),
        (BeaconRange, "proposal", "adapted"),
    ]
    for sensor in BUILTIN_SENSORS
    if sensor.measurement_type is record_type
]
parametrize_sensors = pytest.mark.parametrize(
    ("sensor_type", "overrides"),
    CASES,
    ids=["-".join([sensor.__name__, *overrides.values()]) for sensor, overrides in CASES],
)


def serialize_sensor(sensor):
    """Return the mutable state that `sensor` can reach, including the random generator's."""

    class SensorPickler(pickle.Pickler):
        def persistent_id(self, value):
            shared_types = MapSet | MappingProxyType | Settings | FunctionType | MethodType
            is_shared = isinstance(value, shared_types)
            return id(value) if is_shared or value is sensor.context.maps.grid else None

    SensorPickler(buffer := io.BytesIO()).dump(sensor)
    return buffer.getvalue()


def run_sensor(sensor_type, overrides):
    drive = Drive(ROUTE, Wheels(rate=10), SIMULATED_SENSORS[sensor_type.measurement_type], seed=1)
    return localize(drive, SETTINGS | overrides, map=drive.cloud_map)


def intercept_hook(monkeypatch, sensor_type, name, check_contract):
    """Call `check_contract(sensor, observation, hook, posterior)` instead of the hook `name`.

    Returns a list that receives the result of each call.
    """
    observe, results = sensor_type.observe, []

    def observe_and_intercept(sensor, measurement, update):
        if (observation := observe(sensor, measurement, update)) is not None:
            hook = getattr(observation, name)

            def call_check(posterior):
                results.append(check_contract(sensor, observation, hook, posterior))
                return results[-1]

            setattr(observation, name, call_check)
        return observation

    monkeypatch.setattr(sensor_type, "observe", observe_and_intercept)
    return results


@parametrize_sensors
def test_log_likelihood_is_repeatable_and_has_no_side_effects(monkeypatch, sensor_type, overrides):
    def check_contract(sensor, observation, hook, posterior):
        states, sensor_state = posterior.states.copy(), serialize_sensor(sensor)
        first = observation.log_likelihood(states).copy()
        observation.log_likelihood(states[:, :7] + np.float32(0.3))
        assert first.shape == (len(posterior),)
        assert np.array_equal(observation.log_likelihood(states), first)
        assert np.array_equal(states, posterior.states)
        assert serialize_sensor(sensor) == sensor_state
        return hook(posterior)

    expected = run_sensor(sensor_type, overrides)
    results = intercept_hook(monkeypatch, sensor_type, "get_pose_offsets", check_contract)
    actual = run_sensor(sensor_type, overrides)
    assert len(results) > 10
    assert np.array_equal(actual.poses, expected.poses)
    assert np.array_equal(actual.covariances, expected.covariances)


@parametrize_sensors
@pytest.mark.parametrize("name", ["update_calibration", "test_consistency"])
def test_hook_leaves_the_pose_rows_and_weights_unchanged(monkeypatch, sensor_type, overrides, name):
    def check_contract(sensor, observation, hook, posterior):
        poses, weights = posterior.states[:3].copy(), posterior.weights.copy()
        result = hook(posterior)
        assert np.array_equal(posterior.states[:3], poses)
        assert np.array_equal(posterior.weights, weights)
        return result

    results = intercept_hook(monkeypatch, sensor_type, name, check_contract)
    is_tracking = run_sensor(sensor_type, overrides).get_state_fraction("tracking") == 1
    assert is_tracking == (sensor_type.measurement_type is not Heading)
    assert len(results) > 10


class CircularMotionSource:
    """A closed-form `MotionSource` with no messages and no history: 1 m/s on a 5 m circle."""

    latest, horizon = None, 0

    def advance_to(self, stamp):
        self.latest, self.horizon = self.get_sample(stamp), stamp

    def get_sample(self, stamp):
        pose = self.get_relative_motion(0, stamp / SECOND)
        return MotionSample(stamp, pose, pose, 0.0)

    def get_relative_motion(self, stamp, duration_s):
        yaw = duration_s / 5
        return Pose(5 * math.sin(yaw), 5 * (1 - math.cos(yaw)), yaw)


def test_estimator_localizes_on_a_motion_source_that_is_not_odometry():
    source, start, random = CircularMotionSource(), Pose(20, -7, 2), np.random.default_rng(1)
    motion = create_motion_model(Context(Settings(GROUPS, {}), Random(1)))
    estimator = Estimator(motion, source, BUILTIN_SENSORS, InlineExecutor())
    covariance = Covariance.from_standard_deviations(0.1, 0.0)
    for stamp in range(SECOND, 15 * SECOND, SECOND // 5):
        source.advance_to(stamp)
        x, y = random.normal(start.compose(source.latest.pose)[:2], 0.1).tolist()
        fix = PositionFix(stamp, "position", "", x, y, None, covariance)
        estimator.process_measurement(fix, Transform3D(), source.latest)
    assert estimator.state_machine.phase.state == "tracking"
    future = source.get_sample(16 * SECOND)
    x, y, yaw = start.compose(future.pose).get_relative_pose(estimator.get_estimate(future).pose)
    assert math.hypot(x, y) < 0.2
    assert abs(yaw) < 0.1


@pytest.mark.parametrize("delay_ns", [0, SECOND // 2])
def test_update_records_chain_and_compose_to_the_odometry(delay_ns):
    """With `delay_ns`, the fixes arrive after ranges that have later stamps."""
    drive = Drive(ROUTE, Wheels(), Fixes(phase=0.013), SIMULATED_SENSORS[BeaconRange], seed=1)
    records = sorted(
        drive, key=lambda record: record.stamp + delay_ns * (record.topic == "position")
    )
    updates = []
    localizer = Localizer({"random_seed": 1}, beacons=drive.beacons, on_update=updates.append)
    localizer.feed(InitialPose(0, ROUTE.start))
    estimates = [estimate for record in records for estimate in localizer.feed(record)]
    assert len(estimates) > 50
    assert [update.estimate for update in updates] == estimates
    first = updates[0]
    assert (first.increment.start, first.increment.duration_s) == (first.increment.end, 0)
    pose, latest_stamp = first.estimate.odometry, first.estimate.stamp
    for previous, (increment, measurement, estimate, _) in pairwise(updates):
        assert (measurement.stamp, measurement.topic) == (estimate.stamp, estimate.topic)
        assert increment.start == previous.increment.end
        assert increment.duration_s == max(estimate.stamp - latest_stamp, 0) / SECOND
        latest_stamp = max(latest_stamp, estimate.stamp)
        pose = pose.compose(increment.start.get_relative_pose(increment.end))
        assert pose == pytest.approx(estimate.odometry)


def test_update_durations_continue_after_a_clock_jump():
    updates = []
    localizer = Localizer({"random_seed": 1, "set_initial_pose": True}, on_update=updates.append)
    for index in (*range(100, 110), *range(10, 20)):
        localizer.feed(Odometry(index * SECOND // 10, Pose()))
        localizer.feed(PositionFix(index * SECOND // 10, "position", "", 0.0, 0.0))
    assert [update.increment.duration_s for update in updates[-5:]] == [0.1] * 5


def test_update_increments_are_continuous_across_an_odometry_reset_and_skip_drops():
    updates = []
    localizer = Localizer({"random_seed": 1, "set_initial_pose": True}, on_update=updates.append)
    for index in range(1, 61):
        stamp, x = index * SECOND // 10, index / 10
        localizer.feed(Odometry(stamp, Pose(index % 40 / 10)))
        fix = PositionFix(stamp, "position", "", x, 0.0)
        localizer.feed(replace(fix, x=math.nan) if index == 20 else fix)
    distances = [round(end.x - start.x, 6) for (start, end, *_), *_ in updates]
    assert distances == [0, *[0.1] * 18, 0.2, *[0.1] * 18, 0, *[0.1] * 20]
