"""The tuning parameters of localization on a 3D map."""

from dataclasses import dataclass
from typing import NamedTuple


class Stage(NamedTuple):
    """Up to `step_count` Gauss-Newton steps on `point_count` points, with one robust kernel."""

    kernel_scale_m: float
    point_count: int
    step_count: int


@dataclass(frozen=True)
class CloudParameters:
    """The values are empirical unless a derivation is given."""

    # Point selection. Twice as many points, or voxels of half or twice the size, change the error
    # by under 10%.
    sample_count: int = 5000  # before thinning
    thinning_size_m: float = 0.5
    min_thinned_count: int = 400  # below it, as for a depth camera, the size is divided by 4
    weighting_point_count: int = 48

    # The ground. With half of the points on it, 48 triples miss it with a probability of 0.002.
    ground_point_count: int = 256
    ground_trial_count: int = 48
    ground_range_m: float = 15.0
    ground_tolerance_m: float = 0.15
    min_ground_fraction: float = 0.25  # of the points below the sensor within that range
    min_ground_cosine: float = 0.75  # to the base's z axis: 41°
    horizontal_cosine: float = 0.9  # a surface within 26° of level is a floor or a ceiling

    # Registration.
    coarse_stage: Stage = Stage(0.7, 128, 3)  # noqa: RUF009
    candidate_stage: Stage = Stage(0.3, 160, 4)  # noqa: RUF009
    fine_stages: tuple[Stage, Stage] = Stage(0.3, 400, 6), Stage(0.08, 1000, 5)
    face_stage: Stage = Stage(0.25, 400, 3)  # noqa: RUF009
    max_wall_width_m: float = 0.2  # or slab; a wider one's far face is out of reach
    # A point in foliage finds a surfel wherever it is, and so resists any step. That is offset by
    # weighting a surfel's own variance, and by lengthening the steps.
    thickness_weight: float = 10.0
    over_relaxation: float = 1.5
    damping: tuple[float, float] = 0.5, 5.0  # in points of information: per m² and per rad²
    convergence: float = 0.1  # kernel scales, by which a step moves a point at a range of 10 m
    inlier_distance_m: float = 0.2  # from the plane of a surfel in an adjacent voxel
    min_structure_count: int = 20  # points off the floors and ceilings, to test a position
    # Outdoors, the best match at a wrong pose has up to 0.42, and the true pose from 0.68.
    distinctive_inlier_ratio: float = 0.55
    # The kidnap detector's margin and factor. Below them, a search could not displace the pose.
    typical_cost_limit: tuple[float, float] = 0.03, 3.0
    spurious_constraint: float = 0.015  # of the points: those at edges, which any shift changes
    independent_point_count: int = 500  # per cloud, since neighbours share the map's errors
    map_error: tuple[float, float] = 0.02, 0.003  # σ in m and rad: the covariance floor

    # Wall crossings.
    ray_count: int = 48
    max_ray_length_m: float = 20.0
    crossing_margin_m: float = 0.4  # of both ends of a ray from the plane that it crosses
    occluded_range_ratio: float = 0.7  # of the RMS range, if half of the points are near
    max_wall_sigma_m: float = 0.08  # of a surfel that blocks rays; foliage has 0.12 to 0.2

    # Local search.
    basin: tuple[float, float] = 0.5, 0.06  # m and rad, from which registration converges
    slip_spread: tuple[float, float] = 1.2, 0.35  # m and rad: the least that is searched
    floor_cost_noise: float = 0.04  # within which the costs of two floors tie
    max_search_distance_m: float = 8.0
    level_score: float = 0.7  # of `score_poses`, above which no other tilt is tried
    elevation_spread: tuple[float, float, float] = 0.3, 0.15, 0.45  # z (m), roll and pitch (rad)
    elevation_count: int = 128
    min_score_gain: float = 0.04  # 1 σ of the score of `scoring_point_count` points
    max_pose_count: int = 4000
    scoring_point_count: int = 64
    candidate_counts: tuple[int, int] = 16, 4  # in the coarse and the fine stage
    min_ratio_gain: float = 0.1  # by which a distant pose must match better

    # Global search.
    max_hypothesis_counts: tuple[int, int, int] = 2000, 300, 100  # before each stage
    min_obstacle_height_m: float = 0.4  # above the ground, and within one cell of the floor plan
    floor_point_count: int = 40
    floor_score_fraction: float = 0.7  # of the best height's score, from which a height is tried
    min_floor_spacing_m: float = 2.0

    # Scan odometry.
    keyframe_spacing: float = 1.0  # m, or rad times 3
    keyframe_count: int = 5
    local_voxel_size_m: float = 0.45  # one cloud is sparser than a map
    overlaps: tuple[float, float] = 0.4, 0.7  # inlier ratios on the keyframes: least and typical
    # After a sudden drop: the least inlier ratio on the keyframes, and the greatest crossing ratio.
    # On a street, consecutive clouds have from 0.67 and up to 0.06.
    continuity_limits: tuple[float, float] = 0.6, 0.08
    acceleration_sigma: float = 2.0  # m/s², by which a constant velocity errs
    twist_gain: float = 5.0  # 1/s, of the low-pass filter on the velocity that deskews
    max_speed: tuple[float, float] = 15.0, 1.0  # m/s and rad/s, when the velocity is unknown


PARAMETERS = CloudParameters()
