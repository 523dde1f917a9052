"""Plots the fork scenario, in which empty detections split the posterior and then resolve it.

    python -m benchmarks.fork

Writes docs/images/fork.png.
"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from pf_localization.localizer import Localizer
from pf_localization.models.detector import FieldOfView
from pf_localization.models.maps.distance_field import GridDistanceField
from pf_localization.models.records import OCCUPIED, InitialPose
from pf_localization.simulation.scenarios import FORK_SETTINGS, SCENARIOS
from pf_localization.simulation.sensors import time_to_stamp

IMAGE_PATH = Path(__file__).parents[1] / "docs" / "images" / "fork.png"
SNAPSHOT_TITLES = {1: "a rough start", 11: "split", 20: "resolved", 29: "seen"}  # by time (s)


def main() -> None:
    drive = SCENARIOS["fork"].create_drive(30, 1)
    world, detector_position = drive.map, FORK_SETTINGS["detector_places"]
    figure = Figure(figsize=(10, 4.6), layout="tight")
    axes = figure.subplots()
    rows, columns = np.indices(world.cells.shape) + 0.5
    x, y = world.origin.x + columns * world.resolution, world.origin.y + rows * world.resolution
    field = FieldOfView(
        detector_position, FORK_SETTINGS["detector_reach"], GridDistanceField(world)
    )
    axes.contourf(
        x, y, field.contains_positions(np.array([x, y]), (0, 0)), [0.5, 1.5], colors="#fff2c2"
    )
    axes.plot(x[world.cells == OCCUPIED], y[world.cells == OCCUPIED], "ks", markersize=1)
    axes.plot(
        *detector_position, "^", color="darkorange", markersize=10, label="detector, and its view"
    )

    localizer = Localizer(FORK_SETTINGS | {"random_seed": 1})
    localizer.feed(world)
    localizer.feed(InitialPose(0, drive.route.start))
    pending = dict(SNAPSHOT_TITLES)
    for record in drive:
        if pending and record.stamp > time_to_stamp(time_s := next(iter(pending))):
            estimate, title = localizer.estimate(), pending.pop(time_s)
            truth, prefix = (
                drive.truth(estimate.stamp),
                "_" * bool(pending),
            )  # "_" omits a legend entry
            axes.plot(
                *localizer.sample_particles(600)[:2],
                "C0.",
                markersize=2,
                label=f"{prefix}particles",
            )
            axes.plot(*truth[:2], "go", markersize=11, fillstyle="none", label=f"{prefix}robot")
            axes.plot(*estimate.pose[:2], "r+", markersize=11, label=f"{prefix}published pose")
            axes.text(max(truth.x, 3.5), 14, f"{time_s} s: {title}\n{estimate.state}", ha="center")
            print(
                time_s, estimate.state, *(f"{mode.mass:.2f}" for mode in localizer.get_hypotheses())
            )
        localizer.feed(record)
    axes.set(aspect="equal", xlabel="x (m)", ylabel="y (m)")
    axes.legend(loc=(0.72, 0.06))
    figure.savefig(IMAGE_PATH, dpi=80)


if __name__ == "__main__":
    main()
