#!/usr/bin/env bash
# One cluster on this machine for several commands: laptop.sh COMMAND...
# A single command needs none of this: `elor fit ... --workers 4` starts its own.
set -euo pipefail
here=$(dirname "$0")
: "${1:?Give a command to run, such as cluster/job.sh data.zarr run}"
port=${PORT:-8786}
# Or the workers and the command would join whichever scheduler has the port.
if (: <"/dev/tcp/127.0.0.1/$port") 2>/dev/null; then
    echo "Port $port is in use. Choose another, as in PORT=8790." >&2
    exit 1
fi
export DASK_SCHEDULER_ADDRESS=tcp://127.0.0.1:$port
trap 'kill $(jobs -p) 2>/dev/null; wait' EXIT

export DASK_LOGGING__DISTRIBUTED=error
"$here/scheduler.sh" "$DASK_SCHEDULER_ADDRESS" &
"$here/worker.sh" "$DASK_SCHEDULER_ADDRESS" --host 127.0.0.1 &
"$@"
