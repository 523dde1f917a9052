"""The settings and the tuning of the heading model."""

import math
from dataclasses import dataclass

from pf_localization.models.records import SECOND
from pf_localization.settings import setting


@dataclass(frozen=True)
class HeadingSettings:
    """Absolute heading"""

    heading_convention: str = setting(
        "enu",
        "`enu`: yaw is counter-clockwise from east (REP 103). `ned`: the orientation is in "
        "north-east-down axes. `compass`: yaw is clockwise from north, as from nmea_navsat_driver.",
        choices=("enu", "ned", "compass"),
    )
    heading_offset: float = setting(
        0.0,
        "Added to the heading, counter-clockwise: minus the easterly magnetic declination, or "
        "minus the yaw of an antenna baseline that TF lacks.",
        unit="rad",
        bounds=(-7, 7),
    )
    heading_offset_spread: float = setting(
        0.1,
        "Standard deviation of the remaining offset, which is learned while the robot moves.",
        unit="rad",
        bounds=(0.001, 0.2),
    )
    heading_noise: float = setting(
        0.03,
        "Standard deviation of a heading that has no covariance.",
        unit="rad",
        bounds=(0.001, 1),
    )


@dataclass(frozen=True)
class HeadingParameters:
    """The values are empirical, unless a source is given."""

    # Faster headings add no information, because their errors are correlated: about 10 Hz.
    min_interval_ns: int = 9 * SECOND // 100
    redundant_interval_ns: int = SECOND  # while other sensors give a more precise yaw
    max_variance: float = 1.0  # rad²; ublox marks an invalid heading with 1000
    min_sigma_rad: float = 0.003
    # Of the offset's variance. The resampling kernel inflates the yaw more than the offset, and a
    # narrower likelihood would take the difference as evidence on both.
    min_white_fraction: float = 1 / 16
    correlation_time_s: float = 10.0  # of the Gauss-Markov error
    offset_variance_rate: float = 1e-5  # rad²/s while moving: 1.4° in a minute
    stamp_sigma_s: float = 0.03  # which is a yaw error during a turn
    kernel_scale_m: float = 0.1  # the resampling kernel preserves modes as a range of this σ would
    outlier_probability: float = 0.02  # an outlier is uniform on the circle
    innovation_gate: float = 3.3  # σ: 0.1% of nominal headings

    # A larger offset is a fault: 20°, which covers the declination of most inhabited land.
    max_offset_rad: float = 0.35
    known_yaw_sigma_rad: float = 0.3  # of an estimate with which a heading can be compared
    rejection_time_s: float = 1.5  # of consecutive outliers
    # Of agreement, before a heading is used again. It doubles with each rejection, up to the limit.
    readmission_time_s: float = 2.5
    max_readmission_time_s: float = 40.0

    standstill_tolerance: float = 0.02  # m and rad
    standstill_time_s: float = 2.0
    renewal_fraction: float = 0.2  # of an unobservable offset's variance, redrawn at each heading
    # A true rotation in this range of fractions of the odometry's is the wheels' skidding.
    skid_ratio_bounds: tuple[float, float] = (0.25, 0.75)
    min_turn_rate: float = 0.1  # rad/s

    # The test against the direction of travel, on segments of the fixes' track.
    min_segment_m: float = 0.3  # a shorter one may be an antenna's sway
    segment_duration_bounds_s: tuple[float, float] = (8.0, 30.0)  # with an agreement, and without
    min_tolerance_rad: float = 0.1  # around a learned offset, for sideslip
    segment_sigma_rad: float = 0.03  # of the direction, at which a segment ends
    max_length_error: float = 0.3  # of the odometry, as a fraction
    max_gap_s: float = 2.5  # between headings
    travel_threshold: float = math.log(1e4)  # on the log-likelihood ratio of fault to nominal
    # The test of an initial yaw against ranges ends at this distance, before odometry errors count.
    initial_test_distance_m: float = 5.0
    max_measurement_evidence: float = 2.0


PARAMETERS = HeadingParameters()
