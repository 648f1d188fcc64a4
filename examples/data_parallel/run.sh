#!/usr/bin/env bash
# Traces a training job on the four-rail network, tunes for it, projects the gain and proves it.
#
#   sudo examples/data_parallel/run.sh OUT
set -euo pipefail

[ $# = 1 ] || { echo "error: give a folder for the results: $0 OUT" >&2; exit 2; }
here=$(cd "$(dirname "$0")" && pwd)
[ -n "${FOUR_RAILS_CLUSTER:-}" ] || exec "$here/../four_rails/network.sh" "$0" "$@"

python=$(dirname "$(command -v autotune)")/python
job=(mpiexec --host 10.77.0.1,10.77.0.2 -n 2 "$python" "$here/train.py")

autotune trace --out "$1/trace" -- "${job[@]}"
autotune workload "$1/trace"
autotune tune --cluster "$FOUR_RAILS_CLUSTER" --workload "$1/trace" --budget 120s --out "$1/run"
autotune whatif "$1/trace" "$1/run"
autotune compare "$1/run" --metric 'step time: ([0-9.]+)' -- "${job[@]}"
