#!/usr/bin/env bash
# Start this host's workers by hand: worker.sh tcp://SCHEDULER:8786 [options of `dask worker`]
# By default there is one for each core, and they share the host's memory equally.
set -euo pipefail
address=${1:?Give the address of the scheduler, such as tcp://10.0.0.1:8786}
shift

# Dask reads -1 as the cores that this process may use, by its affinity and its cgroup's quota.
exec dask worker "$address" --nworkers "${WORKERS:--1}" --nthreads 1 \
    --no-dashboard --dashboard-address 127.0.0.1:0 --death-timeout 60 "$@"
