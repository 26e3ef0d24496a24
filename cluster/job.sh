#!/usr/bin/env bash
# The main job, the same on every cluster: job.sh DATA FOLDER [options of `elor fit`]
# It joins the scheduler at $DASK_SCHEDULER_ADDRESS. Run it again, and it continues where it stopped.
set -euo pipefail
data=${1:?Give the dataset store} folder=${2:?Give a folder for the results}
shift 2

# Bash acts on a signal only between commands, unless it is in `wait`.
run() { elor "$@" & wait $!; }
stop() { kill $(jobs -p) 2>/dev/null || true; wait; exit "$1"; }
trap 'stop 130' INT
trap 'stop 143' TERM

run fit "$data" "$folder/model.zarr" --holdout 0.2 --resume "$@"
run predict "$folder/model.zarr" "$data" "$folder/predictions.zarr" --resume
run evaluate "$folder/model.zarr" "$data"
