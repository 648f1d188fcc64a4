"""Time and memory of `autotune workload` on large profiler traces, beside HolisticTraceAnalysis.

    python -m venv hta && hta/bin/pip install HolisticTraceAnalysis
    python benchmarks/kineto_reading.py --hta-python hta/bin/python

The traces are generated: a data-parallel job with the profiler's own layout and mix of events.
`autotune` reads and explains one. HTA loads it, and gives its temporal breakdown and overlap.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

KERNELS_PER_STEP = 1000
KERNELS_PER_ALLREDUCE = 100
HTA = """
import sys
from hta.trace_analysis import TraceAnalysis
analysis = TraceAnalysis(trace_dir=sys.argv[1])
analysis.get_temporal_breakdown(visualize=False)
analysis.get_comm_comp_overlap(visualize=False)
"""
HEAD = """{
  "schemaVersion": 1,
  "deviceProperties": [{"id": 0, "name": "NVIDIA H100 80GB HBM3", "numSms": 132}],
  "distributedInfo": {"backend": "nccl", "rank": 0, "world_size": 8},
  "traceEvents": [
"""
SHAPES = '"Input type": ["float", "float"], "Input Dims": [[4096, 1024], [1024, 4096]]'
GRID = (
    '"queued": 0, "device": 0, "context": 1, "registers per thread": 96, "shared memory": 49152, '
    '"blocks per SM": 0.12, "warps per SM": 2.0, "grid": [16, 1, 1], "block": [512, 1, 1]'
)
CALL = (
    '"Collective name": "allreduce", "In msg nelems": 6553600, "Out msg nelems": 6553600, '
    '"Group size": 8, "dtype": "Float", "Process Group Name": "0"'
)
GEMM = "void cutlass::Kernel2<cutlass_80_tensorop_s1688gemm_128x128_32x3_nn_align4>(Params)"
NCCL = "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevKernelArgsStorage<4096ul>)"


def event(cat: str, name: str, tid: int, start: float, duration: float, args: str) -> str:
    return (
        f'  {{\n    "ph": "X", "cat": "{cat}", "name": "{name}", "pid": {int(tid > 99)}, '
        f'"tid": {tid},\n    "ts": {start:.3f}, "dur": {duration:.3f},\n'
        f'    "args": {{\n      {args}\n    }}\n  }}'
    )


def launch(number: int, name: str, stream: int, at: float, time_us: float, args: str) -> list[str]:
    ids = f'"External id": {number}, "correlation": {number}'
    flows = (
        f'  {{\n    "ph": "{phase}", "id": {number}, "pid": 0, "tid": {stream}, "ts": {at:.3f},\n'
        '    "cat": "ac2g", "name": "ac2g"\n  }'
        for phase in "sf"
    )
    return [
        event("cuda_runtime", "cudaLaunchKernel", 100, at, 4, f'{ids}, "cbid": 211'),
        event("kernel", name, stream, at + 10, time_us, f'{ids}, "stream": {stream}, {args}'),
        *flows,
    ]


def step(index: int) -> Iterator[str]:
    start, length = 1e9 + index * KERNELS_PER_STEP * 100, KERNELS_PER_STEP * 100
    yield event("user_annotation", f"ProfilerStep#{index}", 100, start, length, '"Ev Idx": 0')
    for position in range(KERNELS_PER_STEP):
        number, at = 2 * (index * KERNELS_PER_STEP + position) + 1, start + position * 100
        args = f'"External id": {number}, "Sequence number": {position}, {SHAPES}'
        for depth, name in enumerate(("aten::linear", "aten::matmul", "aten::mm", "aten::empty")):
            yield event("cpu_op", name, 100, at + 1 + depth, 30 - 2 * depth, args)
        yield from launch(number, GEMM, 7, at + 10, 60, GRID)
        if position % KERNELS_PER_ALLREDUCE == 0:
            args = f'"External id": {number + 1}, {CALL}'
            yield event("cpu_op", "record_param_comms", 100, at + 70, 20, args)
            yield from launch(number + 1, NCCL, 20, at + 75, 900, f"{GRID}, {CALL}")


def generate(path: Path, size_bytes: int) -> int:
    """Returns the number of all-reduces."""
    with path.open("w") as file:
        file.write(HEAD)
        for steps in itertools.count():
            if file.tell() >= size_bytes:
                break
            file.write((",\n" if steps else "") + ",\n".join(step(steps)))
        file.write('\n  ],\n  "traceName": "generated"\n}\n')
    return steps * KERNELS_PER_STEP // KERNELS_PER_ALLREDUCE


def measure(command: list[str]) -> tuple[float, float, bytes]:
    """Seconds, peak GB and output."""
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        started = time.perf_counter()
        process = subprocess.Popen(command, stdout=output, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        errors.seek(0)
        if process.returncode:
            detail = errors.read().decode(errors="replace")[-300:]
            raise RuntimeError(f"status {process.returncode} after {seconds:.0f} s {detail}")
        return seconds, usage.ru_maxrss * 1024 / 1e9, output.read()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--megabytes", type=int, nargs="+", default=[250, 500, 1000])
    parser.add_argument("--hta-python", help="A Python that has HolisticTraceAnalysis.")
    options = parser.parse_args()
    print("Target at 1,000 MB: under 30 s and 2 GB, and 5 times faster than HTA.")
    print(f"{'MB':>6} {'s':>7} {'s/GB':>6} {'peak GB':>8} {'HTA s':>7} {'HTA GB':>7} {'ratio':>6}")
    for megabytes in options.megabytes:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "rank0.json")
            expected = generate(path, megabytes * 10**6)
            size_gb = path.stat().st_size / 1e9
            ours = [sys.executable, "-m", "autotune", "workload", str(path), "--json"]
            seconds, peak_gb, output = measure(ours)
            if [call["count"] for call in json.loads(output)["calls"]] != [expected]:
                sys.exit(f"The trace was misread: it holds {expected} all-reduces.")
            row = f"{size_gb * 1e3:6.0f} {seconds:7.1f} {seconds / size_gb:6.1f} {peak_gb:8.2f}"
            if options.hta_python:
                try:
                    theirs, their_gb, _ = measure([options.hta_python, "-c", HTA, folder])
                    row += f" {theirs:7.1f} {their_gb:7.2f} {theirs / seconds:5.1f}x"
                except RuntimeError as error:
                    row += f"   HTA failed: {error}"
            print(row, flush=True)


if __name__ == "__main__":
    main()
