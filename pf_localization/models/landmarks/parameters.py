"""The constants of the landmark model."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class LandmarkParameters:
    """The values are empirical, unless a derivation is given."""

    max_used_count: int = (
        32  # detections of one message, the nearest: more add cost and no accuracy
    )
    max_source_count: int = 16  # topics and frames, each with its own calibration
    distance_bounds_m: tuple[float, float] = 1e-3, 1e4

    # Calibration: each sensor's errors, with their prior σ for a camera.
    sensor_errors: tuple[tuple[str, float], ...] = (
        ("range_scale_error", 0.03),  # a tag's size or a focal length is 3% off
        ("range_offset", 0.04),  # m, such as a pole's radius
        ("depth_fraction", 0.5),  # 0: distances; 1: depths along the optical axis
        ("bearing_offset", 0.02),  # rad, of the mount's yaw
        ("bearing_scale_error", 0.03),  # of the focal length
        ("latency", 0.05),  # s, by which the stamps are late relative to the odometry's
    )
    range_finder_sigmas: tuple[float, ...] = 0.01, 0.04, 0.0, 0.01, 0.005, 0.05  # for a lidar
    # A late sensor cannot be told from an early odometry, such as commanded velocities. The prior
    # σ of the latter is three times as large, since drivers should stamp the exposure.
    odometry_lead_fraction: float = 0.9
    course_offset_sigma_rad: float = 0.05  # of the direction of travel from the heading
    # Of the odometry. The particles learn it too, but the range scale must not absorb it meanwhile.
    distance_scale_sigma: float = 0.02
    calibration_time_constant_s: float = 3000.0  # in which the covariance reverts to the prior
    max_calibration_sigmas: float = 4.0
    min_depth_cosine: float = 0.5  # a camera's field of view is under 120°
    twist_window_s: float = 0.1  # before a stamp, over which the latency's velocity is averaged

    # Noise: the initial σ of a constant term and of a term per metre of distance, for the range
    # (m), the lateral position (m) and the yaw from a tag's orientation (rad).
    noise_sigmas: tuple[float, ...] = 0.03, 0.02, 0.02, 0.015, 0.04, 0.03
    range_finder_noise_factor: float = 0.5  # on the terms per metre
    noise_factor_bounds: tuple[float, float] = 0.05, 10.0  # on those σ
    noise_count_bounds: tuple[float, float] = 5.0, 200.0  # samples: the prior, and the memory
    # Errors of consecutive detections have the correlation fraction × exp(−Δt / time).
    correlated_fraction: float = 0.9
    correlation_time_s: float = 1.0
    # Errors that no averaging removes: the survey's, and this fraction of one message's σ.
    survey_sigma_m: float = 0.012
    persistent_fraction: float = 1.2
    outlier_likelihood: float = 1e-4  # relative to the peak: a Student-t residual of 8 σ
    # A message narrows the particles' variance by at most this factor, so that enough of them
    # survive to hold the odometry's calibration.
    min_variance_ratio: float = 0.1
    # The error of a pose from another sensor's global search (m and rad), for its gate.
    hypothesis_sigmas: tuple[float, float] = 0.1, 0.04

    # A planar tag's pose has two solutions, whose corners differ by f s² sin(incidence) / distance²
    # pixels. The wrong one has the probability exp(−scale × sin(incidence) / distance²) / 2.
    flip_scale_m2: float = 6.0  # a tag of s = 0.1 m at a focal length of f = 600 pixels
    min_flip_probability: float = 0.02
    min_flip_log_odds: float = math.log(100)  # to start from one solution
    tilt_sigma_rad: float = 0.15  # of the robot's tilt that a solution implies
    max_tilt_rad: float = 0.6  # 4 σ: beyond it the orientation is not used
    orientation_outlier_likelihood: float = 0.01

    # Integrity. A residual agrees within `gate_sigmas`, with `gate_floor_m` added to its σ. A 2D
    # Student-t residual exceeds 4 σ with probability 0.03.
    gate_sigmas: float = 4.0
    gate_floor_m: float = 0.04
    min_conflict_count: int = 3  # consecutive detections, before a landmark contradicts the pose
    readmission_count: int = 30  # consecutive agreements of an isolated landmark
    conflict_timeout_s: float = 10.0  # for a second landmark to decide between a first and the pose
    max_displacement_m: float = 3.0  # a larger conflict is too dangerous to wait for that
    match_fraction_bounds: tuple[float, float] = 0.2, 0.85  # of anonymous detections
    match_fraction_gain: float = 0.01  # per message
    # Beyond this σ of a predicted detection, relative to the landmarks' spacing, the nearest
    # landmark may be the wrong one: half the spacing is 3 σ.
    max_association_sigma: float = 1 / 6
    # A seeded pose is confirmed once either σ (m and rad) is below these. 0.5 m is then 3.3 σ, or
    # the poses no longer lie on an arc about the landmarks.
    max_unverified_sigmas: tuple[float, float] = 0.15, 0.02

    # Global localization.
    max_track_count: int = 16  # landmarks in the constellation
    # Of the odometry since the last detection of an anonymous and of an identified landmark.
    max_track_sigmas_m: tuple[float, float] = 0.2, 0.6
    track_timeout_s: float = 20.0
    drift_per_meter: tuple[float, float] = 0.05, 0.03  # m and rad, of uncalibrated odometry
    drift_per_radian: float = 0.05
    base_pair_count: int = 6  # with 30% clutter, 98% of searches have a pair without any
    refined_count: int = 64  # hypotheses
    max_hypothesis_count: int = 200_000  # per base pair
    max_pair_count: int = 4_000_000  # of landmarks, in memory at once: about 100 MB
    prior_region_sigmas: float = 6.0  # around a prior pose, to which its search is limited
    clutter_fraction: float = 0.2
    min_log_odds: float = math.log(1e3)  # of a pose against any other, and against a wrong map
    # One anonymous detection's evidence is below `min_log_odds`, so clutter cannot decide.
    max_log_gain: float = 5.0
    max_seed_sigma_rad: float = 0.3
    search_interval_s: float = 0.09
    search_interval_per_hypothesis_s: float = 3e-5  # about ten times its CPU time
    yaw_bin_count: int = 360
    viewpoint_spacing_m: float = 0.25  # between independent orientations, as for scans
    yaw_memory_count: float = 10.0  # independent orientations of one tag
    max_bearing_seed_sigma_m: float = 0.5
    max_restored_offset: float = 1.0  # m and rad, of a new track that continues a lost one


PARAMETERS = LandmarkParameters()
