"""The tuning of the error model that position fixes and GNSS share."""

from dataclasses import dataclass


@dataclass(frozen=True)
class PositionParameters:
    """The values are empirical. "Reported" means from the fix's own covariance."""

    bias_correlation_time_s: float = 30.0
    # A reported variance outside this ratio to the recent ones marks a new fix type, such as RTK.
    fix_type_ratio_bounds: tuple[float, float] = (1 / 16, 4.0)
    # White noise of at least this fraction of the reported variance implies no unobservable bias.
    min_white_fraction: float = 0.1
    # White noise below this multiple of the process variance cannot be told apart from it.
    unobservable_white_ratio: float = 2.0
    process_variance_gain: float = 0.3  # per fix, of its exponential moving average

    # The candidate noise models: white and bias σ, in multiples of the reported σ.
    candidate_sigma_bounds: tuple[float, float] = (1 / 64, 16)
    candidate_counts: tuple[int, int] = (21, 13)
    # Their log prior in u = log(total σ): a u below 0, and −b log(1 + u / c) above, as (a, b, c).
    total_sigma_prior: tuple[float, float, float] = (2, 3, 0.3)
    white_sigma_prior: tuple[float, float] = (0.35, 2)  # log-normal: median, and σ of the logarithm

    outlier_likelihood: float = 1e-5  # relative to the peak, of a fix unrelated to the pose
    # Floors on a fix's variance. The first, a fraction of the predicted variance, prevents weight
    # degeneracy. The second is the predicted variance, up to this multiple of the fix's own.
    min_variance_fraction: float = 0.05
    max_variance_inflation: float = 8.0
    max_yaw_variance: float = 1.0  # rad²: a fix's yaw is ignored from this variance up

    # `odometry_prior_weight` is the reported σ less this: a smaller σ resolves any odometry error.
    precise_sigma_m: float = 1.15
    # A bias above this multiple of the reported variance may be odometry error, and caps it.
    suspect_bias_ratio: float = 4.0
    suspect_odometry_prior_weight: float = 0.5
    # An along-track offset beyond this many σ (0.3% of independent fixes) is suspect if a scale
    # error of at most `max_scale_error` explains it. After `max_excursion_s` it is taken as one.
    scale_error_gate: float = 3.0
    max_scale_error: float = 0.1
    max_excursion_s: float = 7.0  # the fixes of `comma2k19` exceed the gate for 4 s
    # A pose variance below this fraction of the fixes' is due to a finer sensor, not to odometry.
    finer_sensor_variance_fraction: float = 0.1
    # Coarse fixes confirm a seeded pose once their bias variance has not doubled for this time.
    seed_settling_time_s: float = 5.0

    innovation_gate: float = 5.0  # standard deviations, within which a fix confirms the position
    # Outliers come in bursts, so the fixes of this interval count as one sample for the monitor.
    outlier_correlation_time_s: float = 1.0
    # Of such a sample, at the right pose. It bounds the log-likelihood ratio at 4.4, so an alarm
    # takes at least four fixes and 3 s.
    outlier_probability: float = 0.012


@dataclass(frozen=True)
class FixOnlyParameters:
    """For fix_only.py. Ratios are of variances."""

    initial_white_ratio: float = 0.5  # to the reported one: white noise and bias are equally likely
    min_white_ratio: float = 1e-2  # a receiver's own filter leaves a tenth of the reported σ
    min_bias_ratio: float = 0.05  # to the white one, for the error of that estimate
    prior_count: int = 2  # the weight of the initial ratio, in fixes
    memory_count: int = 30  # fixes: the white σ is then known to 7%
    # A seed is this many σ wide, and so uninformative when its own fix then updates it.
    seed_sigmas: float = 10.0
    min_yaw_variance_fraction: float = 1e-3  # of the predicted one: 4% of the particles remain


PARAMETERS = PositionParameters()
FIX_ONLY_PARAMETERS = FixOnlyParameters()
