"""A beacon that is excluded because it is not at its listed position."""

import math
from collections import deque

import numpy as np

from pf_localization.models.beacons.parameters import PARAMETERS
from pf_localization.models.geometry import Vector
from pf_localization.models.noise_estimation import Array


class MovedBeacon:
    """Estimates the position from the tracked poses, starting at the global x + iy of `guess`."""

    def __init__(self, listed: Vector, guess: complex) -> None:
        self._listed, self._position, self._sigma_m = listed, [guess.real, guess.imag], math.inf
        self._samples: deque[tuple[float, ...]] = deque(maxlen=PARAMETERS.window_size)
        self._readmission_score, self._is_fit_current = 0, True

    @property
    def is_restored(self) -> bool:
        """Whether its ranges match the listed position again."""
        return self._readmission_score > PARAMETERS.readmission_score

    def record_range(self, position: Vector, distance: float, sigma: float) -> None:
        """Store a calibrated range, `distance` ± `sigma` (m), from the global `position`."""
        if (
            self._samples
            and math.dist(position, self._samples[-1][:3]) < PARAMETERS.sample_spacing_m
        ):
            return
        self._samples.append((*position, distance, sigma))
        residual = distance - math.dist(position, self._listed)
        is_inlier = abs(residual) < PARAMETERS.inlier_gate_sigmas * sigma
        self._readmission_score = max(self._readmission_score + (1 if is_inlier else -2), 0)
        self._is_fit_current = False

    def describe_position(self) -> str:
        """Return the estimated position, which is fitted only on demand."""
        if not self._is_fit_current and len(self._samples) >= PARAMETERS.min_range_count:
            self._fit_position()
        uncertainty = f"± {self._sigma_m:.2f} m" if self._sigma_m < math.inf else "(preliminary)"
        return "its estimated position is ({:.2f}, {:.2f}) ".format(*self._position) + uncertainty

    def _fit_position(self) -> None:
        """Fit x and y at the listed height, with a weak prior at the listed position."""
        from scipy.optimize import least_squares  # Only on demand: the import is slow.

        samples, listed = np.array(self._samples), np.array(self._listed)

        def compute_residuals(position: Array) -> Array:
            distances = np.linalg.norm(samples[:, :3] - [*position, listed[2]], axis=1)
            prior = (position - listed[:2]) / PARAMETERS.displacement_prior_sigma_m
            return np.concatenate([(samples[:, 3] - distances) / samples[:, 4], prior])

        fits = (
            least_squares(compute_residuals, start, loss="soft_l1")  # type: ignore[operator]
            for start in (self._position, listed[:2])
        )
        fit = min(fits, key=lambda result: result.cost)
        sigma_m = max(np.linalg.eigvalsh(fit.jac.T @ fit.jac)[0], 1e-6) ** -0.5
        self._is_fit_current = True
        if sigma_m < PARAMETERS.max_position_sigma_m:
            self._position, self._sigma_m = fit.x.tolist(), sigma_m
