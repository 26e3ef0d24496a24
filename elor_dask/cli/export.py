"""`elor export`."""

import click

export_command = click.Command("export")
