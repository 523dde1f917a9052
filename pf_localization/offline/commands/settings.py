"""`pf-localization settings`."""

import click


@click.command("settings")
@click.option(
    "--plugin",
    "entries",
    multiple=True,
    metavar="NAME=MODULE:CLASS",
    help="Also list the settings of this item of sensor_plugins.",
)
@click.option("--no-plugins", is_flag=True, help="List only the built-in settings.")
def print_settings(entries: tuple[str, ...], no_plugins: bool) -> None:
    """List every setting, including those of installed sensor plugins, as Markdown."""
    from pf_localization.formats.settings_page import render_settings_page
    from pf_localization.formats.settings_registry import ALL_GROUPS, load_settings

    groups = ALL_GROUPS if no_plugins else load_settings({"sensor_plugins": entries}).groups
    click.echo(render_settings_page(groups), nl=False)
