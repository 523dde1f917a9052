"""One range's update of the particles, the calibration and the integrity statistics."""

import math
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from pf_localization.models import consistency
from pf_localization.models.beacons.calibration import CalibrationUpdate
from pf_localization.models.beacons.factor import create_range_factor
from pf_localization.models.beacons.fault_monitoring import update_bank, verify_pose
from pf_localization.models.beacons.filter_bank import ODOMETRY_FAULT
from pf_localization.models.beacons.likelihood import LikelihoodTerms, evaluate_mixture
from pf_localization.models.beacons.multilateration import RangeConstraint
from pf_localization.models.beacons.parameters import PARAMETERS
from pf_localization.models.consistency import Consistency
from pf_localization.models.context import UpdateContext
from pf_localization.models.factors import Factor
from pf_localization.models.geometry import Covariance, PoseEstimate
from pf_localization.models.noise_estimation import (
    STUDENT_T_DEGREES_OF_FREEDOM,
    NoiseVariances,
)
from pf_localization.models.records import SECOND, BeaconRange
from pf_localization.models.sampling import sample_gaussian_poses
from pf_localization.models.sensor import Observation, compute_sensor_positions
from pf_localization.smc.filter import FilterSettings
from pf_localization.smc.memory import get_constant_row
from pf_localization.smc.particles import Particles, States, Values
from pf_localization.smc.random import Random
from pf_localization.smc.regularization import LiuWestKernel

if TYPE_CHECKING:
    from pf_localization.models.beacons.sensor import RangeSensor

MAX_INPUT = 1e6  # of a range (m) and of its reported variance (m²)


class RangeObservation(Observation):
    """One range to a beacon. `likelihood.py` has its error model."""

    calibrates_odometry = True

    def __init__(
        self, sensor: "RangeSensor", measurement: BeaconRange, update: UpdateContext
    ) -> None:
        self._sensor, self._measurement, self._update = sensor, measurement, update
        x, y, z = sensor.isolator.beacons[measurement.beacon]
        self._beacon, self._mount_pose = (x, y, z - update.mount.translation[2]), update.mount.pose
        self._distance, radial_variance = measurement.distance, 0.0
        if update.predicted is not None:
            pose, (xx, xy, _, yy, _, _) = update.predicted
            dx, dy = x - pose.x, y - pose.y
            self._distance = math.hypot(dx, dy, self._beacon[2], 1e-3)
            radial_variance = (dx * dx * xx + 2 * dx * dy * xy + dy * dy * yy) / self._distance**2
        white, markov = sensor.noise_estimator.get_expected_variances((1.0, self._distance**2))
        reported = measurement.variance if 0 < measurement.variance < MAX_INPUT else 0.0
        inflation = PARAMETERS.variance_inflation
        noise = NoiseVariances(max(inflation * white, reported), inflation * markov)
        self._kalman = CalibrationUpdate(
            sensor.calibration, measurement.beacon, measurement.stamp, self._distance, noise
        )
        self._variance = max(  # of the innovation, given the pose
            noise.white + self._kalman.predicted_variance,
            PARAMETERS.min_variance_ratio * radial_variance,
        )
        self.particle_count = sensor.context.settings.of(FilterSettings).max_particles
        if update.predicted is not None:
            prior = update.predicted.covariance
            self.resampling_kernel = LiuWestKernel.from_uncertainty(
                prior.major_axis_sigma, prior.aa, math.sqrt(noise.white + noise.bias)
            )

        _, scale, bias = sensor.calibration.shared_means
        distance = max(measurement.distance - bias, 0.01) / (1 + scale)
        sigma = math.hypot(
            math.sqrt(white + markov),
            PARAMETERS.scale_prior_sigma * distance,
            PARAMETERS.shared_bias_prior_sigma_m,
        )
        self.constraint = RangeConstraint(
            measurement.stamp,
            self._beacon,
            distance,
            sigma,
            update.odometry.compose(self._mount_pose),
        )

    def residuals(self, states: States) -> States:
        return self._compute_residuals(states)[1][None] / -math.sqrt(self._variance)

    def log_likelihood(self, states: States) -> Values:
        return self.evaluate_terms(states)[0]

    def evaluate_terms(self, states: States) -> tuple[Values, LikelihoodTerms]:
        """Return the log-likelihood relative to the peak of the LOS density, and its terms."""
        residuals, innovations = self._compute_residuals(states)
        terms = evaluate_mixture(states, residuals, innovations, self._kalman, self._variance)
        return np.log(terms.likelihoods), terms

    def refine_estimate(self, estimate: PoseEstimate) -> PoseEstimate:
        """Add isotropic variance: the posterior is an arc, which a thin ellipse does not cover."""
        sigma = PARAMETERS.isotropic_sigma_ratio * estimate.covariance.major_axis_sigma
        covariance = estimate.covariance.add(Covariance.from_standard_deviations(sigma, 0.0))
        self._estimate = PoseEstimate(estimate.pose, covariance)
        return self._estimate

    def update_calibration(self, posterior: Particles) -> None:
        sensor, weights, terms = self._sensor, posterior.weights, posterior.likelihood_terms
        if terms is None or terms.states is not posterior.states:
            _, terms = self.evaluate_terms(posterior.states)
        _, residuals, innovations, squares, bases, los_likelihoods, likelihoods = terms
        prior_weights, ones = weights / likelihoods, get_constant_row(1.0, len(weights))
        prior_weights /= np.add.reduce(prior_weights)
        innovation = float(prior_weights.dot(innovations))
        pose_variance = max(float(prior_weights.dot(squares)) - innovation**2, 0.0)

        los, nu = los_likelihoods / likelihoods, STUDENT_T_DEGREES_OF_FREEDOM
        precisions = np.minimum((1 + 1 / nu) / bases, ones)  # the Student-t weight, capped at 1
        precisions *= los
        precisions *= 1 / self._variance
        # A small innovation is not persistent NLOS, or the pose would never recover from a slip.
        is_corroborated = sensor.outlier_runs.is_pose_corroborated and innovation > 0
        threshold = PARAMETERS.persistent_nlos_sigmas[not is_corroborated]
        nlos = np.minimum(bases * (nu / threshold**2), ones)
        nlos *= nlos
        nlos *= ones - los
        self._kalman.apply(
            posterior, precisions * innovations, float(weights.dot(precisions)), residuals, nlos
        )
        self._los_probability = float(weights.dot(los))
        self._normalized_innovation = innovation / math.sqrt(self._variance + pose_variance)
        self._posterior_residual = float(weights.dot(residuals))
        self._update_noise_estimator(float(prior_weights.dot(residuals)), pose_variance)
        sensor.last_poses = self._estimate.pose, self._update.odometry
        sensor.mean_distance_m += PARAMETERS.distance_smoothing * (
            self._distance - sensor.mean_distance_m
        )

    def test_consistency(self, posterior: Particles) -> Consistency:
        """Report the change in the strongest of four cumulative log-likelihood ratios.

        They test the same ranges, so they do not add: the runs of outliers, the filter bank, the
        calibration against its physical limits, and the duration of an odometry stall.
        """
        sensor, measurement, (pose, covariance) = self._sensor, self._measurement, self._estimate
        innovation, gate = self._normalized_innovation, PARAMETERS.inlier_gate_sigmas
        is_inlier = self._los_probability > 0.5 and abs(innovation) < gate
        x, y, yaw = pose.compose(self._mount_pose)
        if is_inlier:
            bearing = math.atan2(self._beacon[1] - y, self._beacon[0] - x) - yaw
            sensor.calibration.record_bearing(bearing)
            if not sensor.coverage.is_complete:  # A depth's gradient is along the optical axis.
                is_in_view = abs(math.cos(bearing)) > PARAMETERS.min_camera_cosine
                may_be_depth = is_in_view and sensor.calibration.may_measure_depth
                sensor.coverage.record_direction(yaw if may_be_depth else yaw + bearing)
        evidence = sensor.outlier_runs.record_range(
            measurement.beacon,
            measurement.stamp,
            self._distance,
            self._posterior_residual,
            innovation,
            is_inlier=is_inlier,
        )
        sensor.stall_detector.record_odometry(self._update.odometry, measurement.stamp / SECOND)
        update_bank(sensor, measurement, self._update, self._estimate)
        verify_pose(sensor, measurement, self._update, self._estimate)
        threshold, verifier = consistency.PARAMETERS.cusum_threshold, sensor.verifier
        evidence = max(
            evidence,
            sensor.isolator.evidence,
            2 * threshold if verifier and verifier.is_pose_refuted else 0.0,
            sensor.compute_calibration_evidence(),
            sensor.stall_detector.get_evidence(),
        )
        ratio = evidence - sensor.reported_evidence.get(measurement.topic, 0.0)
        sensor.reported_evidence[measurement.topic] = evidence
        bank = sensor.isolator.bank
        if evidence > threshold and bank and bank.get_best_fault() is ODOMETRY_FAULT:
            sensor.stall_detector.record_fault(contradicts_pose=True)
        is_observed = sensor.coverage.is_complete and not (
            sensor.stall_detector.is_stalled
            or sensor.multilateration.has_mirror_ambiguity(x, y, covariance)
        )
        return Consistency(
            math.exp(-((innovation / gate) ** 2)),
            confirms_position=is_inlier
            and is_observed
            and sensor.isolator.is_pose_supported
            and (verifier is None or verifier.is_pose_supported)
            and evidence < threshold / 2,
            log_likelihood_ratio=ratio,
        )

    def create_factors(self) -> list[Factor]:
        calibration, measurement = self._sensor.calibration, self._measurement
        _, scale, bias = calibration.shared_means
        x, y, z = self._beacon
        factor = create_range_factor(
            measurement,
            (x, y, z + self._update.mount.translation[2]),
            self._update.mount,
            self._kalman.noise,
            (scale, bias),
            may_measure_depth=calibration.may_measure_depth,
        )
        return [factor._replace(weight=self._los_probability)]

    def seed(self, count: int, random: Random) -> NDArray[np.float64] | None:
        odometry, last, isolator = (
            self._update.odometry,
            self._sensor.last_poses,
            self._sensor.isolator,
        )
        if isolator.has_corrected_pose and isolator.bank:
            return sample_gaussian_poses(isolator.bank.get_estimate(0, odometry), count, random)
        prior = last[0].compose(last[1].get_relative_pose(odometry)) if last else None
        return self._sensor.multilateration.sample_poses(odometry, prior, count, random)

    def _update_noise_estimator(self, residual: float, pose_variance: float) -> None:
        """Apply the prior mean `residual` (m), to which the pose adds `pose_variance` (m²)."""
        estimator, kalman, beacon = self._sensor.noise_estimator, self._kalman, self._kalman.beacon
        beacon.bias_track_age_s += kalman.interval_s
        if (
            estimator.measurement_count <= PARAMETERS.noise_warmup_count
            or beacon.bias_track_age_s >= PARAMETERS.noise_update_interval_s
        ):
            # Except after a long interval, the whole residual is attributed to the sensor. That
            # overestimates the noise of an overconfident filter, which lets it recover.
            beacon.bias_track = estimator.update(
                beacon.bias_track,
                (1.0, self._distance**2),
                beacon.bias_track_age_s,
                residual,
                (1 - kalman.decay) ** 3 * (pose_variance + kalman.static_variance),
                self._los_probability,
            )
            beacon.bias_track_age_s = 0.0

    def _compute_residuals(self, states: States) -> tuple[Values, Values]:
        """Return the `residuals` and `innovations` of `LikelihoodTerms`."""
        (x, y, height), origin = self._beacon, self._update.origin
        positions = compute_sensor_positions(states, self._update.mount)
        dx, dy = x - origin[0] - positions[0], y - origin[1] - positions[1]
        distances, depths = dx * dx, None
        distances += dy * dy
        if height:
            distances += height * height
        np.sqrt(distances, distances)
        if self._sensor.calibration.may_measure_depth:
            sensor_yaws = states[2] + self._mount_pose.yaw
            depths = np.abs(np.cos(sensor_yaws) * dx + np.sin(sensor_yaws) * dy)
        ranges, markov_biases = self._kalman.predict_ranges(states, distances, depths)
        residuals = self._measurement.distance - ranges
        return residuals, residuals - markov_biases
