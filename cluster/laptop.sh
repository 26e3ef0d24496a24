#!/usr/bin/env bash
# One cluster on this machine for several commands: laptop.sh COMMAND...
# A single command needs none of this: `elor fit ... --workers 4` starts its own.
set -euo pipefail
here=$(dirname "$0")
export DASK_SCHEDULER_ADDRESS=tcp://127.0.0.1:${PORT:-8786}
trap 'kill $(jobs -p) 2>/dev/null; wait' EXIT

export DASK_LOGGING__DISTRIBUTED=error
"$here/scheduler.sh" "$DASK_SCHEDULER_ADDRESS" &
"$here/worker.sh" "$DASK_SCHEDULER_ADDRESS" --host 127.0.0.1 &
"$@"
