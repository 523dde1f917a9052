"""The parameters of the smoother. Those of the error models are the filter's."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SmoothingParameters:
    """Values are empirical unless a comment derives them."""

    # The solver (least_squares.py).
    max_iteration_count: int = 30
    # A step that lowers the cost by less than this per residual has moved the variables by about
    # 1% of their σ.
    cost_tolerance: float = 5e-5
    difference_step: float = 2.0**-16  # of the Jacobians; float64 resolves 10⁻⁹ m in UTM
    probe_count: int = 4  # of the trace estimate, whose error is then √(2 / (4 n)) for n residuals
    noise_iteration_count: int = 5
    noise_prior_log_sigma: float = 1.0  # of a factor on a noise level, whose median is 1
    max_noise_step: float = 0.7  # of its logarithm
    noise_tolerance: float = 0.1  # of that step

    # The graph (graph.py and recorder.py).
    min_node_interval_ns: int = 15_000_000  # closer measurements share a pose
    min_sigma: float = 1e-4  # m, rad or σ: of any step, which bounds the condition number
    min_decay: float = 1e-4  # a Gauss-Markov error restarts below it, which keeps the graph sparse
    motion_degrees_of_freedom: float = 5.0  # the sensors' ν; it models wheel slip
    max_late_s: float = 1.0  # beyond it, stamps that go back are a clock jump

    # Gaussian fits (gaussian_fit.py).
    sample_count: int = 512
    min_effective_count: float = 20.0  # of those samples, twice the fit's 10 coefficients
    max_offset_sigmas: float = 20.0  # of the prediction, between it and the fitted maximum
    map_variance_fraction: float = 0.85  # of a scan match's, in its best observed direction

    # Integrity (fault_onset.py and smoother.py).
    # Before a fault, the pose is suspect as far back as unconfirmed updates outnumber confirmed
    # ones with this weight.
    confirmation_weight: float = 0.5
    onset_margin: float = 2.0  # in that score: four confirmations before the likeliest onset
    min_fit_ratio: float = 0.8  # to the topic's mean fit, for a confirmation to count
    fit_smoothing: float = 0.05  # moving-average gain of that mean
    # The difference of the smoothed and the filtered position has at most the filter's covariance.
    # This is χ² with 2 degrees of freedom at a false-alarm rate of 10⁻⁶.
    disagreement_threshold: float = 27.6


PARAMETERS = SmoothingParameters()
