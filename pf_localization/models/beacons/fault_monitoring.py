"""Runs the filter bank and the pose verifier on each range, and applies what they isolate."""

import math
from typing import TYPE_CHECKING

from pf_localization.models import consistency
from pf_localization.models.beacons.filter_bank import ODOMETRY_FAULT, FilterBank
from pf_localization.models.beacons.parameters import BANK_PARAMETERS, PARAMETERS
from pf_localization.models.beacons.pose_verification import are_poses_compatible
from pf_localization.models.context import UpdateContext
from pf_localization.models.geometry import Pose, PoseEstimate
from pf_localization.models.motion.odometry import MotionSettings
from pf_localization.models.records import SECOND, BeaconRange

if TYPE_CHECKING:
    from pf_localization.models.beacons.sensor import RangeSensor


def verify_pose(
    sensor: "RangeSensor", measurement: BeaconRange, update: UpdateContext, posterior: PoseEstimate
) -> None:
    """Test a seeded pose. A unique solution starts the bank, and corrects the particles."""
    isolator, (pose, covariance) = sensor.isolator, posterior
    if sensor.verifier is None or sensor.stall_detector.is_stalled or isolator.has_corrected_pose:
        return
    tracked = PoseEstimate(pose.compose(update.mount.pose), covariance)
    is_camera = sensor.calibration.may_measure_depth
    solution = sensor.verifier.verify_pose(tracked, isolator, sensor.noise_m, is_camera=is_camera)
    if solution is None:
        return
    hypothesis, estimate, calibration = solution
    sensor.verifier = None
    isolator.excluded = {n: b for n, b in isolator.excluded.items() if n in hypothesis.ignored}
    is_unchanged = hypothesis.positions == isolator.beacons
    if is_unchanged and not hypothesis.is_fault and are_poses_compatible(estimate, tracked):
        return
    isolator.beacons = hypothesis.positions
    sensor.multilateration.clear_constraints()
    sensor.reset_calibration(calibration)
    odometry, time_s = _get_sensor_odometry(update), measurement.stamp / SECOND
    isolator.bank = FilterBank(estimate, odometry, time_s, calibration, sensor.noise_m)
    isolator.has_corrected_pose = True
    isolator.evidence = 2 * consistency.PARAMETERS.cusum_threshold


def update_bank(
    sensor: "RangeSensor", measurement: BeaconRange, update: UpdateContext, posterior: PoseEstimate
) -> None:
    """Run the filter bank on this range. It starts from a verified pose with a known yaw."""
    name, distance, time_s = measurement.beacon, measurement.distance, measurement.stamp / SECOND
    isolator, calibration, bank = sensor.isolator, sensor.calibration, sensor.isolator.bank
    if bank is None or (bank.has_diverged and sensor.outlier_runs.is_pose_corroborated):
        isolator.bank, isolator.evidence, isolator.is_pose_supported = None, 0.0, True
        pose, covariance = update.predicted or posterior
        if (
            covariance.aa > BANK_PARAMETERS.max_start_sigma_rad**2
            or sensor.stall_detector.is_stalled
            or (sensor.verifier and sensor.verifier.has_redundancy)
        ):
            return
        prior = PoseEstimate(pose.compose(update.mount.pose), covariance)
        means = calibration.shared_means[1:]
        sigma = sensor.noise_m
        if sensor.noise_estimator.measurement_count > PARAMETERS.noise_warmup_count:
            white, _ = sensor.noise_estimator.get_expected_variances((1.0, 0.0))
            sigma = max(sigma, math.sqrt(white))
        bank = isolator.bank = FilterBank(prior, _get_sensor_odometry(update), time_s, means, sigma)
    if not bank.is_due(name, time_s):
        return
    bank.predict(_get_sensor_odometry(update), time_s, sensor.context.settings.of(MotionSettings))
    height = update.mount.translation[2]
    bank.update(name, distance, isolator.beacons, height, calibration.may_measure_depth)
    fault = isolator.isolate_fault(bank, posterior, update.odometry)
    if fault.beacons:
        sensor.reset_calibration(bank.get_calibration(0))
        sensor.outlier_runs.reset()
    elif fault is ODOMETRY_FAULT:
        sensor.stall_detector.record_fault(contradicts_pose=isolator.evidence > 0)


def _get_sensor_odometry(update: UpdateContext) -> Pose:
    """Return the sensor's pose in the odometry frame."""
    return update.odometry.compose(update.mount.pose)
