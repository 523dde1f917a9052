"""Times the textbook step (config/planar.yaml): predict, weight, resample, estimate.

    python benchmarks/textbook.py BASELINE [--particles-python PYTHON]

BASELINE is the same step as a plain C++ loop: a program, or its source, that prints nanoseconds
per particle. The target is a speedup of 4 at 100,000 particles and 3 from 10,000 to 1,000,000, for
both the library and `replay`. PYTHON is an interpreter with the `particles` library, over which the
target is a speedup of 4 at 1,000 particles. Each figure is the best of five interleaved runs, in
CPU time except for `replay`, which reports elapsed time. Exits with 1 if a target is missed.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from pf_localization.formats.parameter_file import read_parameters
from pf_localization.localizer import GROUPS
from pf_localization.models.context import Context, UpdateContext
from pf_localization.models.geometry import Pose, Transform3D
from pf_localization.models.motion.odometry import MotionIncrement, PlanarMotionModel
from pf_localization.models.position.sensor import PositionSensor
from pf_localization.offline.recording import write_bag
from pf_localization.settings import Settings
from pf_localization.simulation.drive import create_textbook_drive
from pf_localization.smc.estimates import compute_moments
from pf_localization.smc.filter import FilterSettings, ParticleFilter
from pf_localization.smc.random import Random

CONFIG_PATH = Path(__file__).parents[1] / "config" / "planar.yaml"
STEP_COUNTS = {1_000: 1000, 10_000: 1000, 100_000: 200, 1_000_000: 40}
MIN_SPEEDUPS = {10_000: 3, 100_000: 4, 1_000_000: 3}  # by particle count
REPEAT_COUNT = 5
PARTICLES_LIBRARY_SCRIPT = """
import time, numpy as np, particles
from particles import collectors, kalman, state_space_models
eye = np.eye(2)
model = kalman.MVLinearGauss(F=eye, G=eye, covX=eye, covY=4 * eye, cov0=25 * eye)
bootstrap = state_space_models.Bootstrap(ssm=model, data=model.simulate(1000)[1])
for _ in range(2):  # The first run compiles.
    run = particles.SMC(fk=bootstrap, N=1000, collect=[collectors.Moments()])
    start_time = time.process_time()
    run.run()
print(1e3 * (time.process_time() - start_time))
"""


def run_timing_command(*command: object) -> float:
    return float(subprocess.check_output([*map(str, command)], text=True).split()[0])


def time_library(count: int) -> float:
    """Return nanoseconds per particle and step of the filter and models that the node uses."""
    sizes = {"min_particles": count, "max_particles": count}
    settings, random = Settings(GROUPS, read_parameters(CONFIG_PATH) | sizes), Random(1)
    context = Context(settings, random)
    motion, sensor = PlanarMotionModel(context), PositionSensor(context)
    particle_filter = ParticleFilter(
        5 * random.draw_normals(3, count), settings.of(FilterSettings), random
    )
    records, previous_pose = list(create_textbook_drive(STEP_COUNTS[count])), Pose()
    update = UpdateContext((0.0, 0.0), Transform3D(), None, Pose(), lambda *_: Pose())
    start_time = time.process_time()
    for odometry, fix in zip(records[::2], records[1::2], strict=True):
        transition = motion.create_transition(
            MotionIncrement(previous_pose, odometry.pose, 1, 1), None
        )
        particle_filter.step(transition, sensor.observe(fix, update))
        compute_moments(particle_filter.particles.states[:2], particle_filter.particles.weights)
        previous_pose = odometry.pose
    return 1e9 * (time.process_time() - start_time) / count / (STEP_COUNTS[count] + 1)


def time_replay(count: int, temporary_directory: Path) -> float:
    """Return nanoseconds per particle and step of all the time `replay` spends in the localizer."""
    if not (bag := temporary_directory / str(count)).exists():
        write_bag(bag, create_textbook_drive(STEP_COUNTS[count]))
    command = (
        Path(sys.executable).with_name("pf-localization"),
        "replay",
        bag,
        "--params",
        CONFIG_PATH,
    )
    sizes = "--set", f"min_particles={count}", "--set", f"max_particles={count}"
    subprocess.run(
        [*command, *sizes, "--out", temporary_directory / "out"], check=True, capture_output=True
    )
    summary = json.loads((temporary_directory / "out" / "summary.json").read_text())
    return 1e9 * summary["filter_seconds"] / summary["updates"] / count


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("baseline", type=Path)
    parser.add_argument("--particles-python", type=Path)
    options = parser.parse_args()
    meets_targets = True
    with tempfile.TemporaryDirectory() as name:
        temporary_directory, baseline = Path(name), options.baseline.resolve()
        if baseline.suffix == ".cpp":
            source, baseline = baseline, temporary_directory / "baseline"
            subprocess.run(["g++", "-O3", "-march=native", source, "-o", baseline], check=True)
        print("particles  ns each: C++ library  replay")
        for count in STEP_COUNTS:
            runs = [
                (
                    run_timing_command(baseline),
                    time_library(count),
                    time_replay(count, temporary_directory),
                )
                for _ in range(REPEAT_COUNT)
            ]
            baseline_ns, *times_ns = map(min, zip(*runs, strict=True))
            speedups = ", ".join(f"{baseline_ns / time_ns:.1f}x" for time_ns in times_ns)
            print(
                f"{count:9,} {baseline_ns:13.1f} {times_ns[0]:7.1f} {times_ns[1]:7.1f}  {speedups}"
            )
            meets_targets &= baseline_ns / max(times_ns) >= MIN_SPEEDUPS.get(count, 0)
    if python := options.particles_python:
        runs = [
            (run_timing_command(python, "-c", PARTICLES_LIBRARY_SCRIPT), time_library(1000))
            for _ in range(REPEAT_COUNT)
        ]
        reference_us, library_us = map(min, zip(*runs, strict=True))
        speedup = reference_us / library_us
        print(
            f"µs per step at 1,000: particles {reference_us:.0f}, library {library_us:.0f}, "
            f"{speedup:.1f}x"
        )
        meets_targets &= speedup >= 4
    return int(not meets_targets)


if __name__ == "__main__":
    sys.exit(main())
