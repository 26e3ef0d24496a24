"""`elor calibrate`."""

import click

calibrate_command = click.Command("calibrate")
