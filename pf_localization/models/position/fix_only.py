"""The Kalman update for position fixes while nothing measures the motion.

fix = sensor position + Gauss-Markov bias + white noise. The path then cannot reveal the bias, so
it has the part of the reported variance that does not appear as white noise.
"""

import math

import numpy as np

from pf_localization.models.consistency import PARAMETERS as CONSISTENCY
from pf_localization.models.geometry import Covariance
from pf_localization.models.motion.constant_velocity import ConstantVelocityFilter, SensorOffset
from pf_localization.models.noise_estimation import STUDENT_T_DEGREES_OF_FREEDOM as _DOF
from pf_localization.models.position.parameters import FIX_ONLY_PARAMETERS as FIX_ONLY
from pf_localization.models.position.parameters import PARAMETERS


class FixOnlyModel:
    """One topic's errors. `white_ratio` is its white variance over the reported variance."""

    def __init__(self, *, has_known_variance: bool) -> None:
        self._has_known_variance = has_known_variance
        self.white_ratio, self._count = FIX_ONLY.initial_white_ratio, FIX_ONLY.prior_count
        self._reported_variance = self._bias_sigma = 0.0  # m² and m, at the last fix

    @property
    def bias_variance(self) -> float:
        """The stationary variance (m² per axis) at the last fix."""
        return self._bias_sigma**2

    def get_calibration(self) -> dict[str, float]:
        white = self.white_ratio * self._reported_variance
        return {"fix_noise": math.sqrt(white), "fix_wander": self._bias_sigma}

    def apply_fix(
        self,
        belief: ConstantVelocityFilter,
        offset: SensorOffset,
        position: tuple[float, float],
        reported: Covariance,
    ) -> float:
        """Correct `belief` with the global `position` (m), and return its normalized innovation."""
        index, variance = self._prepare_bias(belief, reported), self._reported_variance
        jacobian = np.zeros((2, belief.means.shape[-1]))
        jacobian[:, :2], jacobian[:, 2:4] = np.eye(2), -offset.delay_s * np.eye(2)
        jacobian[:, index : index + 2] = self._bias_sigma * np.eye(2)
        innovations = position - offset.get_positions(belief.means)
        innovations -= self._bias_sigma * belief.means[..., index : index + 2]
        white = self.white_ratio * reported.matrix[:2, :2]
        cross, covariances = belief.project_covariances(jacobian)
        covariances += white + offset.variance * np.eye(2)
        precisions = np.linalg.inv(covariances)
        scaled = (precisions @ innovations[..., None])[..., 0]
        squares = (scaled * innovations).sum(axis=-1)
        inliers = np.sqrt(np.linalg.det(precisions)) * np.exp(-squares / 2)
        # An outlier is Student-t at `fault_scale` times the σ, with one density for all levels.
        weights = belief.weights.ravel()
        scale = CONSISTENCY.fault_scale**2 * max(self.white_ratio, 1.0) * variance
        scale += weights.dot(covariances[..., 0, 0].ravel())
        square = np.square(weights.dot(innovations.reshape(-1, 2))).sum() / scale
        outlier = PARAMETERS.outlier_probability / scale * (1 + square / _DOF) ** -(_DOF / 2 + 1)
        densities = inliers + (outlier + 1e-100)
        inliers /= densities
        belief.apply_measurement(cross, innovations, precisions, inliers, densities)
        if np.vdot(belief.weights, inliers) > 0.5:
            belief.fix_age_s = 0.0

        # Online expectation-maximization: E[noise²] = R + R (S⁻¹ ν νᵀ S⁻¹ − S⁻¹) R.
        excess = (scaled.dot(white) * scaled).sum(axis=-1) - (precisions * white).sum(axis=(-1, -2))
        self._count = min(self._count + 1, FIX_ONLY.memory_count)
        self.white_ratio *= 1 + float(np.vdot(belief.weights * inliers, excess)) / 2 / self._count
        self.white_ratio = max(self.white_ratio, FIX_ONLY.min_white_ratio)
        return math.sqrt(np.vdot(belief.weights, squares))

    def _prepare_bias(self, belief: ConstantVelocityFilter, reported: Covariance) -> int:
        """Return the index of the bias states, which are in units of `_bias_sigma`."""
        variance, (low, high) = (reported.xx + reported.yy) / 2, PARAMETERS.fix_type_ratio_bounds
        is_same_type = low * self._reported_variance < variance < high * self._reported_variance
        if (index := belief.indices.get(self)) is None:
            index = belief.add_states(self, [PARAMETERS.bias_correlation_time_s] * 2)
            is_same_type = False
        if not is_same_type:
            belief.reset_state(index, 1.0)
            belief.reset_state(index + 1, 1.0)
        ratio = (1 - self.white_ratio) * self._has_known_variance
        ratio = max(ratio, FIX_ONLY.min_bias_ratio * self.white_ratio)
        self._reported_variance, self._bias_sigma = variance, math.sqrt(ratio * variance)
        return index
