"""Time an update by the point cloud's size, and a 3D map's preparation by its size.

    python -m benchmarks.clouds

The maps are simulated city blocks, sampled at random as by a mapper that keeps every scan.
"""

import argparse
import multiprocessing
import resource
import sys
import time

import numpy as np

from pf_localization.localizer import Localizer
from pf_localization.models.records import InitialPose, PointCloud, PointCloudMap
from pf_localization.simulation.cloud_sensors import SpinningLidar
from pf_localization.simulation.drive import Drive
from pf_localization.simulation.routes import Route
from pf_localization.simulation.sensors import Wheels
from pf_localization.simulation.worlds_3d import create_garage

BLOCK_SIZE_M, BUILDING_SIZE_M, BUILDING_HEIGHT_M = 40.0, 24.0, 10.0
POINTS_PER_BLOCK = 250_000  # 100 per m²
MAX_PREPARATION_S, MAX_MEMORY_MB = 60.0, 2000.0


def create_city(point_count: int) -> PointCloudMap:
    """Return a square of blocks, each with its ground and one building's four walls."""
    random, points = np.random.default_rng(1), np.empty((point_count, 3), np.float32)
    width = int((point_count / POINTS_PER_BLOCK) ** 0.5) + 1
    for index, start in enumerate(range(0, point_count, POINTS_PER_BLOCK)):
        block = points[start : start + POINTS_PER_BLOCK]
        block[:] = random.random(block.shape) * (BLOCK_SIZE_M, BLOCK_SIZE_M, 0)
        for side, wall in enumerate(np.array_split(block[: len(block) * 3 // 8], 4)):
            wall[:] = random.random(wall.shape) * (
                BUILDING_SIZE_M,
                BUILDING_SIZE_M,
                BUILDING_HEIGHT_M,
            )
            wall[:, side % 2] = BUILDING_SIZE_M * (side // 2)
        block += random.normal(0, 0.02, block.shape) + BLOCK_SIZE_M * np.r_[divmod(index, width), 0]
    return PointCloudMap(points)


def measure_preparation(point_count: int) -> tuple[float, float, int]:
    """Return the CPU time (s), the process's peak memory (MB) and the number of voxels."""
    source, localizer = create_city(point_count), Localizer({"random_seed": 1})
    start_s = time.process_time()
    localizer.feed(source)
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return time.process_time() - start_s, peak_mb, len(localizer.point_cloud_map.points)


def measure_updates(ring_count: int, column_count: int) -> float:
    """Return the median CPU time (ms) of the `feed` calls that apply a cloud."""
    lidar = SpinningLidar(create_garage(), ring_count=ring_count, column_count=column_count)
    drive = Drive(Route.starting(6, 10, speed=2).move(6), Wheels(), lidar, seed=1)
    localizer, durations_s = Localizer({"random_seed": 1}), []
    localizer.feed(drive.cloud_map)
    localizer.feed(InitialPose(0, drive.route.start))
    for record in drive:
        start_s = time.process_time()
        if localizer.feed(record) and isinstance(record, PointCloud):
            durations_s.append(time.process_time() - start_s)
    return 1000 * float(np.median(durations_s))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--millions", type=float, nargs="+", default=[2, 10, 50])
    is_met = True
    arguments = parser.parse_args()
    for ring_count, column_count in (16, 360), (64, 1875):
        duration_ms = measure_updates(ring_count, column_count)
        print(f"{ring_count * column_count:,} points per cloud: {duration_ms:.1f} ms", flush=True)
    for millions in arguments.millions:
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            seconds, peak_mb, count = pool.apply(measure_preparation, (int(millions * 1e6),))
        print(f"{millions:g} million points, {count:,} voxels: {seconds:.1f} s, {peak_mb:.0f} MB")
        is_met &= seconds < MAX_PREPARATION_S and peak_mb < MAX_MEMORY_MB
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
