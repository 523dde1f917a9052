"""The statistic that each measurement gives the integrity monitor, and its default test."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from pf_localization.smc.particles import Particles, States, Values

Degradation = Literal["none", "initial", "continuous", "gradual", "sudden"]


@dataclass(frozen=True)
class ConsistencyParameters:
    # A CUSUM of log-likelihood ratios with threshold h alarms falsely at most once in e^h
    # independent measurements (Lorden 1971): here once in 28 hours at 10 Hz.
    cusum_threshold: float = math.log(1e6)
    # Under the fault hypothesis, residuals are this many times their standard deviation.
    fault_scale: float = 5.0
    # One measurement's ratio is clipped so that no fewer than this many can raise an alarm.
    min_fault_count: int = 10
    # A measurement constrains the position if an offset of one of these lengths (m) lowers its
    # log-likelihood by more than one standard deviation does.
    probe_distances_m: tuple[float, ...] = (1.0, 10.0, 100.0)
    min_probe_decrease: float = 0.5


PARAMETERS = ConsistencyParameters()
MAX_LOG_LIKELIHOOD_RATIO = PARAMETERS.cusum_threshold / (PARAMETERS.min_fault_count - 0.5)
# No offset, and unit offsets in three directions 120° apart, of which one opposes any gradient.
_PROBE_OFFSETS = np.array([[0, 1, -0.5, -0.5], [0, 0, 0.866, -0.866]], np.float32)


class Consistency(NamedTuple):
    """How one measurement agrees with the tracked pose.

    Attributes:
        fit: From 0 to 1, for diagnostics; None if the measurement has no information.
        confirms_position: It agrees, and constrains the position. This keeps the state `tracking`.
        log_likelihood_ratio: log p(measurement | wrong pose) − log p(measurement | right pose).
            The monitor accumulates it per topic. A sensor with a fault test of its own reports
            infinity when that test alarms, and 0 otherwise.
        match_cost: For a sensor with a `GlobalLocalizer`: the tracked pose's cost, on the scale
            of `Hypotheses.costs`.
        degradation: For such a sensor: how the fit has dropped. A drop starts a kidnap search.
            `initial` is an imperfect fit on a new track, and `continuous` a poor fit on an old one
            that is known to have had no slip or kidnap.
    """

    fit: float | None
    confirms_position: bool = False
    log_likelihood_ratio: float = 0.0
    match_cost: float = 0.0
    degradation: Degradation = "none"


def check_residuals(
    squared_norms: Values,
    value_count: int,
    log_likelihood: Callable[[States], Values],
    posterior: Particles,
) -> Consistency:
    """Test the post-fit residuals r of one measurement with `value_count` = m values.

    `squared_norms` (particles,) is |r|² in standard deviations. At the right pose its posterior
    mean q has expectation m. For residuals that are k times too large, the log-likelihood ratio
    is q (1 − 1/k²) / 2 − m log k. A measurement confirms the position only if `log_likelihood`
    constrains it, which that of a compass does not.
    """
    mean_square = float(np.minimum(squared_norms, 1e12).dot(posterior.weights))
    scale = PARAMETERS.fault_scale
    ratio = mean_square * (1 - scale**-2) / 2 - value_count * math.log(scale)
    fit = math.exp(-mean_square / (value_count * scale**2))
    is_confirmed = ratio < 0 and _constrains_position(log_likelihood, posterior)
    return Consistency(fit, is_confirmed, min(ratio, MAX_LOG_LIKELIHOOD_RATIO))


def _constrains_position(log_likelihood: Callable[[States], Values], posterior: Particles) -> bool:
    """Probe around the heaviest particle, nearest first: a model may only cover its own map."""
    for distance_m in PARAMETERS.probe_distances_m:
        states = posterior.states[:, [posterior.weights.argmax()] * _PROBE_OFFSETS.shape[1]]
        states[:2] += distance_m * _PROBE_OFFSETS
        original, *shifted = log_likelihood(states).tolist()
        if original - min(shifted) > PARAMETERS.min_probe_decrease:
            return True
    return False
