"""Pose errors that the bias estimate would otherwise absorb.

A fix observes only the sum of position and bias. The position also rests on a seed fix or on the
odometry's scale, and where later fixes contradict those, its covariance must grow.
"""

import cmath
import math

from pf_localization.models.geometry import Covariance, Pose, PoseEstimate
from pf_localization.models.noise_estimation import compute_decay_factor
from pf_localization.models.position.parameters import PARAMETERS
from pf_localization.models.records import SECOND


class SeedInflation:
    """A pose that was seeded from a fix has that fix's bias, which may exceed the reported σ.

    `stamp` (ns), `reported_variance` (m²) and `bias_ratio` are those of that fix. A coarse seed
    `is_settled` once the estimate of the bias variance has stopped growing for the first time.
    """

    def __init__(self, stamp: int, reported_variance: float, bias_ratio: float) -> None:
        self._stamp, self._reported_variance = stamp, reported_variance
        self._bias_ratio = max(bias_ratio, 1.0)  # the largest that the pose's variance allows for
        self._doubling_age_s, self._doubling_ratio = 0.0, self._bias_ratio
        self.is_settled = reported_variance < PARAMETERS.precise_sigma_m**2

    def compute_inflation(
        self, stamp: int, bias_ratio: float, bias: complex, predicted: Covariance
    ) -> Covariance | None:
        """Return the covariance to add, given the current `bias_ratio` and `bias` x + iy (m).

        The variance grows in proportion to the bias variance. It also covers `bias`, which is the
        disagreement between the current fixes and the seed: either may be the wrong one.
        """
        age_s = abs(stamp - self._stamp) / SECOND
        if bias_ratio > 2 * self._doubling_ratio:
            self._doubling_age_s, self._doubling_ratio = age_s, bias_ratio
        self.is_settled |= age_s - self._doubling_age_s >= PARAMETERS.seed_settling_time_s
        weight = compute_decay_factor(age_s, PARAMETERS.bias_correlation_time_s)
        seed_variance = self._bias_ratio * self._reported_variance
        growth = weight * max(bias_ratio / self._bias_ratio - 1, 0.0)
        self._bias_ratio = max(self._bias_ratio, bias_ratio)
        # A pose that is more precise than its seed has been measured by another sensor.
        variance = min(seed_variance, predicted.major_axis_sigma**2)
        isotropic, bearing = growth * variance, cmath.phase(bias)
        required = weight * variance / seed_variance * abs(bias) ** 2
        radial = max(required - predicted.rotate(-bearing).xx, isotropic)
        if not radial:
            return None
        return Covariance(radial, yy=isotropic, aa=growth * predicted.aa).rotate(bearing)


class ScaleErrorTest:
    """Tests the prior that a fast vehicle has precise odometry, on the along-track offset.

    At first, a scale error cannot be told apart from an excursion of the bias. `margin` then
    covers both in the published covariance. If the offset persists, the prior `is_rejected`.
    """

    def __init__(self) -> None:
        self.is_rejected = False
        self.margin: Covariance | None = None
        self._odometry: Pose | None = None
        # Both are summed over about the last bias correlation time.
        self._distance_m = self._exceedance_s = 0.0

    def compute_correction(
        self,
        offset: complex,
        fix_variance: float,
        predicted: PoseEstimate,
        odometry: Pose,
        interval_s: float,
    ) -> PoseEstimate | None:
        """Update `margin`. If the offset has persisted, return the pose offset that removes it.

        `offset` is fix − position, x + iy (m). `fix_variance` (m²) is the reported one.
        """
        decay = compute_decay_factor(interval_s, PARAMETERS.bias_correlation_time_s)
        step_m = math.dist((self._odometry or odometry)[:2], odometry[:2])
        self._distance_m, self._odometry = decay * self._distance_m + step_m, odometry
        if (
            predicted.covariance.major_axis_sigma**2
            < PARAMETERS.finer_sensor_variance_fraction * fix_variance
        ):
            self._distance_m = 0.0
        yaw, self.margin = predicted.pose.yaw, None
        forward_m = (offset * cmath.exp(-1j * yaw)).real
        sigma = math.sqrt(fix_variance + predicted.covariance.rotate(-yaw).xx)
        max_forward_m = PARAMETERS.max_scale_error * self._distance_m
        if not PARAMETERS.scale_error_gate * sigma < abs(forward_m) < max_forward_m:
            self._exceedance_s *= decay
            return None
        self._exceedance_s += min(interval_s, PARAMETERS.max_excursion_s / 2)
        if self._exceedance_s <= PARAMETERS.max_excursion_s:
            # The second moment of an error that is 0 or `forward_m` with equal probability.
            self.margin = Covariance(forward_m**2 / 2).rotate(yaw)
            return None
        self.is_rejected, self._exceedance_s = True, 0.0
        shift = Pose(forward_m * math.cos(yaw), forward_m * math.sin(yaw))
        return PoseEstimate(shift, Covariance(fix_variance).rotate(yaw))
