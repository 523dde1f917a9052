"""The error model of one topic's fixes: white noise plus a first-order Gauss-Markov bias."""

import math
from typing import NamedTuple

import numpy as np

from pf_localization.models.context import Context
from pf_localization.models.geometry import Pose
from pf_localization.models.noise_estimation import (
    BiasTrack,
    MultipleModelNoiseEstimator,
    NoiseVariances,
    build_candidate_grid,
    compute_decay_factor,
)
from pf_localization.models.position.inflation import ScaleErrorTest, SeedInflation
from pf_localization.models.position.parameters import PARAMETERS
from pf_localization.models.records import SECOND
from pf_localization.smc.particles import Particles, States, Values


class BiasPrediction(NamedTuple):
    """The Kalman prediction b ← `decay` · b of the bias at one fix. Variances are m² per axis."""

    stamp: int
    interval_s: float  # since the previous fix
    reported_variance: float
    smoothed_variance: float  # the reported variance, averaged over recent fixes
    noise: NoiseVariances  # of the white noise and of the stationary bias
    decay: float
    variance: float  # of the predicted bias

    @property
    def bias_ratio(self) -> float:
        """The stationary bias variance over the reported variance."""
        return self.noise.bias / self.smoothed_variance


class PositionBiasEstimator:
    """A Kalman filter per particle for the bias: its mean in two `rows`, and one shared variance.

    A constant offset is unobservable from motion. So with `has_known_variance`, the reported
    variance is a lower bound, and the part that does not appear as white noise is taken as bias.
    Larger errors are estimated. `pending_seed` becomes `seed` when the particles are replaced.
    """

    def __init__(self, context: Context, *, has_known_variance: bool) -> None:
        white, bias = build_candidate_grid(
            *(
                np.geomspace(*PARAMETERS.candidate_sigma_bounds, count)
                for count in PARAMETERS.candidate_counts
            )
        )
        slope, tail_exponent, tail_scale = PARAMETERS.total_sigma_prior
        median, log_sigma = PARAMETERS.white_sigma_prior
        log_total = np.log(np.hypot(white, bias))
        log_prior = np.where(
            log_total < 0, slope * log_total, -tail_exponent * np.log1p(abs(log_total) / tail_scale)
        )
        log_prior -= 0.5 * (np.log(white / median) / log_sigma) ** 2
        self._noise = MultipleModelNoiseEstimator(
            white[None] ** 2, (bias / white) ** 2, PARAMETERS.bias_correlation_time_s, log_prior
        )
        self.rows, self._has_known_variance = context.claim_rows(2), has_known_variance
        self.pending_seed: SeedInflation | None = None
        self._previous: BiasPrediction | None = None
        self._process_variance = 0.0  # m² that the motion adds between fixes
        self.reset_tracking()

    def reset_tracking(self) -> None:
        """Restart the bias for new particles. The noise estimate is kept."""
        self._track: BiasTrack | None = None
        self.seed, self.pending_seed = self.pending_seed, None
        self.scale_test = ScaleErrorTest()
        self.standstill: tuple[Pose, complex] | None = None  # the odometry, and the bias then
        self.mean, self._variance = 0j, 0.0  # x + iy (m), and m²

    def reset_noise(self) -> None:
        """Restart the noise estimate from its prior. The next fix has no predecessor."""
        self._noise.reset()
        self._track = self.seed = None

    def predict_bias(self, stamp: int, reported_variance: float) -> BiasPrediction:
        """Predict the bias at `stamp` (ns), with no side effects."""
        previous, time_s = self._track and self._previous, PARAMETERS.bias_correlation_time_s
        interval_s, smoothed, ratio = math.inf, reported_variance, 1.0
        if previous:
            interval_s = abs(stamp - previous.stamp) / SECOND
            ratio = reported_variance / previous.smoothed_variance
            if PARAMETERS.fix_type_ratio_bounds[0] < ratio < PARAMETERS.fix_type_ratio_bounds[1]:
                difference, ratio = previous.smoothed_variance - reported_variance, 1.0
                smoothed += compute_decay_factor(interval_s, time_s) * difference
        observed = self._noise.get_expected_variances((smoothed,))
        white_floor = min(smoothed, PARAMETERS.unobservable_white_ratio * self._process_variance)
        white = max(observed.white, white_floor) * reported_variance / smoothed
        bias_floor = smoothed - observed.white / PARAMETERS.min_white_fraction
        bias = max(observed.bias, bias_floor if self._has_known_variance else 0.0)
        # The unobserved part of the bias changes no faster than the observed part.
        decay = compute_decay_factor(interval_s, time_s * bias / observed.bias) * min(ratio, 1.0)
        increase = max(bias - previous.noise.bias, 0.0) if previous else 0.0
        variance = bias + decay**2 * (self._variance + increase - bias)
        noise = NoiseVariances(white, bias)
        return BiasPrediction(
            stamp, interval_s, reported_variance, smoothed, noise, decay, variance
        )

    def update_bias(
        self, prediction: BiasPrediction, posterior: Particles, innovations: States, gains: Values
    ) -> None:
        """Apply the Kalman update, with `innovations` (2, particles) in m and their `gains`."""
        bias = posterior.states[self.rows]
        bias *= prediction.decay
        bias += gains * innovations
        self.mean, self._previous = complex(*bias.dot(posterior.weights).tolist()), prediction
        self._variance = prediction.variance * (1 - float(gains.dot(posterior.weights)))

    def update_noise(
        self, prediction: BiasPrediction, pre_fit: complex, post_fit: complex, variance: float
    ) -> None:
        """Update the noise estimate with a fix's mean residuals x + iy (m).

        `variance` (m²) is what the motion has added since the previous fix.
        """
        self._track = self._noise.update(
            self._track, (prediction.reported_variance,), prediction.interval_s, pre_fit, variance
        )
        self._track.mean += post_fit - pre_fit
        gain = PARAMETERS.process_variance_gain
        self._process_variance += gain * (variance - self._process_variance)

    def get_calibration(self) -> dict[str, float]:
        """Return the σ of the white noise and of the bias, and the bias, in metres."""
        if self._previous is None:
            return {}
        white, _ = self._noise.get_expected_variances((self._previous.smoothed_variance,))
        return {
            "fix_noise": math.sqrt(white),
            "fix_wander": math.sqrt(self._previous.noise.bias),
            "fix_bias_x": self.mean.real,
            "fix_bias_y": self.mean.imag,
        }
