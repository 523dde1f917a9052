"""Decides which fault of the filter bank explains the ranges, and whether it biased the pose."""

from collections.abc import Mapping

from pf_localization.models import consistency
from pf_localization.models.beacons.filter_bank import NOMINAL, ODOMETRY_FAULT, Fault, FilterBank
from pf_localization.models.beacons.moved_beacon import MovedBeacon
from pf_localization.models.beacons.parameters import BANK_PARAMETERS as BANK
from pf_localization.models.geometry import Covariance, Pose, PoseEstimate, Vector


class FaultIsolator:
    """Holds the isolated beacon faults, and the `bank` while it has a pose to start from.

    Attributes:
        beacons: The positions in use: those `listed` in the beacon file, with swaps corrected.
        excluded: The moved beacons, by name.
        evidence: The highest score of a hypothesis that contradicts the tracked pose, and that no
            other has ruled out. A fault that is detected and not isolated thus raises an alarm.
        is_pose_supported: No probable beacon fault puts the robot outside the tracked ellipse.
        has_corrected_pose: A fault was isolated that had biased the tracked pose, so the nominal
            filter is the prior for relocalization.
    """

    def __init__(self, listed: Mapping[str, Vector]) -> None:
        self.listed, self.beacons = listed, dict(listed)
        self.excluded: dict[str, MovedBeacon] = {}
        self.bank: FilterBank | None = None
        self.evidence, self.has_corrected_pose, self.is_pose_supported = 0.0, False, True

    def copy_unchanged(self, listed: Mapping[str, Vector]) -> "FaultIsolator":
        """Return an isolator for `listed`, with the faults of the beacons that it has unchanged."""
        result = FaultIsolator(listed)
        names = [name for name, position in self.listed.items() if listed.get(name) == position]
        swapped = {name: self.beacons[name] for name in names}
        if sorted(swapped.values()) == sorted(listed[name] for name in names):
            result.beacons |= swapped
        result.excluded = {name: self.excluded[name] for name in names if name in self.excluded}
        return result

    def isolate_fault(self, bank: FilterBank, tracked: PoseEstimate, odometry: Pose) -> Fault:
        """Update `evidence`, and act on a fault once it is isolated; otherwise return `NOMINAL`.

        `tracked` is the particle filter's estimate of the base, which is at `odometry`.
        """
        self.evidence, self.is_pose_supported, scores = 0.0, True, bank.scores.tolist()
        self.has_corrected_pose = False
        if max(scores) < BANK.isolation_margin:
            return NOMINAL
        faults = {fault: i for fault, i in bank.indices.items() if bank.is_significant(fault)}
        best = max(faults, key=lambda fault: scores[faults[fault]])
        index = faults[best]
        if bank.fits[index] < BANK.min_fit or scores[index] < BANK.isolation_margin:
            return NOMINAL
        solution = bank.get_estimate(index, odometry)
        separation = _compute_separation(solution.pose, tracked.pose, tracked.covariance)
        self.is_pose_supported = separation < BANK.confirmation_sigmas or not best.beacons
        candidates = [
            f for f, i in faults.items() if scores[i] > scores[index] - BANK.isolation_margin
        ]
        self.evidence = max(
            (
                scores[faults[fault]]
                for fault in candidates
                if not are_compatible(bank.get_estimate(faults[fault], odometry), tracked)
            ),
            default=0.0,
        )
        if scores[index] < consistency.PARAMETERS.cusum_threshold:
            return NOMINAL
        suspects = set(best.beacons).intersection(*(fault.beacons for fault in candidates))
        if not any(fault.beacons for fault in candidates):
            bank.adopt_filter(index)
            if self.evidence or best is ODOMETRY_FAULT:
                self.bank = None
            return best
        if not suspects or bank.fits[index] < BANK.min_isolation_fit:
            return NOMINAL
        if len(suspects) == 2:
            first, second = best.beacons
            self.beacons[first], self.beacons[second] = self.beacons[second], self.beacons[first]
        elif 2 * (len(self.excluded) + 1) < len(self.beacons):  # A majority must remain.
            (name,) = suspects
            guess = complex(*self.beacons[name][:2]) + bank.get_displacement(index)
            self.excluded[name] = MovedBeacon(self.beacons[name], guess)
        else:
            return NOMINAL
        self.has_corrected_pose = not self.is_pose_supported
        self.evidence = scores[index] * self.has_corrected_pose
        bank.adopt_filter(index)
        return best

    def get_warnings(self) -> dict[str, str]:
        """Describe each isolated fault, by beacon name."""
        warnings = {}
        for name, position in self.beacons.items():
            if position != self.listed[name]:
                other = next(key for key, listed in self.listed.items() if listed == position)
                warnings[name] = (
                    f"seems swapped with {other!r}, whose position is used for it; "
                    "correct their IDs or the beacon file"
                )
        for name, beacon in self.excluded.items():
            warnings[name] = (
                f"seems to have been moved and is excluded: {beacon.describe_position()}; "
                "correct its position in the beacon file"
            )
        return warnings


def are_compatible(first: PoseEstimate, second: PoseEstimate) -> bool:
    """Solution separation: gate the difference of the positions by the sum of the covariances."""
    covariance = first.covariance.add(second.covariance)
    return _compute_separation(first.pose, second.pose, covariance) < BANK.separation_sigmas


def _compute_separation(first: Pose, second: Pose, covariance: Covariance) -> float:
    """Return the Mahalanobis distance between two positions."""
    dx, dy, (xx, xy, _, yy, _, _) = first.x - second.x, first.y - second.y, covariance
    square = yy * dx * dx - 2 * xy * dx * dy + xx * dy * dy
    return float(abs(square / max(xx * yy - xy * xy, 1e-24)) ** 0.5)
