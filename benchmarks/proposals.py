"""The proposals on the textbook model of config/planar.yaml, through the complete localizer.

    python -m benchmarks.proposals

Prints the tables of docs/choosing-a-filter.md. Times are CPU time. Exits with 1 if a check fails.
"""

import sys
import time
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pf_localization.baselines import KalmanFilter
from pf_localization.formats.parameter_file import read_parameters
from pf_localization.localizer import Localizer
from pf_localization.models.records import Odometry, PositionFix, Record
from pf_localization.simulation.drive import create_textbook_drive
from pf_localization.smc import GaussianMotion, GaussianSensor
from pf_localization.smc.filter import PROPOSALS

PLANAR_SETTINGS = read_parameters(Path(__file__).parents[1] / "config" / "planar.yaml")
STEP_COUNT, SEED_COUNT = 300, 40
MAX_MSE_RATIOS = {"auxiliary": 0.7, "adapted": 0.5, "hybrid": 0.9}
OUTLIER_FRACTION, OUTLIER_SIGMAS = 0.05, 8


class RandomWalk(NamedTuple):
    """Input records and, per position fix, the ground truth and the Kalman mean and variance."""

    records: list[Record]
    truth: np.ndarray
    means: np.ndarray
    variances: np.ndarray


class Score(NamedTuple):
    """Mean squared errors (m²), the reported variance over the Kalman variance, and CPU time."""

    kalman_mse: float
    truth_mse: float
    variance_ratio: float
    step_time_us: float


@cache
def simulate_random_walk(
    sigma: float, seed: int, step_count: int = STEP_COUNT, *, with_outliers: bool = False
) -> RandomWalk:
    drive = create_textbook_drive(step_count, seed, sigma=sigma)
    random = np.random.default_rng(seed)
    motion = GaussianMotion(lambda states, displacement: states + displacement[:, None], [1, 1])
    sensor = GaussianSensor(lambda states: states, [sigma**2] * 2)
    kalman, previous_position, records, rows = KalmanFilter([0, 0], 25), None, [], []
    for record in drive:
        if isinstance(record, Odometry):
            if previous_position is not None:
                kalman.predict(motion(np.subtract(record.pose[:2], previous_position)))
            previous_position = record.pose[:2]
        elif isinstance(record, PositionFix):
            if with_outliers and random.random() < OUTLIER_FRACTION:
                x, y = random.normal((record.x, record.y), OUTLIER_SIGMAS * sigma).tolist()
                record = replace(record, x=x, y=y)
            kalman.update(sensor((record.x, record.y)))
            rows.append([*drive.truth(record.stamp)[:2], *kalman.mean, kalman.covariance[0, 0]])
        records.append(record)
    table = np.array(rows)
    return RandomWalk(records, table[:, :2], table[:, 2:4], table[:, 4])


def score_run(drive: RandomWalk, settings: dict[str, object]) -> Score:
    localizer = Localizer(PLANAR_SETTINGS | settings)
    start_time = time.process_time()
    estimates = [estimate for record in drive.records for estimate in localizer.feed(record)]
    elapsed_time = time.process_time() - start_time
    positions = np.array([estimate.pose[:2] for estimate in estimates])
    variances = (
        np.array([estimate.covariance.xx + estimate.covariance.yy for estimate in estimates]) / 2
    )
    mean_squared_errors = (
        2 * np.mean((positions - reference) ** 2) for reference in (drive.means, drive.truth)
    )
    return Score(
        *mean_squared_errors,
        np.mean(variances / drive.variances),
        1e6 * elapsed_time / len(positions),
    )


def score_variants(
    variants: list[dict[str, object]],
    sigma: float,
    particle_count: int,
    seed_count: int = SEED_COUNT,
    **walk_options: int,
) -> list[Score]:
    """Return each variant's mean score. Runs are interleaved, so CPU load affects all equally."""
    count_limits = {"min_particles": particle_count, "max_particles": particle_count}
    runs = np.empty((seed_count, len(variants), len(Score._fields)))
    for seed in range(seed_count):
        for index, variant in enumerate(variants):
            settings = {"position_noise": sigma, "random_seed": seed, **count_limits, **variant}
            runs[seed, index] = score_run(
                simulate_random_walk(sigma, seed, **walk_options), settings
            )
    times = np.median(runs[..., -1], axis=0)
    return [
        Score(*means[:-1], elapsed_time)
        for means, elapsed_time in zip(runs.mean(axis=0), times, strict=True)
    ]


def score_proposals(
    sigma: float, particle_count: int, seed_count: int = SEED_COUNT, **walk_options: int
) -> dict[str, Score]:
    scores = score_variants(
        [{"proposal": name} for name in PROPOSALS],
        sigma,
        particle_count,
        seed_count,
        **walk_options,
    )
    return dict(zip(PROPOSALS, scores, strict=True))


def print_row(*cells: object) -> None:
    texts = (f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("|", " | ".join(texts), "|")


def print_relative_table(
    title: str, field: str, cases: dict[tuple[float, int], dict[str, Score]]
) -> None:
    print(f"\n{title}: bootstrap value, and ratios to it")
    print_row("σ (m)", "Particles", *PROPOSALS)
    for case, scores in cases.items():
        baseline, *others = (getattr(score, field) for score in scores.values())
        print_row(*case, baseline, *(f"{value / baseline:.2f}" for value in others))


def print_outlier_table() -> None:
    print(
        f"\n{OUTLIER_FRACTION:.0%} outliers of {OUTLIER_SIGMAS} σ: MSE from ground truth (Kalman)"
    )
    print_row("Model", "Particles", *PROPOSALS, "Kalman")
    walks = [simulate_random_walk(2.0, seed, with_outliers=True) for seed in range(SEED_COUNT)]
    reference_mse = float(2 * np.mean([(drive.means - drive.truth) ** 2 for drive in walks]))
    for model, particle_count in ("gaussian", 50), ("gaussian", 500), ("robust", 500):
        variants = [{"proposal": name, "position_model": model} for name in PROPOSALS]
        scores = score_variants(variants, 2.0, particle_count, with_outliers=True)
        cells = (f"{score.truth_mse:.1f} ({score.kalman_mse:.1f})" for score in scores)
        print_row(model, particle_count, *cells, reference_mse)


def print_settings_table() -> None:
    print("\nMSE from the Kalman mean with 50 and 20,000 particles, and the variance ratio")
    variants: list[dict[str, object]] = [
        {},
        *({"resampler": name} for name in ("stratified", "multinomial")),
        *({"resample_threshold": fraction} for fraction in (0.1, 0.3, 0.7, 1)),
        *({"jitter": fraction} for fraction in (0.1, 0.5)),
        *({"weight_cap": cap} for cap in (10, 3)),
    ]
    small_set_scores = score_variants(variants, 2.0, 50)
    large_set_scores = score_variants(variants, 2.0, 20_000, 8)
    for variant, small_set, large_set in zip(
        variants, small_set_scores, large_set_scores, strict=True
    ):
        print_row(
            variant or "defaults",
            small_set.kalman_mse,
            large_set.kalman_mse,
            f"{large_set.variance_ratio:.3f}",
        )


def main() -> int:
    configurations = (10, 50), (2, 50), (2, 500), (0.5, 50), (0.5, 500), (0.1, 500), (0.1, 5000)
    cases = {(sigma, count): score_proposals(sigma, count) for sigma, count in configurations}
    cases[2.0, 20_000] = score_proposals(2.0, 20_000, 8)
    print_relative_table("MSE from the Kalman mean (m²)", "kalman_mse", cases)
    print_relative_table("MSE from ground truth (m²)", "truth_mse", cases)
    print_relative_table("Time per step (µs)", "step_time_us", cases)
    print_outlier_table()
    print_settings_table()

    small_set_scores = cases[2.0, 50]
    large_set_scores = cases[2.0, 20_000]
    precise_scores = cases[0.1, 500]
    checks = {
        f"{name} / bootstrap MSE at 50 particles": (
            small_set_scores[name].kalman_mse / small_set_scores["bootstrap"].kalman_mse,
            limit,
        )
        for name, limit in MAX_MSE_RATIOS.items()
    }
    checks["maximum RMS from the Kalman mean at 20,000 particles"] = (
        max(score.kalman_mse for score in large_set_scores.values()) ** 0.5,
        0.05,
    )
    checks["adapted / bootstrap MSE at σ = 0.1"] = (
        precise_scores["adapted"].truth_mse / precise_scores["bootstrap"].truth_mse,
        0.7,
    )
    checks["adapted / bootstrap time at σ = 0.1"] = (
        precise_scores["adapted"].step_time_us / precise_scores["bootstrap"].step_time_us,
        1.15,
    )
    print()
    for name, (value, limit) in checks.items():
        print(f"{name}: {value:.3f} (at most {limit}) {'ok' if value <= limit else 'FAILED'}")
    return int(any(value > limit for value, limit in checks.values()))


if __name__ == "__main__":
    sys.exit(main())
