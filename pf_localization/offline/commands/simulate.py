"""`pf-localization simulate`."""

from pathlib import Path

import click


@click.command("simulate", short_help="Record a simulated drive, with ground truth.")
@click.argument("scenario_name", metavar="SCENARIO")
@click.option(
    "--out", "output_directory", required=True, type=Path, metavar="DIR", help="Output directory."
)
@click.option(
    "--seed", type=click.IntRange(0), default=1, metavar="N", help="Random seed. Default: 1."
)
@click.option(
    "--duration", type=float, metavar="S", help="Duration in seconds. Default: per scenario."
)
def run_simulate(
    scenario_name: str, output_directory: Path, seed: int, duration: float | None
) -> None:
    """Record a simulated drive as a bag, with ground truth, and print its replay command.

    SCENARIO is position, beacons, gnss, laser, kidnap, fused, skid_steer, pitching, rtk,
    laser_only, tag, cloud, depth_camera, garage, tunnel, apriltags, aisles, docking, poles,
    bearings, reflectors, fork or planar.
    """
    from pf_localization.errors import InputError, escape_text
    from pf_localization.offline.command_line import format_replay_command
    from pf_localization.offline.job import ReplayJob
    from pf_localization.offline.recording import record
    from pf_localization.simulation.scenarios import SCENARIOS

    if (scenario := SCENARIOS.get(scenario_name)) is None:
        raise InputError(
            f"there is no scenario {scenario_name!r}; choose from {', '.join(SCENARIOS)}"
        )
    duration_s = scenario.duration_s if duration is None else duration
    if not 1 <= duration_s <= scenario.max_duration_s:
        raise InputError(
            f"--duration must be from 1 to {scenario.max_duration_s} seconds, got {duration_s:g}"
        )
    drive = scenario.create_drive(duration_s, seed)
    record(drive, output_directory)
    map_name = "map.yaml" if drive.map else "map.pcd"
    job = ReplayJob(
        output_directory / "bag",
        map=output_directory / map_name if drive.map or drive.cloud_map else None,
        beacons=output_directory / "beacons.yaml" if drive.beacons else None,
        landmarks=output_directory / "landmarks.yaml" if drive.landmarks else None,
        initial_pose=drive.route.start,
        reference=output_directory / "reference.tum",
    )
    message = f"Recorded {duration_s:g} s in {output_directory}. Replay it with:"
    click.echo(escape_text(message), err=True)
    click.echo(format_replay_command(job, output_directory / "replay", *scenario.replay_arguments))
