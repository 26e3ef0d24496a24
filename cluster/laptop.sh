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
# A process that is stopped must be continued before it can end.
trap 'kill $(jobs -p) 2>/dev/null && kill -CONT $(jobs -p) 2>/dev/null || true; wait' EXIT

export DASK_LOGGING__DISTRIBUTED=error
"$here/scheduler.sh" "$DASK_SCHEDULER_ADDRESS" &
"$here/worker.sh" "$DASK_SCHEDULER_ADDRESS" --host 127.0.0.1 &

# The command answers a request to stop, and the cluster is closed after it. Bash acts on a signal
# only in `wait`, and would by itself keep Ctrl-C and the input from a command in the background.
(trap - INT; exec "$@") <&0 &
command=$!
trap : INT
trap 'kill $command 2>/dev/null || true' TERM
while kill -0 $command 2>/dev/null; do wait $command || true; done
wait $command
