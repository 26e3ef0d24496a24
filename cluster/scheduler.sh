#!/usr/bin/env bash
# Start a scheduler by hand: scheduler.sh tcp://THIS_HOST:8786 [options of `dask scheduler`]
# Whoever reaches that address can run code on the cluster: use a private network, or tls/.
set -euo pipefail
address=${1:?Give the address to listen on, such as tcp://10.0.0.1:8786}
shift

exec dask scheduler --protocol "${address%%://*}" --host "${address#*://}" \
    --dashboard-address "${DASHBOARD:-127.0.0.1:8787}" "$@"
