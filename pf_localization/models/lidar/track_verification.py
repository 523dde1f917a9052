"""Whether a track that scan odometry propagates is continuous with a confirmed pose.

While it is, a scan that disagrees with the map is evidence against the map, not the pose. The
local map never verifies a track by itself: it only preserves what the static map has shown.
"""

from dataclasses import dataclass

from pf_localization.models.lidar import parameters
from pf_localization.models.lidar.scan_matching import ScanMatch, compute_match_cost


@dataclass(frozen=True)
class VerificationParameters:
    """The values are empirical. Costs are on the scale of `compute_match_cost`."""

    # So does a scan with few wall crossings, if it and the local map both have this many inliers.
    min_inlier_ratio: float = 0.5
    max_crossing_ratio: float = 0.25
    # The evidence for a track is the sum of `neutral_cost` − cost over the motion (m and rad),
    # within these limits. At the lower one, the verification ends.
    neutral_cost: float = 0.45
    evidence_limits: tuple[float, float] = -2.5, 6.0
    # That scans agree with a given pose is evidence. With a search result, they agree anyway.
    prior_evidence: float = 5.0
    # The motion after a discontinuity, in which a search may show it to be a kidnap; and the motion
    # after which a verified track is established.
    holdoff_motion: float = 1.0
    established_motion: float = 4.0
    min_local_inlier_ratio: float = 0.3  # of the local map in known cells; a changed map has more


PARAMETERS = VerificationParameters()


class TrackVerifier:
    """The evidence for one track since its last discontinuity.

    Attributes:
        is_verified: The static map has confirmed the track, and it has been continuous since.
    """

    def __init__(self, *, is_independent: bool = False) -> None:
        """A track `is_independent` if its first pose was given, and not found from the scans."""
        self.is_verified = False
        self._holdoff_motion = self._verified_motion = 0.0
        self._evidence, self._prior_evidence = 0.0, PARAMETERS.prior_evidence * is_independent

    @property
    def confirms_initial_pose(self) -> bool:
        """Whether the track is verified, and continuous with an initial pose."""
        return self.is_verified and self._prior_evidence > 0

    @property
    def is_established(self) -> bool:
        """Whether the track has been verified over some metres."""
        return self._verified_motion > PARAMETERS.established_motion

    def update(
        self,
        match: ScanMatch,
        local_inlier_ratios: tuple[float, float] | None,
        motion: float,
        *,
        is_continuous: bool,
    ) -> None:
        """Add a scan's `match`, `motion` (m and rad) after the last.

        `local_inlier_ratios` are the local map's, if it is in use: of all points, and known ones.
        """
        _, inlier_ratio, crossing_ratio, unknown_ratio = match
        local_ratio, known_local_ratio = local_inlier_ratios or (0.0, 1.0)
        cost = compute_match_cost(inlier_ratio + unknown_ratio, crossing_ratio)
        evidence = self._evidence + (PARAMETERS.neutral_cost * (1 - unknown_ratio) - cost) * motion
        lower, upper = PARAMETERS.evidence_limits
        lower -= self._prior_evidence
        self._evidence = min(max(evidence, lower), upper)
        if inlier_ratio >= parameters.PARAMETERS.good_inlier_ratio:
            self.is_verified = True
        elif (
            not is_continuous
            or evidence < lower
            or known_local_ratio < PARAMETERS.min_local_inlier_ratio
        ):
            if self.is_verified:
                self._prior_evidence = 0.0
                self._holdoff_motion = PARAMETERS.holdoff_motion
            self.is_verified = False
        elif (
            self._holdoff_motion <= 0
            and min(inlier_ratio, local_ratio) > PARAMETERS.min_inlier_ratio
            and crossing_ratio < PARAMETERS.max_crossing_ratio
        ):
            self.is_verified = True
        self._holdoff_motion -= motion
        self._verified_motion = self._verified_motion + motion if self.is_verified else 0.0
