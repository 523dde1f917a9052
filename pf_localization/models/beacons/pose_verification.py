"""Tests a pose that was seeded from ranges against every single fault of the beacon file.

Such a pose depends on the beacons that may be faulty, so the filter bank, which is local, cannot
isolate a fault from it. This test is global: each hypothesis is fitted at its own best pose.
"""

import itertools
import math
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from pf_localization.models.beacons.batch_fit import RangeSample, fit_poses
from pf_localization.models.beacons.fault_isolation import FaultIsolator, are_compatible
from pf_localization.models.beacons.parameters import BANK_PARAMETERS as BANK
from pf_localization.models.beacons.parameters import PARAMETERS
from pf_localization.models.beacons.parameters import VERIFICATION_PARAMETERS as VERIFICATION
from pf_localization.models.geometry import PoseEstimate, Vector, wrap_angle


class Hypothesis(NamedTuple):
    """The beacons' `positions`, and those whose ranges are `ignored` as moved or NLOS.

    `is_fault` is False for the beacon file and for the faults that are already isolated.
    """

    positions: dict[str, Vector]
    ignored: frozenset[str] = frozenset()
    is_fault: bool = True
    is_depth: bool = False


class Solution(NamedTuple):
    """The sensor's global `estimate`, and the scale error and bias (m), under `hypothesis`."""

    hypothesis: Hypothesis
    estimate: PoseEstimate
    calibration: list[float]


class PoseVerifier:
    """Lives from the seeding of a pose until `verify_pose` returns a solution.

    Attributes:
        has_redundancy: Enough beacons are received for the test, or it has only just started.
        is_pose_supported: Ranges may confirm the tracked pose.
        is_pose_refuted: It was supported, and a fault at another pose now fits better.
    """

    def __init__(self, *, suspects_swap: bool) -> None:
        """With `suspects_swap`, the beacon file has no prior advantage over a swapped pair."""
        self._suspects_swap = suspects_swap
        self._history: deque[RangeSample] = deque(maxlen=VERIFICATION.window_size)
        self._latest: dict[str, RangeSample] = {}  # least recently received first
        self._stored: dict[str, RangeSample] = {}  # each beacon's last entry in `_history`
        self._test_time_s = -math.inf
        self._unique: Hypothesis | None = None
        self._unique_count = self._inconsistent_count = 0  # of consecutive tests
        self.has_redundancy = True
        self.reset()

    def reset(self) -> None:
        """Withdraw the result for the previous particles. The ranges remain valid."""
        self.is_pose_supported = self.is_pose_refuted = self._was_supported = False

    def clear_history(self) -> None:
        """Discard the stored ranges, which the odometry no longer links to the next ones."""
        for samples in (self._history, self._latest, self._stored):
            samples.clear()

    def record_range(self, sample: RangeSample) -> None:
        self._latest.pop(sample.name, None)
        self._latest[sample.name] = sample
        if self._has_pose_jump():
            self._history.clear()
            self._stored.clear()
        stored = self._stored.get(sample.name)
        if stored is None or (
            abs(sample.time_s - stored.time_s) > BANK.sample_interval_s
            and math.dist(sample.sensor_pose[:2], stored.sensor_pose[:2]) > VERIFICATION.spacing_m
        ):
            self._stored[sample.name] = sample
            self._history.append(sample)

    def verify_pose(
        self, tracked: PoseEstimate, isolator: FaultIsolator, noise_m: float, *, is_camera: bool
    ) -> Solution | None:
        """Test the sensor's pose `tracked` at the last range. Return a solution once it is unique.

        `noise_m` is the `range_noise` setting, since a fault inflates the estimated noise.
        """
        time_s = next(reversed(self._latest.values())).time_s
        if abs(time_s - self._test_time_s) < VERIFICATION.test_interval_s:
            return None
        samples = self._select_samples(time_s)
        names = sorted({sample.name for sample in samples})
        if len(names) < PARAMETERS.min_seed_beacon_count:
            age_s = abs(time_s - self._history[0].time_s)
            self.has_redundancy = age_s < PARAMETERS.max_constraint_age_s
            self.is_pose_supported, self._inconsistent_count = True, 0
            return None
        if not self.has_redundancy:
            isolator.bank = None  # It may have started from the unverified pose.
        self._test_time_s, self.has_redundancy = time_s, True
        hypotheses = _create_hypotheses(names, isolator, is_camera=is_camera)
        # On a short trajectory, the scale and the bias can make a swap fit at a wrong pose.
        extent_m = max(math.dist(s.sensor_pose[:2], samples[-1].sensor_pose[:2]) for s in samples)
        is_short = PARAMETERS.standstill_tolerance < extent_m < VERIFICATION.min_extent_m
        swap_cost = 0.0 if self._suspects_swap or is_short else VERIFICATION.fault_cost
        candidates, noise_factor = _find_candidates(
            hypotheses, samples, tracked, noise_m, swap_cost
        )
        best = candidates[0]
        competitors = [c for c in candidates if not are_poses_compatible(c.estimate, best.estimate)]
        needs_fault = all(candidate.hypothesis.is_fault for candidate in candidates)
        matches = [are_poses_compatible(candidate.estimate, tracked) for candidate in candidates]
        # The particles cover the ambiguities of the current hypothesis, and of no other.
        pairs = [
            (not hypothesis.is_fault and hypothesis.positions == isolator.beacons, is_match)
            for (hypothesis, _, _), is_match in zip(candidates, matches, strict=True)
        ]
        self.is_pose_supported = any(map(all, pairs)) and all(map(any, pairs))
        self.is_pose_refuted = self._was_supported and needs_fault and not any(matches)
        self._was_supported |= self.is_pose_supported
        self._inconsistent_count += needs_fault
        self._inconsistent_count *= not self.is_pose_supported

        if (
            competitors
            or extent_m < VERIFICATION.min_extent_m
            or best.estimate.covariance.aa > VERIFICATION.max_yaw_sigma_rad**2
            or (best.hypothesis.is_fault and not _is_fault_plausible(best, noise_factor, isolator))
        ):
            self._unique = None
            return None
        is_repeated = (
            self._unique
            and self._unique.positions == best.hypothesis.positions
            and self._unique.is_fault == best.hypothesis.is_fault
        )
        self._unique_count = self._unique_count + 1 if is_repeated else 1
        self._unique = best.hypothesis
        min_count = VERIFICATION.min_unique_counts[best.hypothesis.is_fault]
        return best if self._unique_count >= min_count else None

    def get_warnings(self) -> list[str]:
        if self._inconsistent_count < VERIFICATION.min_warning_count:
            return []
        warning = (
            "the beacon file is inconsistent with the ranges, and no unique fault explains them; "
            "check it for swapped IDs and wrong positions, or set an initial pose"
        )
        return [warning]

    def _has_pose_jump(self) -> bool:
        """Return whether half of the ranges have changed by more than the odometry explains."""
        jump_count = sum(
            abs(self._latest[name].distance - stored.distance) - VERIFICATION.min_jump_m
            > math.dist(self._latest[name].sensor_pose, stored.sensor_pose)
            for name, stored in self._stored.items()
        )
        return jump_count >= max(2, len(self._stored) / 2)

    def _select_samples(self, time_s: float) -> list[RangeSample]:
        """Return the recent ranges to the nearest beacons, with the last range at the end."""
        *others, last = self._latest.values()
        recent = [s for s in others if abs(time_s - s.time_s) < VERIFICATION.max_age_s]
        recent.sort(key=lambda sample: sample.distance)
        latest = {s.name: s for s in (*recent[: VERIFICATION.max_beacon_count - 1], last)}
        return [
            sample
            for sample in self._history
            if abs(time_s - sample.time_s) < VERIFICATION.max_age_s
            and latest.get(sample.name, sample) is not sample
        ] + list(latest.values())


def are_poses_compatible(first: PoseEstimate, second: PoseEstimate) -> bool:
    """Gate the differences of the positions and of the yaws by the sums of the covariances."""
    gate_rad = BANK.separation_sigmas * math.sqrt(first.covariance.aa + second.covariance.aa)
    yaw_difference = abs(wrap_angle(first.pose.yaw - second.pose.yaw))
    return yaw_difference < gate_rad and are_compatible(first, second)


def _is_fault_plausible(solution: Solution, noise_factor: float, isolator: FaultIsolator) -> bool:
    """Test the fit in absolute terms, since several faults can approximate a single one.

    A bank that still explains the ranges takes precedence: it also knows the previous pose.
    """
    bank, (scale, bias) = isolator.bank, solution.calibration
    deviation = math.hypot(
        scale / PARAMETERS.scale_prior_sigma, bias / PARAMETERS.shared_bias_prior_sigma_m
    )
    return (
        noise_factor < VERIFICATION.max_noise_factor
        and deviation < VERIFICATION.max_calibration_sigmas
        and (bank is None or bank.fits.item(bank.scores.argmax()) < BANK.min_isolation_fit)
    )


def _create_hypotheses(
    names: Iterable[str], isolator: FaultIsolator, *, is_camera: bool
) -> list[Hypothesis]:
    """Return the current hypothesis, and the alternatives for the received beacons `names`."""
    listed, names = dict(isolator.listed), frozenset(names)
    current = Hypothesis(dict(isolator.beacons), frozenset(isolator.excluded), is_fault=False)
    hypotheses = [current, current._replace(is_depth=True)] if is_camera else [current]
    if current.positions != listed or current.ignored:
        hypotheses.append(Hypothesis(listed, is_fault=False))
    hypotheses += [
        current._replace(ignored=current.ignored | {n}, is_fault=True) for n in sorted(names)
    ]
    for first, second in itertools.combinations(sorted(names), 2):
        hypotheses.append(Hypothesis(listed | {first: listed[second], second: listed[first]}))
    return [h for h in hypotheses if 2 * len(names & h.ignored) < len(names)]  # A majority remains.


def _find_candidates(
    hypotheses: list[Hypothesis],
    samples: list[RangeSample],
    tracked: PoseEstimate,
    noise_m: float,
    swap_cost: float,
) -> tuple[list[Solution], float]:
    """Return the solutions within `isolation_margin`, best first, and the best's noise factor."""
    fit = fit_poses(
        samples,
        np.array([[h.positions[sample.name] for sample in samples] for h in hypotheses], float),
        np.array([[sample.name not in h.ignored for sample in samples] for h in hypotheses]),
        np.array([hypothesis.is_depth for hypothesis in hypotheses]),
        tracked.pose,
        noise_m,
    )
    priors = [
        h.is_fault * (VERIFICATION.fault_cost if h.ignored else swap_cost) for h in hypotheses
    ]
    costs = fit.costs + np.array(priors)[:, None]
    indices = np.argwhere(costs < costs.min() + BANK.isolation_margin).tolist()
    indices.sort(key=lambda index: costs.item(*index))
    solutions = [
        Solution(hypotheses[i], fit.get_estimate((i, j)), fit.states[i, j, 3:].tolist())
        for i, j in indices
    ]
    return solutions, fit.noise_factors.item(*indices[0])
