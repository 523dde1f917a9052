"""Error and time by particle count, and the required particle count by state dimension.

    python -m benchmarks.convergence

Writes docs/images/convergence.png. Exits with 1 unless the slopes are near -1/2 and 1.
"""

import math
import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.proposals import score_proposals
from pf_localization.baselines import KalmanFilter
from pf_localization.smc import Filter, GaussianMotion, GaussianSensor, gaussian
from pf_localization.smc.filter import PROPOSALS

FIGURE_PATH = Path(__file__).parents[1] / "docs" / "images" / "convergence.png"
PARTICLE_COUNTS = np.array([30, 100, 300, 1000, 3000, 10_000, 30_000, 100_000, 300_000, 1_000_000])
DIMENSIONS = 1, 2, 4, 6, 8, 12, 16
TARGET_ERROR = 0.01  # squared distance from the Kalman mean, divided by the Kalman variance
MAX_PARTICLE_COUNT = 200_000


def measure_normalized_error(proposal: str, state_size: int, count: int) -> float:
    """Return the MSE from the Kalman mean over its variance, for a random walk with σ = 2."""
    motion = GaussianMotion(lambda states: states, [1] * state_size)()
    sensor, squared_errors = GaussianSensor(lambda states: states, [4] * state_size), []
    for seed in range(6):
        random = np.random.default_rng(seed)
        true_states = random.normal(size=(21, state_size)).cumsum(axis=0)[1:]
        settings = {"proposal": proposal, "predictive_likelihood": "gaussian"}
        particle_filter = Filter(gaussian([0] * state_size, 1), count, seed=seed, **settings)
        kalman = KalmanFilter([0] * state_size, 1)
        for measured in random.normal(true_states, 2):
            particle_filter.step(motion, sensor(measured))
            kalman.step(motion, sensor(measured))
            squared_errors.append(
                np.mean((particle_filter.mean - kalman.mean) ** 2) / kalman.covariance[0, 0]
            )
    return float(np.mean(squared_errors))


def find_required_particle_counts(proposal: str) -> list[float]:
    """Return the particle count that reaches `TARGET_ERROR` for each of `DIMENSIONS`.

    Searches by doubling, then interpolates. NaN means more than `MAX_PARTICLE_COUNT`.
    """
    counts, count = [], 8
    for state_size in DIMENSIONS:
        errors = [measure_normalized_error(proposal, state_size, count)]
        while errors[-1] > TARGET_ERROR and count < MAX_PARTICLE_COUNT:
            count *= 2
            errors.append(measure_normalized_error(proposal, state_size, count))
        if errors[-1] > TARGET_ERROR:
            break
        interpolation_fraction = np.interp(
            math.log(TARGET_ERROR), np.log(errors[:-3:-1]), [0, 1][: len(errors)]
        )
        counts.append(count / 2**interpolation_fraction)
        count //= 4
    return counts + [math.nan] * (len(DIMENSIONS) - len(counts))


def fit_log_slope(values: list[float], min_particle_count: int) -> float:
    mask = min_particle_count <= PARTICLE_COUNTS
    return float(np.polyfit(np.log(PARTICLE_COUNTS[mask]), np.log(values)[mask], 1)[0])


def main() -> int:
    results = [score_proposals(2.0, int(count), 12, step_count=60) for count in PARTICLE_COUNTS]
    figure = Figure(figsize=(11, 3.4), layout="tight")
    error_axes, time_axes, dimension_axes = figure.subplots(1, 3)
    passed = True
    for name in PROPOSALS:
        errors = [math.sqrt(scores[name].kalman_mse) for scores in results]
        times = [scores[name].step_time_us for scores in results]
        counts = find_required_particle_counts(name)
        error_axes.loglog(PARTICLE_COUNTS, errors, ".-", label=name)
        time_axes.loglog(PARTICLE_COUNTS, times, ".-")
        dimension_axes.semilogy(DIMENSIONS, counts, ".-")
        slopes = fit_log_slope(errors, 300), fit_log_slope(times, 30_000)
        print(f"{name}: error slope {slopes[0]:.2f} from 300 particles")
        print(f"  time slope {slopes[1]:.2f} from 30,000 particles")
        for count, state_size in zip(counts, DIMENSIONS, strict=True):
            print(f"  {state_size} dimensions require {count:,.0f} particles")
        passed &= abs(slopes[0] + 0.5) < 0.1 and abs(slopes[1] - 1) < 0.2
    error_axes.loglog(PARTICLE_COUNTS, 8 / np.sqrt(PARTICLE_COUNTS), "k:", label="slope −1/2")
    time_axes.loglog(PARTICLE_COUNTS[4:], PARTICLE_COUNTS[4:] / 200, "k:", label="slope 1")
    error_axes.set(xlabel="particles", ylabel="RMS from the Kalman mean (m)")
    time_axes.set(xlabel="particles", ylabel="CPU time per step (µs)")
    dimension_axes.set(
        xlabel="dimensions", ylabel="particles for an error of 0.1 σ", xticks=DIMENSIONS
    )
    error_axes.legend(frameon=False)
    time_axes.legend(frameon=False)
    figure.savefig(FIGURE_PATH, dpi=80)
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
