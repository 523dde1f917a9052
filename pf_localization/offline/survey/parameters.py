"""The parameters of the survey."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SurveyParameters:
    """Values are empirical unless a comment derives them."""

    max_point_count: int = 300  # the factorization is cubic in the points that are in use at once
    min_tracked_fraction: float = 0.8  # of the measurements, below which there is a warning
    # Of the drive. Without motion, nothing separates the sensor's calibration from the positions.
    min_extent_m: float = 0.5
    position_prior_sigma_m: float = 1000.0  # uninformative
    # A range does not tell above from below. An unknown beacon is taken to be above the tag, by
    # this mean and σ (m).
    height_prior_m: tuple[float, float] = 1.0, 1.5
    rough_height_sigma_m: float = 0.3
    nominal_distance_m: float = 3.0  # of a bearing, for its noise

    # The fit of one point to a known trajectory (point_fit.py).
    min_detection_count: int = 3  # with a range and a bearing, of which one may be an outlier
    min_sample_count: int = 8
    max_sample_count: int = 120
    max_independent_count: int = 30  # of those samples, since their errors are correlated
    start_count: int = 12  # on a circle, each is then within 15° of the solution
    iteration_count: int = 15
    min_noise_factor: float = 0.2  # on the stated noise, which few samples may underestimate
    ambiguity_cost: float = 7.0  # between two solutions: odds of 1,000 to 1
    separation_sigmas: float = 3.0  # within which two solutions are one
    max_relative_sigma: float = 0.1  # over the distance, for which a linearization holds
    # The path's σ across its main axis over that along it. Odometry drift bends a straight path by
    # less, and a mirror image fits a bent straight path by chance.
    min_path_aspect: float = 0.05
    # A point's residuals over the stated noise, and over the median point's, beyond both of which
    # it is not at one fixed position.
    max_noise_factors: tuple[float, float] = 3.0, 4.0
    max_noise_factor: float = 20.0  # regardless of the other points; the filter's own limit

    # The incremental solution (mapping.py).
    window_yaw_sigma_rad: float = 0.15  # of dead reckoning over one window: it is linear then
    growth_factor: float = 1.6  # of the drive's length, between solutions of all of it so far
    initial_noise_factor: float = 3.0  # on the stated noise, so that early errors are no outliers
    iteration_limit: int = 6  # of each such solution

    # The final solution (solution.py).
    review_count: int = 3  # rounds, in each of which points may be added, removed or mirrored
    rough_distance_ratio: float = 2.0  # by which a rough position is nearer to the right solution

    # Tags' orientations (tag_poses.py).
    orientation_tolerance_rad: float = 0.3  # between detections that agree: twice the tilt's σ
    min_orientation_fraction: float = 0.5  # that agree, for an orientation to be written


PARAMETERS = SurveyParameters()
