"""`elor update`."""

import click

update_command = click.Command("update")
