"""The tuning parameters of the beacon range model."""

from dataclasses import dataclass


@dataclass(frozen=True)
class BeaconParameters:
    """Values are empirical unless a comment derives them. `_sigmas` are standard deviations."""

    # The error model (calibration.py).
    scale_prior_sigma: float = 0.06
    shared_bias_prior_sigma_m: float = 0.2
    beacon_bias_prior_sigma_m: float = 0.025
    correlation_time_s: float = 5.0  # of the Gauss-Markov bias
    drift_rate_per_s: float = 1e-4  # process noise of scale and shared bias, over prior variance
    max_drift_interval_s: float = 100.0
    beacon_bias_time_s: float = 200.0  # in which it absorbs a persistent Gauss-Markov bias
    slot_count: int = 6  # beacons that have particle rows
    # The depth fraction is a sampled Gauss-Markov process, clipped to [0, 1] so that both pure
    # range sensors and pure depth sensors have prior mass.
    depth_prior_mean: float = -0.2
    depth_prior_sigma: float = 3.0
    depth_correlation_time_s: float = 2000.0
    depth_step_s: float = 4.0  # between draws of its process noise
    depth_flip_sigmas: float = 2.0  # a larger draw negates it, so both sensor types stay sampled
    min_camera_cosine: float = 0.65  # mean cosine of the bearings, above which it may be a camera
    bearing_count_limits: tuple[int, int] = 8, 300  # to decide that, and in the moving average

    # The candidates of the noise estimator (sensor.py). White σ² = (factor × `range_noise`)² +
    # (slope × distance)², and the Gauss-Markov σ is ratio × white σ.
    noise_factor_range: tuple[float, float, int] = 1 / 15, 20, 13  # arguments of np.geomspace
    noise_slopes: tuple[float, ...] = 0, 0.005, 0.01, 0.02
    bias_ratios: tuple[float, ...] = 0.1, 0.3, 0.6, 1.2, 3
    median_bias_ratio: float = 0.7  # of its log-normal prior; the factor's median is 1
    noise_prior_log_sigma: float = 1.5
    noise_warmup_count: int = 200  # ranges, after which updates are rate-limited
    noise_update_interval_s: float = 1.2  # per beacon
    distance_smoothing: float = 0.02  # moving-average gain of the distance that `learned` assumes

    # The likelihood (likelihood.py and observation.py).
    variance_inflation: float = 1.7  # of the estimated noise, which is itself uncertain
    # The lower bound of the innovation variance, over the particles' variance along the line of
    # sight. A narrower likelihood leaves too few effective particles.
    min_variance_ratio: float = 0.6
    isotropic_sigma_ratio: float = 0.5  # of the major axis σ, added to the reported covariance
    inlier_gate_sigmas: float = 4.0
    nlos_prior: float = 0.15  # probability that a newly drawn state is NLOS
    nlos_persistence: float = 0.97  # probability that the state is kept, at an interval of 0
    nlos_correlation_time_s: float = 5.0
    max_nlos_interval_s: float = 50.0  # 10 correlation times, after which persistence is e⁻¹⁰
    min_nlos_probability: float = 0.02  # below it, the persistent-NLOS term is skipped
    nlos_excess_ratio: float = 0.4  # typical excess path length, over the distance
    nlos_drift_m_per_s: float = 0.02  # σ of the change in a persistent excess, by time
    nlos_drift_ratio: float = 0.005  # and by distance
    short_outlier_odds: float = 0.01  # of an outlier being short rather than long
    # The innovation from which NLOS counts as fully persistent: if the range is long and other
    # beacons corroborate the pose, and otherwise.
    persistent_nlos_sigmas: tuple[float, float] = 4.0, 12.0

    # Runs of outliers (outlier_runs.py).
    min_outlier_count: int = 3  # consecutive outliers that make a beacon inconsistent
    max_voter_count: int = 8  # the most recently received beacons vote on the pose
    vote_lifetime_s: float = 6.0
    # The log-likelihood ratio of one beacon's run, wrong pose against right pose. NLOS starts with
    # probability 0.15 against 0.4, and ends at the rate 1 / `nlos_correlation_time_s`.
    nlos_onset_evidence: float = 1.0
    short_range_evidence: float = 3.0  # per range, which only an outlier explains: log(0.4 / 0.02)
    max_beacon_evidence: float = 12.0  # −log P(the beacon is faulty); below the monitor's threshold
    blockage_timeout_s: float = 12.0  # longer than a passing obstacle blocks a beacon
    moved_timeout_s: float = 30.0  # after which long ranges are reported as a move, not as NLOS
    pose_fault_sigmas: float = 6.0  # the filter corrects a smaller error without relocalizing
    spike_sigmas: float = 10.0
    spike_warning_duration_s: float = 10.0
    silence_interval_count: int = 20  # mean intervals without a range that make a beacon silent
    interval_smoothing: float = 0.1  # moving-average gain of that interval
    max_interval_ratio: float = 3.0  # over the mean interval; a longer interval is a dropout

    # Acceptance, odometry and calibration limits (integrity.py).
    min_weak_axis_fraction: float = 0.05  # of the information; two bearings 26° apart give that
    max_direction_count: int = 100  # so that a long straight approach cannot outweigh a turn
    standstill_tolerance: float = 0.01  # m and rad
    standstill_duration_s: float = 0.5
    stall_timeout_s: float = 1.0  # after which seeded particles lag a robot with stalled odometry
    odometry_warning_duration_s: float = 60.0
    max_scale_error: float = 0.3  # 5 σ of the prior
    max_shared_bias_m: float = 2.0  # 10 σ: an uncalibrated UWB antenna delay can give 1 m
    max_markov_ratio: float = 8.0  # σ of the Gauss-Markov bias, over `range_noise`

    # Excluded beacons (moved_beacon.py).
    sample_spacing_m: float = 0.4  # of travel between the stored ranges
    window_size: int = 120  # stored ranges
    min_range_count: int = 4  # to fit the position
    displacement_prior_sigma_m: float = 10.0
    max_position_sigma_m: float = 1.0  # of a fit that replaces the filter bank's estimate
    readmission_score: int = 30  # inliers count +1 and outliers −2

    # Multilateration (multilateration.py).
    constraint_count: int = 12  # stored ranges
    max_constraint_age_s: int = 5
    min_seed_beacon_count: int = 3  # the fewest that fix a position in the plane
    min_seed_range_count: int = 4  # suffices with fewer beacons
    proposal_beacon_count: int = 3  # candidates surround several, as any one range may be wrong
    candidate_count: int = 20_000
    long_outlier_likelihood: float = 1e-2  # relative to the peak
    short_outlier_likelihood: float = 1e-4
    # The prior around the previous pose: wheel slip is more probable than a kidnap.
    slip_sigma_m: float = 1.0
    slip_sigma_rad: float = 0.5
    slip_odds: float = 100.0
    seed_yaw_jitter_rad: float = 0.1
    collinearity_tolerance_m: float = 0.5
    min_disambiguating_turn_rad: float = 0.7


@dataclass(frozen=True)
class FilterBankParameters:
    """For filter_bank.py and fault_isolation.py. Scores are log-likelihood ratios."""

    filter_count: int = 24
    max_start_sigma_rad: float = 0.3  # of the yaw, for which a linearization holds
    sample_interval_s: float = 0.7  # per beacon
    # Scores are tempered by (1 − ρ) / (1 + ρ), for a correlation ρ = exp(−interval / this).
    correlation_time_s: float = 0.5
    score_leak: float = 0.02  # per sample, so that evidence for a fault of no consequence expires
    start_sigmas: float = 2.0  # the nominal innovation from which fault hypotheses start
    restart_score: float = -2.0  # the cost of a free parameter that has not paid off yet
    initial_score: float = 4.6  # an untested pose or beacon is wrong 100 times as often
    isolation_margin: float = 4.6  # over every other hypothesis: odds of 100
    separation_sigmas: float = 3.0  # between positions that contradict each other
    confirmation_sigmas: float = 2.0  # of the tracked pose, within which the best one must lie
    # Fits are fractions of line-of-sight ranges. A hypothesis needs the first to count, and the
    # second to be isolated: with one of four beacons still unexplained, it has 0.75.
    min_fit: float = 0.7
    min_isolation_fit: float = 0.85
    restart_fit: float = 0.5  # of the best hypothesis, below which the bank has diverged
    fit_smoothing: float = 0.1
    swap_candidate_count: int = 6  # the beacons whose distances match an outlier best
    min_displacement_m: float = 0.5  # less is left to the beacon's bias
    min_displacement_slope: float = 0.02  # added per metre of range, as biases grow with it
    min_displacement_sigmas: float = 4.0  # of the range noise
    fault_sigma_m: float = 2.0  # prior of a displacement or a jump, unless the innovation is larger
    velocity_sigma: float = 1.0  # m/s, prior of the odometry's velocity error
    velocity_variance_rate: float = 0.05  # m²/s³
    motion_noise_factor: float = 2.0  # on the noise settings, since only the scale is calibrated
    odometry_scale_sigma: float = 0.03
    drift_speed: float = 0.3  # m/s; a slower robot's yaw drifts with time instead of distance
    noise_slope: float = 0.01  # σ per metre of range, added to the estimated noise
    min_noise_ratio: float = 0.5  # to the initial σ, since correlated errors look smaller
    noise_prior_count: int = 5  # the weight of the initial noise, in ranges
    noise_smoothing: float = 0.03
    min_density: float = 1e-4  # 1/m: 1% of ranges are arbitrary within 100 m


@dataclass(frozen=True)
class VerificationParameters:
    """For pose_verification.py and batch_fit.py. Costs are negative log-likelihoods."""

    window_size: int = 48  # stored ranges
    spacing_m: float = 0.3  # of travel between one beacon's stored ranges
    max_age_s: float = 60.0
    min_jump_m: float = 2.0  # of ranges, beyond the travel, that invalidates the stored ones
    max_beacon_count: int = 6  # the nearest; the number of swap hypotheses is quadratic in it
    test_interval_s: float = 0.7
    noise_slope: float = 0.01  # σ per metre of range, added to `range_noise`
    odometry_error_ratio: float = 0.03  # σ per metre between a stored range and the last one
    initial_angle_count: int = 4  # of bearings, and of yaws
    # The lower bound of the noise factor in each iteration (graduated non-convexity).
    annealing_factors: tuple[float, ...] = 30, 20, 12, 8, 5, 3, 2, 1, 1, 1, 1, 1
    loss_scale: float = 2.0  # of the Cauchy loss, in σ
    outlier_likelihoods: tuple[float, float] = 2e-2, 1e-3  # long and short, relative to the peak
    ignored_range_cost: float = 1.2  # above an inlier's mean of 0.5, or ignoring would be free
    fault_cost: float = 7.0  # prior odds of 1 to 1000, so that a tie is not ambiguous
    max_noise_factor: float = 1.5  # above it, a fault does not explain the ranges
    max_calibration_sigmas: float = 3.0  # likewise, for the scale and bias against their priors
    min_extent_m: float = 1.5  # of the trajectory in the window, for a solution
    max_yaw_sigma_rad: float = 0.15  # of a solution
    # Consecutive tests with a unique solution that end verification: without a fault, where more
    # travel can still reveal one that the pose and the scale have absorbed, and with a fault.
    min_unique_counts: tuple[int, int] = 16, 4
    min_warning_count: int = 8  # tests that need a fault, before the warning


@dataclass(frozen=True)
class RangeOnlyParameters:
    """For range_only.py and range_geometry.py. Values are empirical unless they are derived."""

    # The variants of the calibration's prior: the probability, and the σ of the scale error, of
    # the shared bias (m) and of each beacon's bias (m). They are UWB with calibrated antenna
    # delays, UWB without, and any other radio.
    variants: tuple[tuple[float, float, float, float], ...] = (
        (0.48, 0.003, 0.1, 0.02),
        (0.48, 0.003, 0.3, 0.08),
        (0.04, 0.06, 0.3, 0.05),
    )
    calibration_time_s: float = 5000.0  # the correlation time of those errors
    correlation_time_s: float = 1.0  # of the Gauss-Markov bias: multipath changes with motion
    slot_count: int = 8  # beacons that have states
    # The tag's height above its mount's is a Gauss-Markov process: anywhere in a room, and
    # changing by σ √(2 t / τ) = 0.14 m in 1 s, as a hand-held tag's does.
    height_sigma_m: float = 2.0
    height_correlation_time_s: float = 400.0
    prior_count: int = 10  # the weight of `range_noise` in the noise estimate, in ranges
    memory_count: int = 200  # ranges: each σ is then known to about 5%
    min_noise_m: float = 0.015  # of both: UWB in the open scatters by 1 to 3 cm
    nlos_persistence: float = 0.9  # probability that the state is kept, at an interval of 0
    nlos_excess_m: float = 0.2  # the typical excess path of a range that a body blocks
    short_outlier_odds: float = 0.1  # of an outlier being short rather than long

    lifetime_bounds_s: tuple[float, float] = 1.0, 5.0  # for which a beacon's last range counts
    # Rounds of ranges that must agree with a new track: one each determines the position and the
    # velocity, and the third tests them.
    verification_round_count: int = 3
    # After refuted tracks, they must agree for this multiple of those tracks' duration, at most
    # for the second value. A track that lasts longer than that is no failure.
    failure_factor: float = 2.0
    max_verification_s: float = 20.0
    failure_warning_s: float = 5.0  # of refuted tracks
    disagreement_timeout_s: float = 2.0  # below the default `coasting_timeout`
    # The linearization fails if the position's σ exceeds both this ratio to the distance of the
    # farthest beacon, and this length.
    max_sigma_ratio: float = 0.5
    min_linear_sigma_m: float = 1.0
    mirror_sigmas: float = 1.5  # from the beacons' line, within which the 3 σ ellipse covers both


PARAMETERS = BeaconParameters()
RANGE_ONLY_PARAMETERS = RangeOnlyParameters()
BANK_PARAMETERS = FilterBankParameters()
VERIFICATION_PARAMETERS = VerificationParameters()
