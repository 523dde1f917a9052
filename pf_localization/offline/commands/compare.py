"""`pf-localization compare`."""

from typing import Any

import click

from pf_localization.offline.commands.replay import add_job_options


@click.command("compare", short_help="Run every filter type on one bag.")
@add_job_options
def run_compare(**options: Any) -> None:
    """Run the four particle filters and the Kalman and histogram filters on BAG.

    Prints each filter's time per step and, with --reference, its position error. A filter that
    does not support a sensor reports it and continues with the other sensors.
    """
    from pf_localization.offline.compare import compare_filters, format_table
    from pf_localization.offline.job import ReplayJob

    click.echo(format_table(compare_filters(ReplayJob.from_options(**options), progress=True)))
