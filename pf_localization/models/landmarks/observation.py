"""One message's update of the particles, the calibration and the integrity statistics."""

import math
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from pf_localization.models import consistency
from pf_localization.models.consistency import Consistency
from pf_localization.models.context import UpdateContext
from pf_localization.models.factors import Factor, compute_yaw_residuals
from pf_localization.models.geometry import Covariance, Pose, PoseEstimate, wrap_angle
from pf_localization.models.landmarks import error_model
from pf_localization.models.landmarks.association import associate_detections
from pf_localization.models.landmarks.calibration import COURSE_INDEX, SCALE_INDEX
from pf_localization.models.landmarks.detections import Detections, Source
from pf_localization.models.landmarks.error_model import LATERAL, RANGE, YAW, project_covariance
from pf_localization.models.landmarks.factor import create_detection_factors, create_sensor_errors
from pf_localization.models.landmarks.parameters import PARAMETERS
from pf_localization.models.maps.landmark_map import Indices
from pf_localization.models.noise_estimation import STUDENT_T_DEGREES_OF_FREEDOM, Array
from pf_localization.models.sensor import Observation
from pf_localization.smc.filter import FilterSettings
from pf_localization.smc.particles import Particles, States, Values
from pf_localization.smc.random import Random
from pf_localization.smc.regularization import LiuWestKernel

if TYPE_CHECKING:
    from pf_localization.models.landmarks.sensor import LandmarkSensor

_HYPOTHESIS_COVARIANCE = Covariance.from_standard_deviations(*PARAMETERS.hypothesis_sigmas).matrix
_ASSOCIATION_SIGMAS = 8.0  # beyond which the likelihood is that of an outlier


class LandmarkObservation(Observation):
    """Each detection is a Student-t residual or an outlier. `error_model.py` has the geometry.

    The log-likelihood is multiplied by `information_fraction`, for errors that repeat.
    """

    calibrates_odometry = True

    def __init__(
        self,
        sensor: "LandmarkSensor",
        source: Source,
        detections: Detections,
        update: UpdateContext,
        information_fraction: float,
    ) -> None:
        self._sensor, self._source, self._update = sensor, source, update
        self._detections, self._origin = detections, complex(*update.origin)
        calibration, rays, predicted = sensor.calibration, detections.rays, update.predicted
        self.course_offset = calibration.mean.item(COURSE_INDEX)
        self.distance_scale_error = calibration.mean.item(SCALE_INDEX)
        self.particle_count = sensor.context.settings.of(FilterSettings).max_particles
        self._is_anonymous = detections.indices < 0
        self._has_anonymous = bool(self._is_anonymous.any())
        identified_count = int((detections.is_enabled & ~self._is_anonymous).sum())
        has_baseline = identified_count > 1 and detections.lengths is None
        self.measures_yaw = has_baseline or bool(detections.has_channel[YAW].any())
        fraction = information_fraction if predicted else 1.0
        self._weights = fraction * detections.is_enabled
        self._prior = predicted.covariance.matrix if predicted else _HYPOTHESIS_COVARIANCE
        self._pose_jacobian = error_model.compute_pose_jacobian(
            detections.points, rays.directions, predicted.pose.yaw if predicted else 0.0
        )
        self._total_jacobian = calibration.compute_total_jacobian(
            self._pose_jacobian, error_model.compute_error_jacobian(rays), source.columns
        )
        self._pose_variances = project_covariance(self._prior, self._pose_jacobian)
        self._error_variances = project_covariance(calibration.covariance, self._total_jacobian)
        variances = detections.variances + self._error_variances
        if predicted:
            ratio = PARAMETERS.min_variance_ratio * float(self._weights.sum())
            self._variances = np.maximum(variances, ratio * self._pose_variances)
            self.resampling_kernel = LiuWestKernel.from_uncertainty(
                predicted.covariance.major_axis_sigma,
                predicted.covariance.aa,
                math.sqrt(self._variances[:YAW].max(axis=0).min()),
            )
        else:
            self._variances = variances + self._pose_variances
        self._outlier_likelihoods = np.full(len(rays.points), PARAMETERS.outlier_likelihood)
        clutter_fraction = 1 - source.monitor.match_fraction
        if self._has_anonymous:
            # The ratio of the clutter's density to the peak of a landmark's.
            areas = math.tau * np.sqrt(self._variances[RANGE] * self._variances[LATERAL])
            ratios = areas * detections.density * clutter_fraction / (1 - clutter_fraction)
            ratios = np.maximum(np.minimum(ratios, 0.5), PARAMETERS.outlier_likelihood)
            self._outlier_likelihoods[self._is_anonymous] = ratios[self._is_anonymous]
        # The expected value at the right pose, so that clutter does not reject a hypothesis.
        losses = 1 - clutter_fraction * self._is_anonymous * np.log(self._outlier_likelihoods)
        self.peak_log_likelihood = -float(self._weights @ losses)
        self._residuals: Array | None = None  # at the posterior
        self._fixed_indices = None if self._has_anonymous else detections.indices

    @property
    def is_association_ambiguous(self) -> bool:
        """Whether the prediction is too wide to tell a landmark from its neighbours."""
        if not self._is_anonymous.all():
            return False
        variances = np.sort(self._pose_variances[:YAW].max(axis=0))
        variance = variances.item((len(variances) - 1) // 2)
        return variance * self._detections.density > PARAMETERS.max_association_sigma**2

    def fix_association(self, pose: Pose) -> None:
        """Use the landmarks that the global `pose` implies for all particles."""
        self._fixed_indices = self._find_landmarks(pose)

    def log_likelihood(self, states: States) -> Values:
        detections, weights = self._detections, self._weights.astype(np.float32)
        landmarks = detections.landmarks.points[self._associate_detections(states)] - self._origin
        offsets = error_model.compute_offsets(
            landmarks.astype(np.complex64),
            states[0] + 1j * states[1],
            states[2],
            detections.points.astype(np.complex64)[:, None],
            detections.rays.directions.astype(np.complex64)[:, None],
        )
        scales = (self._variances**-0.5).astype(np.float32)[:, :, None]
        if detections.lengths is None:
            squares = np.square(offsets.real * scales[RANGE])
            squares += np.square(offsets.imag * scales[LATERAL])
        else:
            lengths = detections.lengths.astype(np.float32)[:, None]
            arcs = error_model.convert_to_bearing_offsets(offsets, lengths)
            squares = np.square(arcs * scales[LATERAL])
        likelihoods = error_model.compute_student_likelihood(squares, detections.dimension)
        if detections.tag_yaws is not None:
            rows = detections.has_channel[YAW]
            yaws, probabilities = detections.tag_yaws[:, :, rows].astype(np.float32)
            variances = self._variances[YAW, rows].astype(np.float32)
            # The orientation of a tag that is not at its position is no evidence.
            likelihoods[rows] *= error_model.compute_yaw_likelihood(
                states[2], yaws, probabilities, variances
            )
        likelihoods += self._outlier_likelihoods.astype(np.float32)[:, None]
        log_likelihoods: Values = weights @ np.log(likelihoods)
        return log_likelihoods

    def refine_estimate(self, estimate: PoseEstimate) -> PoseEstimate:
        """Update the calibration, and return the pose that the new calibration implies."""
        detections, predicted, sensor = self._detections, self._update.predicted, self._sensor
        residuals = self._residuals = self._compute_residuals(estimate.pose)
        self._estimate = estimate
        if predicted is None:
            return estimate
        squares = np.square(residuals) / self._variances
        robust_weights = np.empty_like(squares)
        robust_weights[:] = error_model.compute_robust_weights(
            squares[RANGE] + squares[LATERAL], detections.dimension, self._outlier_likelihoods
        )
        self._is_inlier = robust_weights[RANGE] > 0.1
        if detections.tag_yaws is not None:
            robust_weights[YAW] = self._is_inlier * error_model.compute_robust_weights(
                squares[YAW], 1, PARAMETERS.orientation_outlier_likelihood
            )
        self._robust_weights = robust_weights
        weights = robust_weights * self._weights * detections.has_channel
        (x, y, yaw), pose = predicted.pose, estimate.pose
        step = x - pose.x, y - pose.y, wrap_angle(yaw - pose.yaw)
        pose = sensor.calibration.update_errors(
            (residuals + self._pose_jacobian @ step).ravel(),
            (weights / self._variances).ravel(),
            self._pose_jacobian.reshape(-1, 3),
            self._total_jacobian.reshape(residuals.size, -1),
            self._prior,
            pose,
        )
        return PoseEstimate(pose, estimate.covariance)

    def update_calibration(self, posterior: Particles) -> None:
        """Update the noise. The part of a residual that the fit has absorbed is added back."""
        detections, residuals = self._detections, self._residuals
        if residuals is None or self._update.predicted is None:
            return
        variances = detections.variances
        self._fit_variances = project_covariance(
            self._estimate.covariance.matrix, self._pose_jacobian
        )
        absorbed = np.minimum(self._fit_variances * self._weights, variances)
        squares = self._robust_weights * np.square(residuals) + absorbed
        # A residual that the pose or the calibration dominates says little about the noise.
        weights = self._weights * self._is_inlier * detections.has_channel
        weights *= np.square(variances / self._variances)
        self._source.noise.update_coefficients(
            detections.rays.noise_terms.reshape(residuals.size, -1),
            squares.ravel(),
            weights.ravel(),
        )
        if (count := int(self._is_inlier.sum())) > 0:
            variance = float(variances[2 - detections.dimension, self._is_inlier].min())
            self._sensor.record_persistent_variance(variance / count)

    def test_consistency(self, posterior: Particles) -> Consistency:
        """Report an infinite ratio if either monitor refutes the pose, and otherwise none."""
        detections, sensor, residuals = self._detections, self._sensor, self._residuals
        if residuals is None or self._update.predicted is None:
            return Consistency(None)
        variances = self._variances[:YAW] + self._fit_variances[:YAW] + PARAMETERS.gate_floor_m**2
        squares = (np.square(residuals[:YAW]) / variances).sum(axis=0)
        agrees, gate = squares < PARAMETERS.gate_sigmas**2, PARAMETERS.gate_sigmas
        is_confirmed, refuting_count, is_refuted = False, 0, False
        is_testable = ~self._is_anonymous
        if detections.lengths is not None:
            # The arc of a nearly vertical bearing is within the gate at every pose.
            noise_m = np.sqrt(detections.variances[LATERAL])
            is_testable &= math.pi * detections.lengths > gate * noise_m
        if len(rows := np.flatnonzero(is_testable)):
            names = [detections.landmarks.names[index] for index in detections.indices[rows]]
            offsets = np.hypot(*residuals[:YAW, rows]).tolist()
            results = zip(names, agrees[rows].tolist(), offsets, strict=True)
            is_confirmed = sensor.monitor.record_detections(detections.time_s, results)
            refuting_count = sensor.monitor.detect_fault(detections.time_s)
        if self._has_anonymous:
            monitor, mask = self._source.monitor, self._is_anonymous
            chances = math.pi * gate**2 * np.sqrt(variances.prod(axis=0)) * detections.density
            is_confirmed |= monitor.record_matches(agrees[mask], chances[mask])
            if monitor.evidence > consistency.PARAMETERS.cusum_threshold:
                monitor.evidence, is_refuted = 0.0, not is_confirmed
        fit = float(np.exp(squares * (-1 / gate**2)).mean())
        if is_refuted or refuting_count:
            sensor.record_fault(self._estimate.pose, self._update.odometry, refuting_count)
            return Consistency(fit, log_likelihood_ratio=math.inf)
        return Consistency(fit, is_confirmed and sensor.verify_track(self._estimate.covariance))

    def create_factors(self) -> list[Factor] | None:
        """Return a factor for each inlier's position, and one for its likelier yaw."""
        detections, source = self._detections, self._source
        if self._residuals is None or self._update.predicted is None:
            return []
        indices = self._find_landmarks(self._estimate.pose).tolist()
        names = [detections.landmarks.names[index] for index in indices]
        points, weights = detections.landmarks.points[indices].tolist(), self._weights.tolist()
        factors = create_detection_factors(
            detections.rays,
            detections.variances,
            detections.lengths,
            list(zip(names, points, weights, strict=True)),
            create_sensor_errors(
                source.columns.start, self._sensor.calibration.mean[source.columns].tolist()
            ),
        )
        is_used = self._is_inlier & detections.is_enabled
        factors = list(compress(factors, is_used))
        for row in np.flatnonzero(is_used & detections.has_channel[YAW]).tolist():
            yaw = self._estimate.pose.yaw - self._residuals.item(YAW, row)
            constants = yaw, math.sqrt(detections.variances[YAW, row])
            nu = STUDENT_T_DEGREES_OF_FREEDOM
            factors.append(Factor(compute_yaw_residuals, Pose(), constants, (), nu, weights[row]))
        return factors

    def seed(self, count: int, random: Random) -> NDArray[np.float64] | None:
        return self._sensor.sample_poses(self._detections, self._update, count, random)

    def _associate_detections(self, states: States) -> Indices:
        """Return the landmark of each detection: (n, particles), or (n, 1) if all agree."""
        detections, mask = self._detections, self._is_anonymous
        if self._fixed_indices is not None:
            return self._fixed_indices[:, None]
        gates_m = _ASSOCIATION_SIGMAS * np.sqrt(self._variances[:YAW].max(axis=0))
        nearest = associate_detections(
            detections.landmarks, detections.points, gates_m, states, self._origin
        )
        return np.where(mask[:, None], nearest, detections.indices[:, None])

    def _find_landmarks(self, pose: Pose) -> Indices:
        """Return the landmark (n,) of each detection, at the global `pose`."""
        if self._fixed_indices is not None:
            return self._fixed_indices
        detections = self._detections
        projected = complex(pose.x, pose.y) + np.exp(1j * pose.yaw) * detections.points
        nearest = detections.landmarks.find_nearest(projected)[1]
        return np.where(self._is_anonymous, nearest, detections.indices)

    def _compute_residuals(self, pose: Pose) -> Array:
        """Return the residuals (3, n) at the global `pose`, with the likelier yaw of each tag."""
        detections, position = self._detections, complex(pose.x, pose.y)
        offsets = error_model.compute_offsets(
            detections.landmarks.points[self._find_landmarks(pose)],
            position,
            pose.yaw,
            detections.points,
            detections.rays.directions,
        )
        residuals = np.zeros((3, len(offsets)))
        if detections.lengths is None:
            residuals[RANGE], residuals[LATERAL] = offsets.real, offsets.imag
        else:
            residuals[LATERAL] = error_model.convert_to_bearing_offsets(offsets, detections.lengths)
        if detections.tag_yaws is not None:
            yaws, probabilities = detections.tag_yaws
            errors = (pose.yaw - yaws + math.pi) % math.tau - math.pi
            scores = probabilities * error_model.compute_student_likelihood(
                np.square(errors) / self._variances[YAW], 1
            )
            residuals[YAW] = np.where(scores[0] >= scores[1], *errors) * detections.has_channel[YAW]
        return residuals
