"""What the MPI shim adds to a call that it records. The target is under 200 ns.

One rank fills a whole record, so the cost of growing the file is in the figure. Launches with and
without the shim alternate. Give the prefixes of the MPIs to try, or none for this environment's.
"""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from autotune.workloads.tracing.capture import Capture
from autotune.workloads.tracing.mpi_records import MOST_MPI_CALLS
from autotune.workloads.tracing.mpi_shim import read_records

PAIRS, TARGET_NS = 7, 200
CASES = {"plain": "allreduce", "derived": "allgather of a derived type"}
ENV = {**os.environ, "OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self", "UCX_TLS": "self"}


def added_ns(command, folder):
    plain = float(subprocess.check_output(command, env=ENV))
    with Capture(command, ENV, folder) as capture:
        traced = float(subprocess.check_output(capture.command, env=ENV | capture.env))
        if [len(r.calls) for r in read_records(folder / ".tracer")] != [MOST_MPI_CALLS]:
            sys.exit("error: the shim did not record every call.")
    return traced - plain


def main():
    prefixes = sys.argv[1:] or [sys.prefix, Path(sys.prefix, "mpich")]
    print(f"ns added to a call, median of {PAIRS} (target: under {TARGET_NS})")
    worst = 0
    with tempfile.TemporaryDirectory() as scratch:
        program, source = Path(scratch, "calls"), Path(__file__).with_suffix(".c")
        for prefix in prefixes:
            subprocess.run([Path(prefix, "bin/mpicc"), "-O2", source, "-o", program], check=True)
            for case, name in CASES.items():
                command = [str(program), case, str(MOST_MPI_CALLS)]
                times = [added_ns(command, Path(scratch, "trace")) for _ in range(PAIRS)]
                worst = max(worst, statistics.median(times))
                print(f"{statistics.median(times):6.0f}  {name}, {prefix}")
    return worst >= TARGET_NS


if __name__ == "__main__":
    sys.exit(main())
