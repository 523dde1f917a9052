"""Lidar run time: one update, complete recordings, and the first global search.

    python benchmarks/laser.py DATA [--peer PROGRAM]

DATA is the directory of real recordings. An update is the processing of one odometry message and
one scan of `intel`. `PROGRAM MAP.yaml PARTICLES BEAMS` prints another localizer's update time in
CPU milliseconds. The speedup over it must be 2.5 at 500 x 60 (particles x beams), 6 at 2,000 x 60
and 4 at the other sizes. A first search must take under 0.2 s, or 2 s in the warehouse. All times
are CPU times. The exit status is 1 if a target is missed.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import argparse
import logging
import subprocess
import sys
import time
from pathlib import Path

import yaml

from pf_localization.formats.map_file import read_map
from pf_localization.localizer import Localizer
from pf_localization.models.geometry import Pose
from pf_localization.models.records import InitialPose, Odometry, Scan, Transform
from pf_localization.offline.job import ReplayJob
from pf_localization.simulation.drive import Drive
from pf_localization.simulation.laser import Laser
from pf_localization.simulation.routes import Route
from pf_localization.simulation.sensors import Wheels
from pf_localization.simulation.worlds import warehouse

# By particle count and beam count.
MIN_SPEEDUPS = {(500, 60): 2.5, (2000, 60): 6, (2000, 180): 4, (20_000, 60): 4, (200_000, 60): 4}
REPEAT_COUNT = 5


class Recording:
    def __init__(self, directory: Path) -> None:
        self.name, self.map_file = directory.name, directory / "map.yaml"
        self.map = read_map(self.map_file)
        self.start = Pose(
            *yaml.safe_load((directory / "sequence.yaml").read_text())["initial_pose"]
        )
        with ReplayJob(directory / "bag", self.map_file).open() as opened:
            records = list(opened.stream.read_records())
        self.static_transforms = [
            record for record in records if isinstance(record, Transform) and record.static
        ]
        self.records = [record for record in records if isinstance(record, Odometry | Scan)]

    def time_tracking(self, scan_count: int | None = None, **settings: object) -> tuple[float, int]:
        """Return the CPU time (s) and the update count of tracking from the known initial pose."""
        localizer = Localizer({"random_seed": 1, **settings})
        for record in self.map, InitialPose(0, self.start), *self.static_transforms:
            localizer.feed(record)
        start_time = time.process_time()
        for record in self.records[: scan_count and 2 * scan_count]:
            localizer.feed(record)
        return time.process_time() - start_time, localizer.get_diagnostics().update_count


def measure_update_ms(
    recording: Recording, particle_count: int, beam_count: int, **settings: object
) -> float:
    sizes = {
        "min_particles": particle_count,
        "max_particles": particle_count,
        "max_beams": beam_count,
    }
    scan_count = min(2000, 20_000_000 // particle_count)
    duration_s, update_count = recording.time_tracking(
        scan_count, update_min_d=0, **sizes, **settings
    )
    return 1e3 * duration_s / update_count


def time_first_search(world, records) -> float:
    """Return the time (s) to process the first scan, with a prepared map and no initial pose."""
    localizer = Localizer({"random_seed": 1})
    localizer.feed(world)
    start_time = time.process_time()
    for record in records:
        if localizer.feed(record):
            break
    return time.process_time() - start_time


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--peer", type=Path)
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    recordings = [Recording(path) for path in sorted((options.data / "laser").iterdir())]
    intel, meets_targets = (
        next(recording for recording in recordings if recording.name == "intel"),
        True,
    )

    for (particle_count, beam_count), min_speedup in MIN_SPEEDUPS.items():
        times_ms, peer_times_ms = [], []
        for _ in range(REPEAT_COUNT):
            times_ms.append(measure_update_ms(intel, particle_count, beam_count))
            if options.peer:
                command = options.peer, intel.map_file, str(particle_count), str(beam_count)
                peer_times_ms.append(float(subprocess.check_output(command)))
        line = f"{particle_count:7,} x {beam_count:3}: {min(times_ms):6.3f} ms"
        if peer_times_ms:
            line += (
                f", peer {min(peer_times_ms):7.3f} ms, {min(peer_times_ms) / min(times_ms):.1f}x"
            )
            meets_targets &= min(peer_times_ms) / min(times_ms) >= min_speedup
        print(line, flush=True)
    beam_model_ms = measure_update_ms(intel, 500, 60, laser_model_type="beam")
    print(f"    500 x  60: {beam_model_ms:6.3f} ms with the beam model")

    for recording in recordings:
        duration_s, update_count = min(recording.time_tracking() for _ in range(3))
        stride = len(recording.records) // 20 * 2
        suffixes = (
            recording.static_transforms + recording.records[first:]
            for first in range(0, 10 * stride, stride)
        )
        search_s = max(time_first_search(recording.map, records) for records in suffixes)
        print(
            f"{recording.name}: {duration_s:.2f} s, {update_count} updates; "
            f"slowest of 10 searches {search_s:.3f} s"
        )
        meets_targets &= search_s < 0.2

    warehouse_map = warehouse(50_000)
    drives = (
        Drive(Route.starting(x, y).stand(1), Wheels(), Laser(warehouse_map, beams=1081, reach=30))
        for x, y in ((2, 2), (110, 42), (200, 102))
    )
    search_s = max(time_first_search(warehouse_map, list(drive)) for drive in drives)
    print(f"50,000 m² warehouse, simulated: slowest of 3 searches {search_s:.2f} s")
    return int(not (meets_targets and search_s < 2))


if __name__ == "__main__":
    sys.exit(main())
