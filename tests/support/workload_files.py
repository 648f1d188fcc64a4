"""Small workload files whose answers are known by construction."""

import json

from autotune.workloads.chakra import schema
from autotune.workloads.reading import read_workload


def counts(*paths, **answers):
    calls = read_workload(paths, **answers).calls
    return {call[:3]: usage.count for call, usage in calls.items()}


def saved(folder, content, name="job"):
    path = folder / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def init_lines(rank, ranks, *, host="a", pid=1, gpu=0, comm="0xc0", nodes=None, shared="0x1d"):
    start = f"{host}:{pid}:{pid} [{gpu}] NCCL INFO"
    made = (
        f"{start} ncclCommInitRank comm {comm} rank {rank} nranks {ranks} cudaDev {gpu} "
        f"nvmlDev {gpu} busId 60 commId {shared} - Init"
    )
    shape = f"{start} comm {comm} rank {rank} nRanks {ranks} nNodes {nodes} localRanks 1\n"
    return f"{made} START\n{shape if nodes else ''}{made} COMPLETE\n"


def coll_line(function, count, ranks, *, host="a", pid=1, gpu=0, comm="0xc0", datatype=7):
    return (
        f"{host}:{pid}:{pid} [{gpu}] NCCL INFO {function}: opCount 1f sendbuff 0x10 recvbuff "
        f"(nil) count {count} datatype {datatype} op 0 root 0 comm {comm} [nranks={ranks}] "
        "stream 0x30\n"
    )


def tensor(elements):
    return [1, 2, 0, elements, 4, "cuda:0"]


def execution_trace(*calls, flat=False):
    """Each call is the inputs and outputs of a `record_param_comms`."""
    nodes = []
    for number, (inputs, outputs) in enumerate(calls):
        node = {"id": number, "name": "record_param_comms"}
        if flat:
            node |= {"inputs": inputs, "input_types": ["Tensor(float)"], "outputs": outputs}
        else:
            node["inputs"] = {"values": inputs, "types": ["GenericList[Tensor(float)]"]}
            node["outputs"] = {"values": outputs}
        nodes.append(node)
    return json.dumps({"schema": "1.0.1" if flat else "1.1.0", "nodes": nodes}, indent=1)


def chakra_trace(*nodes):
    """Each node is its fields and its attributes."""
    content = schema.framed(schema.Metadata(version="0.0.4"))
    for number, (fields, attributes) in enumerate(nodes):
        node = schema.Node(**{"id": number, "name": "node", **fields})
        schema.set_attributes(node, attributes)
        content += schema.framed(node)
    return content


def kineto_trace(rank=0, start_us=100):
    facts = {"Collective name": "allgather", "In msg nelems": 256, "Out msg nelems": 1024}
    facts |= {"Group size": 4, "dtype": "Float", "stream": 7}
    kernel = {"ph": "X", "cat": "kernel", "name": "ncclDevKernel_AllGather", "pid": 0, "tid": 7}
    events = [kernel | {"ts": start_us + 50 * i, "dur": 20, "args": facts} for i in range(3)]
    job = {"rank": rank, "world_size": 4}
    return json.dumps({"distributedInfo": job, "traceEvents": events}, indent=1)


def profiler_record(*calls, rank=0, ranks=4, nodes=0):
    """Our plugin's. Each call is a function, a count, a type, and what it ran with."""
    header = {"autotune_nccl_trace": 1, "host": "a", "rank": -1, "world": -1, "displaced": ""}
    group = {"id": "0x1d", "rank": rank, "ranks": ranks, "nodes": nodes, "gpu": 0}
    return "".join(f"{json.dumps(line)}\n" for line in (header, group, *([0, *c] for c in calls)))


def mpi4py_record(calls):
    """Rank 0's, with so many allreduces of 8 bytes on 2 ranks."""
    header = {"rank": 0, "world": 2, "host": "a", "clock_offset_ns": 0, "start_ns": 0}
    timed = [["allreduce", 0, 2, 2, "Int", 2000 * n + 1000, 2000 * n + 2000] for n in range(calls)]
    return "".join(f"{json.dumps(line)}\n" for line in (header, {"ranks": [0, 1]}, timed))


def inspector_line(name, number, size, *, rank=0, ranks=4, nodes=0, group="0x1d", pid=1, us=50):
    """With the keys of NCCL 2.30.7's plugins/profiler/inspector/inspector_json.cc."""
    kind = "p2p" if name in ("Send", "Recv") else "coll"
    timed = {"": name, "_sn": number, "_msg_size_bytes": size, "_exec_time_us": us}
    timed |= {"_timing_source": "kernel_gpu", "_algobw_gbs": 0.1, "_busbw_gbs": 0.1}
    line = {
        "header": {"id": group, "comm_name": "", "rank": rank, "n_ranks": ranks, "nnodes": nodes},
        "metadata": {"inspector_output_format_version": "v4.0", "hostname": "a", "pid": pid},
        f"{kind}_perf": {kind + key: value for key, value in timed.items()},
    }
    return f"{json.dumps(line, separators=(',', ':'))}\n"


def flight_dump(*calls, first=0, **more):
    """Each call is a name, and the shapes of its inputs and of its outputs."""
    entries = [
        {"record_id": number, "process_group": ["0", "default_pg"], "profiling_name": name}
        | {"input_sizes": given, "output_sizes": taken, "output_dtypes": ["Float"], **more}
        for number, (name, given, taken) in enumerate(calls, first)
    ]
    groups = {"0": {"name": "0", "desc": "default_pg", "ranks": "[0, 1, 2, 3]"}}
    return json.dumps({"entries": entries, "pg_config": groups, "version": "2.10"}, indent=1)
