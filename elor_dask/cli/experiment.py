"""`elor experiment`: the group of experiments."""

import click

from elor_dask.cli.experiment_paper import paper_command
from elor_dask.cli.experiment_scaling import scaling_command


@click.group("experiment", commands=(paper_command, scaling_command))
def experiment_command() -> None:
    """Reproduce the paper, or measure how fitting scales."""
