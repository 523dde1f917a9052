"""The lidar model's tuning parameters."""

from dataclasses import dataclass

from pf_localization.models.records import SECOND


@dataclass(frozen=True)
class LidarParameters:
    """The values are empirical unless a derivation is given.

    A ratio is a fraction of a scan's beams. A cost is on the scale of `compute_match_cost`.
    A motion is the norm of (x, y, yaw) in m and rad.
    """

    # Update scheduling.
    idle_interval_ns: int = SECOND  # between updates at standstill
    initial_update_count: int = 5  # forced after a new pose, even at standstill
    large_correction: float = 0.1  # motion; forces an update with the next scan
    changed_range_m: float = 0.15  # between consecutive scans: more than noise explains
    changed_scan_ratio: float = 1 / 8  # of changed ranges; forces an update if odometry is stalled

    # Preprocessing.
    # A return is from the floor between these heights, relative to the lidar's. That allows for
    # a true tilt of 0.5 to 1.5 times the given one.
    floor_heights: tuple[float, float] = -1.0, 0.33
    min_lidar_height_m: float = 0.15
    min_floor_slope: float = 0.03  # of the scan plane; less is within a mounting's error
    arc_range_limit_m: float = 2.0  # beams are sampled uniformly in arc length up to this range
    occlusion_range_m: float = 0.8  # a scan with a lower RMS range is tested for a covered lidar

    # Readings near a range limit. A margin or band is the larger of a distance (m) and a fraction
    # of the limit.
    limit_margin: tuple[float, float] = 0.03, 0.01  # always excluded below range_max
    limit_band: tuple[float, float] = 0.4, 0.1  # searched for a cluster of no-return readings
    min_cluster_size: int = 8
    max_cluster_offset: float = 0.25  # of the band; a real surface's median offset is about half
    max_offset_over_jitter: float = 3.0  # 1.3 for half-normal noise, and far more for a surface
    cluster_width: float = 7.0  # in median offsets: 4.7 σ of half-normal noise

    # Sweep timing.
    min_skew_cells: float = 1.5  # of an endpoint over a sweep; less is no evidence on the order
    timing_kernel_schedule_m: tuple[float, ...] = 0.25, 0.15, 0.08, 0.06, 0.06
    max_timing_fit_cost: float = 0.5  # of the best order; a worse match gives no evidence
    timing_threshold: float = 8.0  # of the accumulated cost differences, in independent beams
    max_timing_evidence: float = 2.0  # per scan, so that a decision takes at least four
    timing_backoff_count: int = 12  # inconclusive scans that add one to the tests' period
    timing_retest_period: int = 50  # in skewed scans: the longest period, and that after a decision

    # Likelihood.
    independent_beam_count: int = 18  # per scan, since adjacent beams share the map's errors
    max_error_scales: float = 2.0  # a beam's error is truncated at this multiple of `laser_noise`
    long_return_factor: float = 1.3  # on that limit, for a return beyond the wall (beam model)
    ray_bias_cells: float = 0.2  # by which a cast ray stops short of the wall cell's centre

    # Scan matching.
    matching_beam_count: int = 180  # unless `max_beams` is higher
    kernel_scale_factor: float = 0.75  # the robust kernel's scale over `laser_noise`, in tracking
    damping: float = 1.0  # in beams of information; holds unconstrained directions at the start
    convergence_m: float = 0.02  # the displacement, in one step, of a point at a range of 3 m
    inlier_radius_m: float = 0.15  # from an endpoint to a wall; at least 1.5 cells
    # A beam crosses a wall if it ends beyond it by a margin (m) plus a fraction of its range,
    # since the error of a low-cost lidar is proportional to the range.
    wall_crossing_margin: tuple[float, float] = 0.4, 0.02
    ray_casting_beam_count: int = 60
    good_inlier_ratio: float = 0.85  # from which a scan needs no ray casting and no local map
    min_informative_inlier_ratio: float = 0.1  # below it, the match does not refine the estimate
    map_error: tuple[float, float] = 0.3, 0.005  # σ in cells and rad: the covariance floor
    # The match uses ten times the particles' independent beams. It removes up to this fraction of
    # their variance, which it reaches when this many beams constrain the weakest direction.
    matching_variance_reduction: tuple[float, float] = 0.75, 50.0

    # Correlative search.
    search_beam_count: int = 60  # each scores up to 4, and the sum must fit a uint8
    search_spacing_m: float = 0.2
    search_score_ramp_m: tuple[float, float] = 0.1, 0.5  # wall distances that score 4 and 0
    search_max_range_m: float = 25.0  # a longer beam moves over 1.3 m between headings 3° apart
    search_region_sigmas: float = 3.5
    min_peak_fraction: float = 0.6  # of the best score in a sector of headings
    # Before merging duplicates, after it, and after it if they tie with the best, as in a corridor.
    max_candidate_counts: tuple[int, int, int] = 2000, 400, 800
    tied_ranking_error_m: float = 0.03
    # The robust kernel's scale in each Gauss-Newton step, with half of `search_beam_count`, with
    # all of it, and with every beam.
    kernel_schedule_m: tuple[tuple[float, ...], ...] = (0.3, 0.2), (0.15, 0.1, 0.08), (0.08, 0.06)
    max_ranking_error_m: float = 0.3  # truncates a beam's error when duplicates are ranked
    merge_tolerance: tuple[float, float] = 0.3, 0.2  # m and rad
    cost_per_depth: float = 1.0  # by which a blurred map varies a match's cost, per metre of depth
    non_free_cost: float = 0.1  # of a pose outside the map's free space

    # Recovery from wheel slip.
    slip_cost_margin: float = 0.12  # by which a pose outside the particle set must be better
    slip_cost_per_motion: float = 0.1
    reversal_inlier_drop: float = 0.03  # from which the opposite direction of travel is tested
    reversal_recovery_fraction: float = 0.8  # of the drop, which that direction must recover

    # Degeneracy. A direction's constraint is the number of beams that determine it.
    odometry_constraint: float = 2.0  # about as informative as the odometry
    significance_sigmas: float = 3.0  # of the cost increase that discretization and noise explain
    ample_constraint: float = 6.0  # from which an estimate is reused over the next `reuse_motion`
    reuse_motion: float = 0.4  # grows with the square root of the constraint, up to 2.5 times
    direction_sigma_rad: float = 0.03  # of the degenerate direction
    offset_retention: float = 0.95  # of each particle's offset along it, per update
    scale_sigma: float = 0.02  # of the odometry's scale, after calibration
    scale_window_m: tuple[float, float] = 6.0, 50.0  # of the scale's running mean: initial, maximum
    scale_gate_m: float = 0.05  # plus half the travel: a larger correction is no scale error

    # Fit monitoring.
    inlier_drop: float = 0.1  # below the running mean, which counts as degradation
    low_inlier_ratio: float = 0.45  # degradation whatever the mean
    low_local_inlier_ratio: float = 0.55  # the same, for the local map
    # After a sudden drop, a track is continuous if the scan has this overlap with the last ones,
    # and sees through less than this ratio of their walls. The second pair is for a map that
    # already fitted poorly, where such drops are common.
    continuity_limits: tuple[tuple[float, float], ...] = (0.6, 0.04), (0.4, 0.15)
    max_occluded_correction_m: float = 0.06  # of a match that only occlusion has degraded
    min_usable_inlier_ratio: float = 0.3
    nominal_crossing_ratio: float = 0.06  # from glass and open doors alone
    # The lengths, in updates, of the exponential means of the recent inlier ratio, the long-term
    # inlier ratio and the wall crossing ratio.
    smoothing_lengths: tuple[int, int, int] = 2, 50, 8
    # The wall crossing ratio is Gaussian, with these means at a right and a wrong pose, and this σ.
    crossing_model: tuple[float, float, float] = 0.05, 0.45, 0.13
    crossings_per_inlier: float = 0.75  # up to which an outdated map is the likelier cause
    min_fault_count: int = 4  # scans; the ratio is clipped so that no fewer can raise an alarm
    urgent_update_count: int = 6  # forced after a sudden drop, even at standstill


PARAMETERS = LidarParameters()
