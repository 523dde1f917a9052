"""Time one update with each sensor and proposal, and measure calibration's effect on RMSE.

    python -m benchmarks.updates

All drives are simulated. An update is the processing of one odometry message and one measurement,
at the default 2,000 particles. The exit status is 1 if a range update takes 0.25 ms or more, or
if 10,000 mapped landmarks make an update take more than twice as long as 20 do.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import logging
import sys
import time

import numpy as np

from pf_localization.localizer import Localizer
from pf_localization.models.maps.map_set import Landmark
from pf_localization.models.records import InitialPose
from pf_localization.simulation.drive import Drive
from pf_localization.simulation.landmarks import LandmarkDetector, scatter_landmarks
from pf_localization.simulation.routes import Route
from pf_localization.simulation.sensors import Fixes, Gnss, Radio, Wheels, stamp_to_time
from pf_localization.smc.filter import PROPOSALS

LAP = (2, 2), (30, 2), (30, 20), (2, 20)
CORNER_BEACONS = {"a": (0, 0, 2), "b": (32, 0, 2), "c": (32, 22, 2), "d": (0, 22, 2)}
GRID_BEACONS = {f"{x},{y}": (x, y, 2) for x in range(0, 40, 4) for y in range(0, 40, 4)}
SENSORS = {
    "ranges, 4 beacons": Radio(CORNER_BEACONS),
    "ranges, 100 beacons": Radio(GRID_BEACONS),
    "position fixes": Fixes(rate=10),
    "GNSS": Gnss(rate=10),
}
REPEAT_COUNT = 5
MAX_RANGE_UPDATE_MS = 0.25
MAX_LANDMARK_COST_RATIO = 2.0


def create_lap_drive(duration_s, sensor, seed=1, **wheel_errors) -> Drive:
    return Drive(
        Route.around(LAP, duration_s, speed=1), Wheels(rate=10, **wheel_errors), sensor, seed=seed
    )


def create_localizer(drive: Drive, **settings) -> Localizer:
    localizer = Localizer({"random_seed": 1, **settings}, beacons=drive.beacons)
    localizer.feed(InitialPose(0, drive.route.start))
    return localizer


def measure_update_ms(drive: Drive, proposal: str) -> float:
    localizer, records = create_localizer(drive, proposal=proposal), list(drive)
    start_s = time.perf_counter()
    for record in records:
        localizer.feed(record)
    return 1e3 * (time.perf_counter() - start_s) / localizer.get_diagnostics().update_count


def measure_landmark_update_ms(*, is_anonymous: bool) -> list[float]:
    """Return the CPU time of an update with 10 detections, on maps of 20 and 10,000 landmarks."""
    small_map = scatter_landmarks(20, 32, 22)
    large_map = dict(small_map)
    for x, y, _ in (value.position for value in scatter_landmarks(10_100, 600, 600).values()):
        if len(large_map) < 10_000 and not (284 < x < 316 and 289 < y < 311):
            large_map[str(len(large_map))] = Landmark((x - 284, y - 289, 0.0))
    visible = dict(list(small_map.items())[:10])
    drive = create_lap_drive(20, LandmarkDetector(visible, max_range=50, is_anonymous=is_anonymous))
    records, times_ms = list(drive), np.empty((REPEAT_COUNT, 2))
    for repeat_index, map_index in np.ndindex(times_ms.shape):
        localizer = Localizer({"random_seed": 1}, landmarks=(small_map, large_map)[map_index])
        localizer.feed(InitialPose(0, drive.route.start))
        start_s = time.process_time()
        for record in records:
            localizer.feed(record)
        update_count = localizer.get_diagnostics().update_count
        times_ms[repeat_index, map_index] = 1e3 * (time.process_time() - start_s) / update_count
    return times_ms.min(axis=0).tolist()


def measure_rmse(drive: Drive, **settings) -> list[float]:
    """Return the position RMSE (m) in the first minute, and after it."""
    localizer = create_localizer(drive, **settings)
    estimates = [estimate for record in drive for estimate in localizer.feed(record)]
    times = np.array([stamp_to_time(estimate.stamp) for estimate in estimates])
    offsets = np.array([estimate.pose for estimate in estimates]).T - drive.route.get_poses(times)
    squares = np.square(offsets[:2]).sum(axis=0)
    return [np.sqrt(squares[mask].mean()) for mask in (times < 60, times >= 60)]


def main() -> int:
    logging.disable(logging.WARNING)
    print(f"{'ms per update':20}", *(f"{proposal:>10}" for proposal in PROPOSALS))
    meets_target = True
    for name, sensor in SENSORS.items():
        drive = create_lap_drive(100, sensor)
        times_ms = [
            min(measure_update_ms(drive, proposal) for _ in range(REPEAT_COUNT))
            for proposal in PROPOSALS
        ]
        print(f"{name:20}", *(f"{time_ms:10.3f}" for time_ms in times_ms), flush=True)
        meets_target &= times_ms[0] < MAX_RANGE_UPDATE_MS or not isinstance(sensor, Radio)

    for name, is_anonymous in ("identified", False), ("anonymous", True):
        small_ms, large_ms = measure_landmark_update_ms(is_anonymous=is_anonymous)
        print(f"10 {name} landmarks: {small_ms:.3f} ms among 20, {large_ms:.3f} ms among 10,000")
        meets_target &= large_ms <= MAX_LANDMARK_COST_RATIO * small_ms

    print(
        "RMSE (m) in the first minute and the next three, with unbiased fixes of σ = 0.3 m; 5 seeds"
    )
    known_noise = {"position_model": "gaussian", "position_noise": 0.3}
    for name, wheel_errors in ("unbiased", {}), ("3% scale error", {"scale": 1.03, "drift": 0.015}):
        drives = [
            create_lap_drive(240, Fixes(sigma=0.3), seed, **wheel_errors) for seed in range(5)
        ]
        for model, settings in ("calibrating", {}), ("known noise", known_noise):
            initial_rmse, steady_rmse = np.mean(
                [measure_rmse(drive, **settings) for drive in drives], axis=0
            )
            print(f"{name:14} {model:15} {initial_rmse:.3f} {steady_rmse:.3f}", flush=True)
    return int(not meets_target)


if __name__ == "__main__":
    sys.exit(main())
