"""Benchmark output, written in the layouts of each benchmark with times that a test gives."""

import json
from pathlib import Path

BLOCKED = {"all_gather", "reduce_scatter", "alltoall", "gather", "scatter"}
REDOPS = {"all_reduce", "reduce", "reduce_scatter", "sendrecv"}
ROOTED = {"broadcast", "reduce", "gather", "scatter"}
TIMES = {1024: 21.5, 4096: 24.25, 16384: 30.75, 65536: 48.5}
SAMPLES = Path(__file__).parents[1] / "importers/samples"
HOSTS = ("7f3a", "7f3a", "node-b", "node-b")


def _fields(test, ranks, size, time_us):
    """Spelt out here, so that the product's own factors are checked against something else."""
    share = (ranks - 1) / ranks
    factor = 2 * share if test == "all_reduce" else share if test in BLOCKED else 1
    algbw = size / time_us / 1e3
    count = size // 4 // (ranks if test in BLOCKED else 1)
    redop, root = "sum" if test in REDOPS else "none", 0 if test in ROOTED else -1
    return count, redop, root, algbw, algbw * factor


def nccl_log(test="all_reduce", times=TIMES, hosts=HOSTS, layout="2.17", wrong=(), between=""):
    """`layout` is old, 2.13, 2.17, stamped or per-iteration. `between` cuts into every row."""
    is_old, is_named = layout == "old", layout not in ("old", "2.13")
    has_redop = not is_old or test in REDOPS - {"sendrecv"} or test == "alltoall"
    has_root = not is_old or test in ROOTED
    extra, stamp = layout == "per-iteration", layout == "stamped"
    half = (
        f"time algbw busbw {'error' if is_old else '#wrong'}" + " i_min i_max i_p99 i_cv%" * extra
    )
    lines = [
        *["# nccl-tests version 2.17.8 nccl-headers=22803 nccl-library=22807"] * is_named,
        *[f"# Collective test starting: {test}_perf"] * is_named,
        f"# nThread 1 nGpus 1 minBytes {min(times)} maxBytes {max(times)} step: 4(factor)",
        "#",
        "# Using devices",
        *(
            f"#  Rank {rank:2} {'Group  0 ' * (not is_old)}Pid {900 + rank} on {host:>10} "
            f"device  {rank % 2} [0000:1b:00] NVIDIA H100"
            for rank, host in enumerate(hosts)
        ),
        "#                          out-of-place                       in-place",
        f"#   size  count  type {'redop' * has_redop} {'root' * has_root} {half} {half}"
        + " timestamp" * stamp,
        "#    (B)  (elements)   (us)  (GB/s)  (GB/s)     (us)  (GB/s)  (GB/s)",
    ]
    for size, time_us in times.items():
        count, redop, root, algbw, busbw = _fields(test, len(hosts), size, time_us)
        check = ("3e+00" if size in wrong else "2e-07") if is_old else 12 * (size in wrong)
        in_place = "N/A" if test in ("alltoall", "sendrecv") else "0e+00" if is_old else 0
        more = "   20.00   29.00   28.00    4.10" * extra
        lines.append(
            f"{size:12} {count:12}   float  {redop if not is_old or redop == 'sum' else ''}"
            f"  {root if has_root else ''}{between}"
            f"  {time_us:7.2f}  {algbw:6.2f}  {busbw:6.2f}  {check:>6}{more}{between}"
            f"  {time_us * 2:7.2f}  {algbw / 2:6.2f}  {busbw / 2:6.2f}  {in_place:>6}{more}"
            + "  2026-03-01 12:00:00"
            * stamp
        )
        if is_old and test == "sendrecv":
            lines[-1] = lines[-1].replace("sum", "")
    lines.append(f"# Out of bounds values : {len(wrong)} {'FAILED' if wrong else 'OK'}")
    return "\n".join([*lines, "# Avg bus bandwidth    : 1.5", "#", ""])


def nccl_json(test="all_reduce", times=TIMES, hosts=HOSTS, wrong=(), samples=None, gpus=1):
    results = []
    for size, time_us in times.items():
        count, redop, root, algbw, busbw = _fields(test, len(hosts), size, time_us)
        half = {
            "time": time_us,
            "alg_bw": algbw,
            "bus_bw": busbw,
            "nwrong": 12.0 * (size in wrong),
        }
        results.append(
            {"size": size, "count": count, "type": "float", "redop": redop, "root": f"{root:6}"}
            | {"out_of_place": half, "in_place": half | {"time": time_us * 2, "nwrong": 0.0}}
            | ({"out_of_place_per_iter": samples} if samples else {})
            | {"actual_iterations": 20}
        )
    devices = [{"rank": r, "group": 0, "hostname": h} for r, h in enumerate(hosts)][::gpus]
    return json.dumps(
        {
            "version": 3,
            "args": [f"./build/{test}_perf", "-b", "1K"],
            "env": ["API_TOKEN=hunter2"],
            "nccl_version": 22807,
            "config": {"nthreads": 1, "ngpus": gpus, "devices": devices},
            "results": results,
            "out_of_bounds": {"count": len(wrong), "okay": "false" if wrong else "true"},
            "errors": [""],
        }
    )


def osu_log(title="Allreduce", times=TIMES, wrong=()):
    return "".join(
        [
            f"\n# OSU MPI {title} Latency Test v7.4\n# Datatype: MPI_INT.\n",
            "# Size       Avg Latency(us)   Min Latency(us)   Max Latency(us)  Iterations",
            "   Validation\n",
            *(
                f"{size:<10}{time_us:18.2f}{time_us / 2:18.2f}{time_us * 2:18.2f}{1000:12}"
                f"{'Fail' if size in wrong else 'Pass':>13}\n"
                for size, time_us in times.items()
            ),
        ]
    )


def rccl_json(test="all_reduce", times=TIMES, ranks=4, **fields):
    """One record on each line. `fields` replace those of the writer, and None removes one."""
    lines = []
    for size, time_us in times.items():
        _, redop, _, algbw, busbw = _fields(test, ranks, size, time_us)
        for in_place, slower in ((0, 1), (1, 2)):
            record = (
                {"numCycle": 0, "name": test.title().replace("_", ""), "nodes": 1, "ranks": ranks}
                | {"ranksPerNode": ranks, "gpusPerRank": 1, "size": size, "type": "float"}
                | {"redop": redop, "inPlace": in_place, "time": time_us * slower}
                | {"algBw": round(algbw / slower, 6), "busBw": round(busbw / slower, 6)}
                | {"wrong": "0", **fields}
            )
            lines.append(json.dumps({k: v for k, v in record.items() if v is not None}) + "\n")
    return "".join(lines)


def imb_log(*names, times=TIMES, processes=(4,), version="2021.7"):
    lines = [
        f"#    Intel(R) MPI Benchmarks {version}, MPI-1 part",
        f"# Maximum message length in bytes:   {max(times)}",
    ]
    for name in names or ["Allreduce"]:
        for count in processes:
            waiting = f"# ( {max(processes) - count} additional processes waiting in MPI_Barrier)"
            lines += ["#-----", f"# Benchmarking {name} ", f"# #processes = {count} "]
            lines += [waiting] * (count < max(processes))
            lines += [
                "#-----",
                "       #bytes #repetitions  t_min[usec]  t_max[usec]  t_avg[usec]",
            ]
            lines += [
                f"{n:13} {1000:12} {t / 2:12.2f} {t * 2:12.2f} {t:12.2f}" for n, t in times.items()
            ]
    return "\n".join([*lines, "", "# All processes entering MPI_Finalize", ""])


def landscape_csv(times=TIMES):
    header = "system,library,collective,nodes,ranks,bytes,config,time_us"
    rows = (f"lab,nccl-2.28.7,allreduce,2,4,{size},default,{t},5,," for size, t in times.items())
    return "\n".join([f"{header},n_samples,time_p25_us,time_p75_us", *rows, ""])


def times_of(run):
    return {m.cell.bytes: m.time_us for m in run.measurements}
