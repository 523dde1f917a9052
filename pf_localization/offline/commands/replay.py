"""`pf-localization replay`, and the options shared by the commands that read a bag."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

_PATH = click.Path(path_type=Path)


def add_job_options(command: Callable[..., None]) -> Callable[..., None]:
    """Decorate `command` with the parameters of `ReplayJob.from_options`."""
    options = (
        click.argument("bag", type=_PATH),
        click.option(
            "--map", type=_PATH, metavar="MAP", help="Map for a lidar: map_server YAML, PCD or PLY."
        ),
        click.option(
            "--beacons", type=_PATH, metavar="BEACONS.yaml", help="Beacon file, for ranges."
        ),
        click.option(
            "--landmarks",
            type=_PATH,
            metavar="LANDMARKS.yaml",
            help="Landmark file, for tags, reflectors or poles.",
        ),
        click.option(
            "--datum",
            type=float,
            nargs=3,
            metavar="LAT LON ALT",
            help="Origin of the global frame, for GNSS. Default: the first valid fix.",
        ),
        click.option(
            "--initial-pose",
            type=float,
            nargs=3,
            metavar="X Y YAW",
            help="Initial pose, in metres and radians. Default: global localization.",
        ),
        click.option("--params", type=_PATH, metavar="PARAMS.yaml", help="ROS parameter file."),
        click.option(
            "--set",
            "assignments",
            multiple=True,
            metavar="NAME=VALUE",
            help="Set one setting, overriding --params. Write a list as [a,b].",
        ),
        click.option(
            "--seed", type=int, metavar="N", help="Random seed. Default: random_seed, or else 0."
        ),
        click.option(
            "--reference",
            type=_PATH,
            metavar="REFERENCE.tum",
            help="Reference trajectory for computing the position error.",
        ),
    )
    for option in reversed(options):
        command = option(command)
    return command


@click.command("replay")
@click.option(
    "--out", "output_directory", type=_PATH, metavar="DIR", required=True, help="Output directory."
)
@add_job_options
@click.option(
    "--start-at-reference", is_flag=True, help="Use the reference's first pose as --initial-pose."
)
@click.option(
    "--smooth",
    is_flag=True,
    help="Also write smoothed.csv and smoothed.tum, which use the whole bag.",
)
@click.option("--no-report", is_flag=True, help="Do not write report.html.")
@click.option(
    "--animation",
    "animation_path",
    type=_PATH,
    metavar="FILE",
    help="Write a particle animation: .gif, .png or .webp.",
)
def run_replay(
    output_directory: Path,
    start_at_reference: bool,
    smooth: bool,
    no_report: bool,
    animation_path: Path | None,
    **options: Any,
) -> None:
    """Run the localizer on a bag.

    BAG is a ROS 2 bag (its directory, or one .mcap or .db3 file) or a ROS 1 .bag file. Writes
    estimates.csv, trajectory.tum, summary.json and report.html.
    """
    from pf_localization.errors import InputError, escape_text
    from pf_localization.formats.map_points import is_point_cloud_file
    from pf_localization.formats.tum import read_first_pose
    from pf_localization.offline.job import ReplayJob
    from pf_localization.offline.replay import replay_bag
    from pf_localization.offline.report.animation import Animation
    from pf_localization.offline.report.page import Report
    from pf_localization.offline.results import (
        REPORT_FILE,
        SMOOTHED_FILES,
        describe_summary,
        is_result_file,
    )
    from pf_localization.offline.staging import InputFiles, matches_file

    job = ReplayJob.from_options(**options)
    if start_at_reference:
        if job.initial_pose or not job.reference:
            raise InputError("--start-at-reference requires --reference and no --initial-pose")
        (x, y, yaw), z = read_first_pose(job.reference)
        height = {"initial_pose.z": z} if job.map and is_point_cloud_file(job.map) else {}
        job = replace(job, initial_pose=(x, y, yaw), values={**height, **job.values})
    animation = Animation(animation_path) if animation_path else None
    observers = [
        observer for observer in (None if no_report else Report(job), animation) if observer
    ]
    unwritten_names = [REPORT_FILE] * no_report + [*SMOOTHED_FILES] * (not smooth)
    unwritten_paths = (output_directory / name for name in unwritten_names)
    inputs = InputFiles()
    inputs.add_paths(job.reference)  # It may be the previous run's smoothed trajectory.
    stale_paths = [
        path
        for path in unwritten_paths
        if matches_file(path, is_result_file) and not inputs.find_path(path)
    ]
    summary = replay_bag(job, output_directory, observers, progress=True, smooth=smooth)
    for path in stale_paths:
        path.unlink(missing_ok=True)
    click.echo(describe_summary(summary))
    click.echo(escape_text(f"Results are in {output_directory}"))
    if animation:
        animation.save_file()
