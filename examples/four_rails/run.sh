#!/usr/bin/env bash
# Tunes Open MPI on an emulated network of four links, of which UCX uses two by default.
#
#   sudo examples/four_rails/run.sh OUT
set -euo pipefail

[ $# = 1 ] || { echo "error: give the run folder: $0 OUT" >&2; exit 2; }
exec "$(dirname "$0")/network.sh" sh -c '
    exec autotune tune --cluster "$FOUR_RAILS_CLUSTER" --backend openmpi --out "$1" \
        --collectives allreduce,broadcast --sizes 64B,1KiB,1MiB,4MiB,8MiB --budget 200s
' run.sh "$1"
