#!/usr/bin/env bash
# The main job, the same on every cluster: job.sh DATA FOLDER [options of `elor fit`]
# It joins the scheduler at $DASK_SCHEDULER_ADDRESS. Run it again, and it continues where it stopped.
set -euo pipefail
data=${1:?Give the dataset store} folder=${2:?Give a folder for the results}
shift 2

elor fit "$data" "$folder/model.zarr" --holdout 0.2 --resume "$@"
elor predict "$folder/model.zarr" "$data" "$folder/predictions.zarr" --resume
elor evaluate "$folder/model.zarr" "$data"
