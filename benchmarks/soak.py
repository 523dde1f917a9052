"""Soak test: measure the memory growth of the localizer over a simulated day with all sensors.

    python benchmarks/soak.py [HOURS]

The route loops between an outdoor and an indoor area, so GNSS, scans, ranges and position fixes
are intermittent. Prints one line per tenth of the drive. The exit code is 1 if resident memory
grows by more than 5% after the first tenth, if an estimate is not finite, or if the position error
exceeds 5 m in the state `tracking`.
"""

import argparse
import logging
import math
import sys
import time
from collections import Counter
from dataclasses import replace

import psutil

from pf_localization.localizer import Localizer
from pf_localization.models.records import InitialPose
from pf_localization.simulation.drive import Drive
from pf_localization.simulation.scenarios import GNSS, SCENARIOS
from pf_localization.simulation.sensors import Wheels, stamp_to_time

MAX_MEMORY_GROWTH = 0.05
MAX_TRACKING_ERROR_M = 5.0  # The GNSS error is about 1 m.


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("hours", type=float, nargs="?", default=24)
    duration_s = 3600 * parser.parse_args().hours
    logging.disable(logging.WARNING)  # Outdoor scans are empty and would log warnings.
    fused_drive = SCENARIOS["fused"].create_drive(duration_s, 1)
    # Low sensor rates limit the run time to minutes.
    sensors = (
        replace(sensor, rate=5 if isinstance(sensor, Wheels) else 1)
        for sensor in fused_drive.sensors
    )
    drive = Drive(fused_drive.route, *sensors, seed=1)
    localizer = Localizer({"random_seed": 1, "datum": GNSS.datum}, beacons=drive.beacons)
    localizer.feed(drive.map)
    localizer.feed(InitialPose(0, drive.route.start))

    print("hours     MB  CPU s  RMSE m   max m  states")
    memory_samples_mb, failure_count = [], 0
    state_counts, squared_error_sum, max_error = Counter(), 0.0, 0.0
    for record in drive:
        for estimate in localizer.feed(record):
            error = math.dist(estimate.pose[:2], drive.truth(estimate.stamp)[:2])
            state_counts[estimate.state] += 1
            squared_error_sum, max_error = squared_error_sum + error**2, max(max_error, error)
            is_finite = math.isfinite(sum(estimate.pose) + sum(estimate.covariance))
            failure_count += not is_finite or (
                estimate.state == "tracking" and error > MAX_TRACKING_ERROR_M
            )
        elapsed_s = stamp_to_time(record.stamp)
        if elapsed_s >= (len(memory_samples_mb) + 1) * duration_s / 10 - 1 and state_counts:
            localizer.get_diagnostics()
            memory_samples_mb.append(psutil.Process().memory_info().rss / 1e6)
            estimate_count = state_counts.total()
            state_fractions = ", ".join(
                f"{count / estimate_count:.2%} {state}"
                for state, count in state_counts.most_common()
            )
            rmse = math.sqrt(squared_error_sum / estimate_count)
            print(
                f"{elapsed_s / 3600:5.1f} {memory_samples_mb[-1]:6.1f} {time.process_time():6.0f} "
                f"{rmse:7.3f} {max_error:7.3f}  {state_fractions}",
                flush=True,
            )
            state_counts, squared_error_sum, max_error = Counter(), 0.0, 0.0

    growth = max(memory_samples_mb) / memory_samples_mb[0] - 1
    print(f"Memory growth after the first tenth: {growth:.1%} (limit {MAX_MEMORY_GROWTH:.0%}).")
    print(
        f"{failure_count} estimates were not finite, or tracking "
        f"with an error above {MAX_TRACKING_ERROR_M:g} m."
    )
    return int(growth > MAX_MEMORY_GROWTH or failure_count > 0)


if __name__ == "__main__":
    sys.exit(main())
