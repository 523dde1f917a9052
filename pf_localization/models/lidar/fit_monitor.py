"""The integrity statistic of one lidar's scan matches.

Maps become outdated, so the inlier ratio is compared with its own running means. A changed area
enters the field of view gradually, whereas a kidnap lowers the ratio in one scan.
"""

from pf_localization.models import consistency
from pf_localization.models.consistency import Consistency, Degradation
from pf_localization.models.lidar.parameters import PARAMETERS
from pf_localization.models.lidar.scan_matching import ScanMatch, compute_match_cost

_MAX_LOG_LIKELIHOOD_RATIO = consistency.PARAMETERS.cusum_threshold / (
    PARAMETERS.min_fault_count - 0.5
)


class ScanFitMonitor:
    """Running means of the beam statistics, and a likelihood ratio of the wall crossings."""

    def __init__(self) -> None:
        self.recent_inlier_ratio = self._mean_inlier_ratio = 1.0
        self._mean_crossing_ratio = self._log_likelihood_ratio = 0.0
        self._update_count = self._urgent_update_count = 0

    @property
    def is_urgent(self) -> bool:
        """Whether the next scan must update the filter even at standstill."""
        return self._log_likelihood_ratio > 0 or self._urgent_update_count > 0

    def has_sudden_drop(self, match: ScanMatch) -> bool:
        return self.recent_inlier_ratio - match.inlier_ratio > PARAMETERS.inlier_drop

    def get_degradation(self, match: ScanMatch) -> Degradation:
        if self.has_sudden_drop(match) or match.inlier_ratio < PARAMETERS.min_usable_inlier_ratio:
            return "sudden"
        min_ratio = max(
            self._mean_inlier_ratio - PARAMETERS.inlier_drop, PARAMETERS.low_inlier_ratio
        )
        has_crossings = match.wall_crossing_ratio > 2 * PARAMETERS.nominal_crossing_ratio
        return "gradual" if match.inlier_ratio < min_ratio or has_crossings else "none"

    def suggests_slip(self, match: ScanMatch) -> bool:
        """Return True if the true pose may just have left the support of the particle set."""
        return (
            self.has_sudden_drop(match)
            or match.wall_crossing_ratio
            > self._mean_crossing_ratio + PARAMETERS.nominal_crossing_ratio
        )

    def classify_fit(self, match: ScanMatch) -> Consistency:
        """Add `match` to the running means, and return its consistency."""
        _, inlier_ratio, crossing_ratio, _ = match
        degradation = self.get_degradation(match)
        if self._update_count < PARAMETERS.initial_update_count and degradation != "none":
            # The running means have no data yet, so a fair fit is not a drop.
            is_fair = inlier_ratio > PARAMETERS.low_local_inlier_ratio
            degradation = "initial" if is_fair else degradation
        self._urgent_update_count -= 1
        if self.has_sudden_drop(match):
            self._urgent_update_count = PARAMETERS.urgent_update_count
        elif degradation == "none":
            self._urgent_update_count = 0
        self._update_means(match)
        right, wrong, sigma = PARAMETERS.crossing_model
        midpoint = max((right + wrong) / 2, PARAMETERS.crossings_per_inlier * inlier_ratio)
        ratio = (wrong - right) / sigma**2 * (crossing_ratio - midpoint)
        self._log_likelihood_ratio = min(ratio, _MAX_LOG_LIKELIHOOD_RATIO)
        return Consistency(
            inlier_ratio,
            inlier_ratio > PARAMETERS.min_usable_inlier_ratio and ratio < 0,
            self._log_likelihood_ratio,
            compute_match_cost(inlier_ratio, crossing_ratio),
            degradation,
        )

    def classify_verified_fit(
        self,
        match: ScanMatch,
        local_inlier_ratio: float,
        known_inlier_ratio: float,
        *,
        is_established: bool,
    ) -> Consistency:
        """As `classify_fit`, for a scan that continues a verified track.

        The ratios are the local map's on the static map: of all points, and of the known ones.
        """
        degradation: Degradation = "none"
        if not is_established:
            degradation = (
                "none" if match.inlier_ratio >= PARAMETERS.good_inlier_ratio else "initial"
            )
        elif known_inlier_ratio < PARAMETERS.low_local_inlier_ratio:
            degradation = "continuous"
        self._update_means(match)
        self._log_likelihood_ratio, self._urgent_update_count = -_MAX_LOG_LIKELIHOOD_RATIO, 0
        return Consistency(
            match.inlier_ratio,
            local_inlier_ratio > PARAMETERS.min_usable_inlier_ratio
            and match.inlier_ratio > PARAMETERS.min_informative_inlier_ratio,
            self._log_likelihood_ratio,
            compute_match_cost(match.inlier_ratio, match.wall_crossing_ratio),
            degradation,
        )

    def _update_means(self, match: ScanMatch) -> None:
        _, inlier_ratio, crossing_ratio, _ = match
        self._update_count += 1
        recent_length, mean_length, crossing_length = PARAMETERS.smoothing_lengths
        self.recent_inlier_ratio += (inlier_ratio - self.recent_inlier_ratio) / recent_length
        self._mean_inlier_ratio += (inlier_ratio - self._mean_inlier_ratio) / mean_length
        self._mean_crossing_ratio += (crossing_ratio - self._mean_crossing_ratio) / crossing_length
