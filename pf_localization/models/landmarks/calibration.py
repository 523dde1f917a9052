"""Online estimation of the landmark sensors' systematic errors and noise."""

import math

import numpy as np

from pf_localization.models.geometry import Covariance, Pose, PoseEstimate
from pf_localization.models.landmarks.parameters import PARAMETERS
from pf_localization.models.noise_estimation import Array

COURSE_INDEX, SCALE_INDEX = range(2)
_CAMERA_SIGMAS = np.array([sigma for _, sigma in PARAMETERS.sensor_errors])


class LandmarkCalibration:
    """Friedland's two-stage estimator (1969), with the particle filter as its first stage.

    The particles use the `mean` errors as if they were exact. This class tracks the sensitivity
    of their estimate to those errors, and so learns the errors from the innovations as a joint
    Kalman filter would. The errors are the odometry's course offset and distance scale, and then
    each sensor's.
    """

    def __init__(self) -> None:
        self._sigmas = np.array(
            [PARAMETERS.course_offset_sigma_rad, PARAMETERS.distance_scale_sigma]
        )
        self._sensitivity: Array  # (3, errors): of x, y and yaw
        self.mean: Array = np.zeros(2)
        self.covariance: Array = np.diag(self._sigmas**2)
        self.reset_tracking()

    def add_sensor(self, *, is_camera: bool) -> slice:
        """Append one sensor's errors, and return their indices."""
        sigmas = _CAMERA_SIGMAS if is_camera else np.array(PARAMETERS.range_finder_sigmas)
        count = len(sigmas)
        self._sigmas = np.r_[self._sigmas, sigmas]
        self.mean, self.covariance = (np.pad(a, (0, count)) for a in (self.mean, self.covariance))
        self.covariance[-count:, -count:] = np.diag(sigmas**2)
        self._sensitivity = np.pad(self._sensitivity, ((0, 0), (0, count)))
        return slice(len(self.mean) - count, len(self.mean))

    def get_sensor_errors(self) -> Array:
        """Return the mean errors (sensors, 6), in the order of `ERROR_NAMES`."""
        return self.mean[SCALE_INDEX + 1 :].reshape(-1, len(_CAMERA_SIGMAS))

    def reset_tracking(self) -> None:
        """Start from a pose that does not depend on the errors."""
        self._sensitivity = np.zeros((3, len(self.mean)))
        self._pose: Pose | None = None  # to which it applies

    def restore_uncertainty(self, fraction: float) -> None:
        """Move the covariance towards the prior's by `fraction`, from 0 to 1."""
        self.covariance += fraction * (np.diag(self._sigmas**2) - self.covariance)

    def predict_sensitivity(self, pose: Pose) -> None:
        """Propagate the sensitivity along the motion to the predicted `pose`."""
        if self._pose is not None:
            lever_arm = np.array([self._pose.y - pose.y, pose.x - self._pose.x])
            self._sensitivity[:2] += lever_arm[:, None] * self._sensitivity[2]
            self._sensitivity[:2, COURSE_INDEX] += lever_arm
            self._sensitivity[:2, SCALE_INDEX] += lever_arm[1], -lever_arm[0]
        self._pose = pose

    def record_correction(self, prior: PoseEstimate, posterior: PoseEstimate) -> float:
        """Apply another sensor's update. Return the fraction of a position error that it leaves."""
        self.predict_sensitivity(prior.pose)
        before, after = prior.covariance, posterior.covariance
        position = min((after.xx + after.yy) / max(before.xx + before.yy, 1e-12), 1.0)
        self._sensitivity[:2] *= position
        self._sensitivity[2] *= min(after.aa / max(before.aa, 1e-12), 1.0)
        self._pose = posterior.pose
        return position

    def compute_total_jacobian(
        self, pose_jacobian: Array, error_jacobian: Array, columns: slice
    ) -> Array:
        """Return the residuals' derivatives by all errors, including those through the pose."""
        jacobian: Array = pose_jacobian @ self._sensitivity
        jacobian[..., columns] += error_jacobian
        return jacobian

    def update_errors(
        self,
        innovations: Array,
        precisions: Array,
        pose_jacobian: Array,
        total_jacobian: Array,
        prior: Array,
        pose: Pose,
    ) -> Pose:
        """Apply m residuals of the prediction, and return the posterior `pose` for the new mean.

        `innovations` and `precisions` are (m,), `pose_jacobian` is (m, 3), `total_jacobian` is
        (m, errors), and `prior` (3, 3) is the predicted pose's covariance.
        """
        weighted = pose_jacobian.T * precisions
        gain = np.linalg.solve(np.eye(3) + prior @ (weighted @ pose_jacobian), prior @ weighted)
        correction = gain @ total_jacobian
        self._sensitivity -= correction
        # Cᵀ S⁻¹, for the innovations' covariance S = H P Hᵀ + R, by the matrix inversion lemma.
        projection = (total_jacobian - pose_jacobian @ correction).T * precisions
        covariance = np.linalg.solve(
            np.eye(len(self.mean)) + self.covariance @ (projection @ total_jacobian),
            self.covariance,
        )
        self.covariance = (covariance + covariance.T) / 2
        limits = PARAMETERS.max_calibration_sigmas * self._sigmas
        mean = self.mean - self.covariance @ (projection @ innovations)
        mean = mean.clip(-limits, limits)
        x, y, yaw = (self._sensitivity @ (mean - self.mean)).tolist()
        self.mean = mean
        self._pose = Pose(pose.x + x, pose.y + y, math.remainder(pose.yaw + yaw, math.tau))
        return self._pose

    def compute_pose_covariance(self) -> Covariance:
        """Return the pose error due to the errors' uncertainty, which the particles omit."""
        return Covariance.from_matrix(self._sensitivity @ self.covariance @ self._sensitivity.T)


class NoiseEstimator:
    """Online expectation maximization of the variance `coefficients` of `Rays.noise_terms`."""

    def __init__(self, *, is_camera: bool) -> None:
        self.coefficients = np.square(PARAMETERS.noise_sigmas)
        if not is_camera:
            self.coefficients[1::2] *= PARAMETERS.range_finder_noise_factor**2
        self._bounds = np.outer(np.square(PARAMETERS.noise_factor_bounds), self.coefficients)
        self._counts = np.full(len(self.coefficients), PARAMETERS.noise_count_bounds[0])

    def update_coefficients(self, terms: Array, squares: Array, weights: Array) -> None:
        """Apply m residuals' expected `squares` with `weights`, given their `terms` (m, 6).

        Each coefficient averages the ratio of the squares to their variances, in proportion to
        its share of those variances.
        """
        variances = terms @ self.coefficients
        shares = terms * self.coefficients * (weights / variances)[:, None]
        counts = self._counts + shares.sum(axis=0)
        updated: Array = self.coefficients * (1 + (squares / variances - 1) @ shares / counts)
        self.coefficients = updated.clip(*self._bounds)
        self._counts = np.minimum(counts, PARAMETERS.noise_count_bounds[1])
