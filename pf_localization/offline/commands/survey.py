"""`pf-localization survey`."""

from pathlib import Path
from typing import Any

import click

from pf_localization.offline.commands.replay import add_job_options


@click.command("survey")
@click.option(
    "--out",
    "output_path",
    type=click.Path(path_type=Path),
    metavar="FILE",
    required=True,
    help="The beacon or landmark file to create.",
)
@add_job_options
@click.option(
    "--kind",
    type=click.Choice(["beacon", "landmark"]),
    help="What to survey, if there are both. The other's file is then a map.",
)
def run_survey(output_path: Path, kind: Any, **options: Any) -> None:
    """Estimate the positions of beacons or landmarks from one drive.

    BAG needs ranges or identified detections, and odometry. With GNSS, position fixes or a lidar
    and its map, the result is in the global frame. Otherwise --beacons or --landmarks may give
    rough positions, whose frame the result keeps.
    """
    from pf_localization.errors import escape_text
    from pf_localization.offline.job import ReplayJob
    from pf_localization.offline.survey.run import survey_bag

    result = survey_bag(ReplayJob.from_options(**options), output_path, kind, progress=True)
    largest = max(max(point.sigmas[:2]) for point in result.points.values())
    click.echo(
        f"Surveyed {len(result.points)} of {len(result.points) + len(result.failures)} positions; "
        f"the largest horizontal standard deviation is {largest:.3f} m"
    )
    click.echo(escape_text(f"They are in {output_path}"))


run_survey.params = [option for option in run_survey.params if option.name != "reference"]
