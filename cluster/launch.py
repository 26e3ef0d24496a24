"""What the launchers in this folder share."""

import os
import shutil
import signal
import subprocess
from collections.abc import Sequence

import click


def check_command(command: Sequence[str]) -> None:
    """Refuse a command that cannot start, before any machine is asked for."""
    if not command:
        raise click.UsageError("Give a command to run, after --.")
    if shutil.which(command[0]) is None:
        raise click.UsageError(
            f"Cannot run {command[0]}. Check its path, and that it is executable."
        )


def run_on(address: str, command: Sequence[str]) -> int:
    """Run a command whose `elor` calls join the scheduler at `address`. Returns its exit status."""
    with subprocess.Popen(command, env=os.environ | {"DASK_SCHEDULER_ADDRESS": address}) as process:
        # The command answers a request to stop, and the cluster is closed after it.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, lambda *_: process.terminate())
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a frozen cluster may never close
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    return 128 - process.returncode if process.returncode < 0 else process.returncode
