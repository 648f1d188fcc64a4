#!/usr/bin/env bash
# Traces a C program on the four-rail network, tunes for its calls and proves the gain.
#
#   sudo examples/k_means/run.sh OUT
set -euo pipefail

[ $# = 1 ] || { echo "error: give a folder for the results: $0 OUT" >&2; exit 2; }
here=$(cd "$(dirname "$0")" && pwd)
[ -n "${FOUR_RAILS_CLUSTER:-}" ] || exec "$here/../four_rails/network.sh" "$0" "$@"

mkdir -p "$1"
mpicc -O3 -ffast-math "$here/k_means.c" -o "$1/k_means"
job=(mpiexec --host 10.77.0.1,10.77.0.2 -n 2 "$1/k_means")

autotune trace --out "$1/trace" -- "${job[@]}"
autotune workload "$1/trace"
autotune tune --cluster "$FOUR_RAILS_CLUSTER" --workload "$1/trace" --budget 120s --out "$1/run"
autotune compare "$1/run" --pairs 4 --metric 'step time: ([0-9.]+)' -- "${job[@]}"
