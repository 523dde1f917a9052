"""Recovery from an odometry stall, sign error or jump, which leaves the particles' support."""

from pf_localization.models.geometry import Pose
from pf_localization.models.lidar.correlative_search import search_neighborhood
from pf_localization.models.lidar.fit_monitor import ScanFitMonitor
from pf_localization.models.lidar.parameters import PARAMETERS
from pf_localization.models.lidar.scan_matching import ScanMatch, ScanMatcher
from pf_localization.models.motion.slip import SlipModel


def match_with_slip(
    matcher: ScanMatcher, start: Pose, predicted: Pose, slip: SlipModel, monitor: ScanFitMonitor
) -> ScanMatch:
    """Match from the global pose `start`. If the fit has dropped, try others near `predicted`."""
    grid, beams, _ = matcher
    match, motion = matcher.match_scan(start), slip.odometry_increment
    if slip.is_catching_up:
        # The particles have received this motion twice, so their pose gets no preference.
        centers = [predicted.compose(motion.inverse())]
        pose = search_neighborhood(grid, beams, centers, match, prefers_current=False)
        match = matcher.match_scan(pose) if pose else match
    drop = monitor.recent_inlier_ratio - match.inlier_ratio
    min_drop = PARAMETERS.reversal_inlier_drop
    if not (drop > min_drop or monitor.suggests_slip(match)):
        return match
    previous = predicted.compose(motion.inverse())
    backward = previous.compose(Pose(-motion.x, -motion.y, motion.yaw))
    if drop > min_drop:
        opposite = matcher.match_scan(predicted if slip.is_reversing else backward)
        if (
            opposite.inlier_ratio - match.inlier_ratio
            > max(PARAMETERS.reversal_recovery_fraction * drop, min_drop)
            and opposite.wall_crossing_ratio <= match.wall_crossing_ratio
        ):
            return opposite
    if monitor.suggests_slip(match) and (
        pose := search_neighborhood(grid, beams, [predicted, previous, backward], match)
    ):
        return matcher.match_scan(pose)
    return match
