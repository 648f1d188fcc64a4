"""Small profiler traces whose answers are known by construction."""

import json

NCCL = "ncclDevKernel_Generic(ncclDevKernelArgsStorage<4096ul>)"


def described(size, name="allreduce", ranks=2, group="0"):
    return {
        "Collective name": name,
        "In msg nelems": size // 4,
        "Out msg nelems": size // 4,
        "Group size": ranks,
        "dtype": "Float",
        "Process Group Name": group,
    }


class Trace:
    def __init__(self, rank=0, backend="nccl", **header):
        info = {"backend": backend, "rank": rank, "world_size": 2}
        self.events = []
        self.document = {"schemaVersion": 1, "distributedInfo": info, **header}
        self.document["traceEvents"] = self.events
        self.rank = rank

    def event(self, cat, name, start, end, tid=100, args=None):
        place = {"pid": int(tid >= 100), "tid": tid, "ts": start, "dur": end - start}
        self.events.append({"ph": "X", "cat": cat, "name": name, **place, "args": args or {}})
        return self

    def step(self, start, end):
        return self.event("user_annotation", f"ProfilerStep#{len(self.events)}", start, end)

    def kernel(self, issued, start, end, name="gemm", stream=7, args=None, cat="kernel", took=1):
        link = {"correlation": len(self.events) + 1}
        if issued is not None:
            self.event("cuda_runtime", "cudaLaunchKernel", issued, issued + took, args=link)
        return self.event(cat, name, start, end, stream, link | (args or {}))

    def collective(self, issued, start, end, size=2**20, stream=20, **details):
        args = described(size, **details)
        self.event("cpu_op", "record_param_comms", issued, issued + 1, args=args)
        return self.kernel(issued, start, end, NCCL, stream, args | {"blocks per SM": 0.125})

    def blocking(self, start, end, size=2**20, **details):
        args = described(size, **details)
        return self.event("cpu_op", "record_param_comms", start, end, args=args)

    def stream_wait(self, at):
        return self.event("cuda_runtime", "cudaStreamWaitEvent", at, at + 0.5)

    def synchronize(self, start, end):
        return self.event("cuda_runtime", "cudaDeviceSynchronize", start, end)

    def save(self, folder):
        path = folder / f"rank{self.rank}.json"
        path.write_text(json.dumps(self.document))
        return path


def overlapped(rank=0, late_us=0, **header):
    """Steps of 1,000 us: compute to 600, an allreduce from 400 to 900, then compute.

    A rank that is late computes for that much longer before its allreduce.
    """
    trace = Trace(rank, **header)
    for t in (0, 1000):
        trace.step(t, t + 1000).kernel(t, t, t + 400 + late_us)
        trace.collective(t + 10, t + 400 + late_us, t + 900)
        trace.kernel(t + 20, t + 400 + late_us, t + 600 + late_us)
        trace.stream_wait(t + 30).kernel(t + 40, t + 900, t + 1000).synchronize(t + 50, t + 1000)
    return trace


def blocking_pair(folder, size=2**20):
    """MPI steps of 1,000 us that end in a transfer of 400. Rank 0 first waits 200 for rank 1."""
    paths = []
    for rank, arrival, clock in ((0, 400, 0), (1, 600, 77_000)):
        trace = Trace(rank, "mpi")
        for t in (clock, clock + 1000):
            trace.step(t, t + 1000).blocking(t + arrival, t + 1000, size)
        paths.append(trace.save(folder))
    return paths
