"""What the launchers in this folder share."""

import os
import signal
import subprocess
from collections.abc import Sequence


def run_on(address: str, command: Sequence[str]) -> int:
    """Run a command whose `elor` calls join the scheduler at `address`. Returns its exit status."""
    with subprocess.Popen(command, env=os.environ | {"DASK_SCHEDULER_ADDRESS": address}) as process:
        # The command answers a request to stop, and the cluster is closed after it.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, lambda *_: process.terminate())
    return process.returncode
