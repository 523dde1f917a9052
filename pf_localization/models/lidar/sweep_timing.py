"""When each beam of a scan was measured: deskewing, and detection of a driver's beam order.

LaserScan specifies that beam i is measured at stamp + i · time_increment, but some drivers list the
beams in reverse time order with a positive time_increment. A time direction is 1 if the beams are
listed in time order, -1 if they are reversed, and 0 if they are simultaneous.
"""

import logging
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pf_localization.models.context import UpdateContext
from pf_localization.models.geometry import Pose
from pf_localization.models.lidar.parameters import PARAMETERS
from pf_localization.models.lidar.preprocessing import Beams
from pf_localization.models.lidar.scan_matching import refine_poses
from pf_localization.models.maps.distance_field import GridDistanceField
from pf_localization.models.records import SECOND, Scan

logger = logging.getLogger("pf_localization")

_MAX_DURATION_S = 0.5  # a longer sweep indicates a wrong time_increment
_DIRECTIONS = {1: "in time order", -1: "in reverse time order", 0: "without deskewing"}


class Sweep(NamedTuple):
    """One scan's `beams` before deskewing.

    `motion` is the base's pose at the other end of the sweep, relative to its pose at the stamp.
    `phases` (beams,) are the beams' indices over the scan's beam count, up to `max_phase`.
    """

    beams: Beams
    phases: NDArray[np.float32]
    max_phase: float
    motion: Pose
    is_end_stamped: bool

    def deskew_beams(self, direction: int, resolution: float) -> Beams:
        """Return the beams in the base frame at the stamp, in cells of `resolution` metres."""
        if direction == 0:
            return self.beams
        is_first_at_stamp = (direction > 0) != self.is_end_stamped
        phases = self.phases if is_first_at_stamp else self.max_phase - self.phases
        (forward, left, rotation), points = self.motion, self.beams.endpoints.copy()
        rotated = (points[0] + 1j * points[1]) * np.exp(1j * rotation * phases)
        deskewed = rotated + complex(forward, left) / resolution * phases
        points[0], points[1] = deskewed.real, deskewed.imag
        return self.beams._replace(endpoints=points)


class SweepTimingEstimator:
    """A sequential test for the time `direction` of the lidar `name`.

    It starts from the sign of time_increment, and selects a direction once that one's accumulated
    match cost is below both others' by a threshold. As in a CUSUM, no direction trails by more than
    that threshold, so later evidence can revise a selection.
    """

    direction: int
    is_confirmed: bool
    _sign: int
    _scan_count: int  # skewed scans since the last decision
    _skewed_scan_count: int  # and since the last test

    def __init__(self, name: str) -> None:
        self.name, self._has_warned = name, False
        self._reset_test(1)

    def create_sweep(
        self, scan: Scan, update: UpdateContext, beams: Beams, indices: NDArray[np.intp]
    ) -> Sweep | None:
        """Return the sweep of `beams`, at `indices` in `scan`, or None if its timing is unknown."""
        count = len(scan.ranges)
        duration_s = abs(scan.time_increment) * count
        if not 0 < duration_s < _MAX_DURATION_S:
            if duration_s != 0 and not self._has_warned:
                self._has_warned = True
                logger.warning(
                    f"lidar {self.name}: time_increment={scan.time_increment:g} gives a sweep of "
                    f"{duration_s:g} s, which is not below {_MAX_DURATION_S:g} s, so scans are not "
                    "deskewed; set it to the seconds between beams in the driver"
                )
            return None
        if (sign := 1 if scan.time_increment > 0 else -1) != self._sign:
            self._reset_test(sign)
        # A driver that declares the reverse order stamps its first beam, which is the latest. One
        # that reverses the array without declaring it keeps the stamp of the sweep's start.
        if is_end_stamped := sign < 0 and self.direction <= 0:
            start = scan.stamp - round(duration_s * SECOND)
            motion = update.get_relative_motion(start, duration_s).inverse()
        else:
            motion = update.get_relative_motion(scan.stamp, duration_s)
        return Sweep(beams, indices * np.float32(1 / count), 1 - 1 / count, motion, is_end_stamped)

    def update_direction(self, sweep: Sweep, grid: GridDistanceField, pose: Pose) -> None:
        """Compare how well each direction fits `grid` near `pose`, the scan's matched pose.

        Each is matched separately, so only the scan's shape counts, and not an error in its stamp.
        Direction 0 keeps undistorted scans from selecting one of the other two by chance.
        """
        forward, left, rotation = sweep.motion
        skew_cells = math.hypot(
            forward / grid.resolution, left / grid.resolution, rotation * sweep.beams.rms_range
        )
        if skew_cells < PARAMETERS.min_skew_cells:
            return
        self._skewed_scan_count += 1
        period = PARAMETERS.timing_retest_period
        if not self._is_decisive:
            period = min(1 + self._scan_count // PARAMETERS.timing_backoff_count, period)
        self._scan_count += 1
        if self._skewed_scan_count < period:
            return
        self._skewed_scan_count = 0
        candidates = {key: sweep.deskew_beams(key, grid.resolution) for key in _DIRECTIONS}
        matched = candidates[self.direction]
        costs = {
            direction: _compute_fit_cost(
                grid, beams, pose.compose(_align_beams(beams, matched, grid.resolution)), rotation
            )
            for direction, beams in candidates.items()
        }
        if min(costs.values()) < PARAMETERS.max_timing_fit_cost:
            self._accumulate_costs(costs)

    @property
    def _is_decisive(self) -> bool:
        return sorted(self._deficits.values())[1] >= PARAMETERS.timing_threshold

    def _accumulate_costs(self, costs: dict[int, float]) -> None:
        min_cost, totals = min(costs.values()), {}
        for direction, cost in costs.items():
            evidence = PARAMETERS.independent_beam_count * (cost - min_cost)
            totals[direction] = self._deficits[direction] + min(
                evidence, PARAMETERS.max_timing_evidence
            )
        best = min(totals, key=totals.__getitem__)
        for direction, total in totals.items():
            self._deficits[direction] = min(total - totals[best], PARAMETERS.timing_threshold)
        if not self._is_decisive:
            return
        if best != self.direction:
            logger.info(
                f"lidar {self.name}: the beams fit the map best {_DIRECTIONS[best]}; changing "
                f"scan_time_direction from {self.direction} to {best}"
            )
        self.direction, self.is_confirmed, self._scan_count = best, True, 0

    def _reset_test(self, sign: int) -> None:
        self.direction = self._sign = sign
        self.is_confirmed, self._scan_count, self._skewed_scan_count = False, 0, 0
        self._deficits = dict.fromkeys(_DIRECTIONS, 0.0)  # each direction's cost above the best


def _align_beams(beams: Beams, target: Beams, resolution: float) -> Pose:
    """Return the least-squares rigid transform (m, rad) from `beams` to `target`."""
    source, destination = (item.endpoints[0] + 1j * item.endpoints[1] for item in (beams, target))
    yaw = float(np.angle(np.vdot(source - source.mean(), destination)))
    translation = complex(destination.mean() - source.mean() * np.exp(1j * yaw)) * resolution
    return Pose(translation.real, translation.imag, yaw)


def _compute_fit_cost(grid: GridDistanceField, beams: Beams, pose: Pose, rotation: float) -> float:
    """Return the mean Geman-McClure cost, 0 to 1, of the best match of `beams` near `pose`.

    A scan deskewed in the wrong direction matches with only a part of its sweep, so the yaw of
    `pose` can be wrong by up to the sweep's `rotation` (rad). The initial yaws cover that interval.
    """
    poses = grid.to_grid(pose) + np.outer(np.linspace(-1, 1, 7), (0, 0, rotation))
    scales_m = tuple(max(scale, grid.resolution) for scale in PARAMETERS.timing_kernel_schedule_m)
    _, distances = refine_poses(grid, beams, poses, scales_m)
    squares = np.square(distances * (grid.resolution / scales_m[-1]))
    return float(np.mean(squares / (1 + squares), axis=1).min())
