"""A torch rank on a mocked GPU: gloo moves the data, and each call also goes to real NCCL.

No kernel runs, so CUDA events read a clock that a formula advances by what NCCL chose.
"""

import contextlib
import ctypes
import functools
import inspect
import os
import random

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.nn.parallel import DistributedDataParallel

from autotune.libraries.nccl.worker.devices import Gpu
from tests.support.nccl import CELLS, last_call
from tests.support.nccl_host import library

# The collective behind each of torch's functions, and the argument that is its whole buffer.
_FUNCTIONS = {
    "all_reduce": ("allreduce", "tensor"),
    "all_gather_single": ("allgather", "output_tensor"),
    "all_gather_into_tensor": ("allgather", "output_tensor"),
    "reduce_scatter_single": ("reduce_scatter", "input"),
    "reduce_scatter_tensor": ("reduce_scatter", "input"),
    "broadcast": ("broadcast", "tensor"),
    "reduce": ("reduce", "tensor"),
}
_FACTORS = {"ring": 1.0, "nvls": 0.2, "nvls_tree": 0.2, "ll128": 1.5}
# By name: a group that outlives its destruction keeps threads that abort Python's exit.
_gloo_only, _communicators = set(), {}


class Event:
    now_us = 0.0
    is_timing = False

    def __init__(self, enable_timing):
        assert enable_timing

    def record(self):
        self.at_us = Event.now_us

    def query(self):
        return False

    def synchronize(self):
        Event.is_timing = False

    def elapsed_time(self, end):
        return (end.at_us - self.at_us) / 1e3


class Graph:
    """A replay asks no tuner: it takes as long as the choice that was made in the capture."""

    capturing = None

    def replay(self):
        if Event.is_timing:
            Event.now_us += self.call_us * random.uniform(1, 1.02)
        else:
            self.move_data()


@contextlib.contextmanager
def _capture(graph, capture_error_mode):
    Graph.capturing = graph
    yield
    Graph.capturing = None


def _call_us(size):
    """Simple is quicker for small calls and LL for large ones, and NVLS beats both.

    NCCL expects the opposite of each at these scales.
    """
    last = last_call(ctypes.CDLL(os.environ["NCCL_TUNER_PLUGIN"]))
    algorithm, protocol = CELLS[3 * last[4] + last[5]]
    time_us = 100 + size / 1e3 if protocol == "simple" else 300 + size / 4e3
    factor = _FACTORS.get(algorithm, 1.5) * _FACTORS.get(protocol, 1.0)
    return time_us * factor * random.uniform(1, 1.02)


def _communicator(group):
    if group.group_name not in _communicators:
        _communicators[group.group_name] = _connect(group)
    return _communicators[group.group_name]


def _connect(group):
    rank = group.rank()
    box = [None if rank else library.unique_id()]
    dist.broadcast_object_list(box, group=group, group_src=0)
    shares_gpu = os.environ.get("NCCL_HOSTID", "").startswith("loopback")
    gpu = 0 if shares_gpu else int(os.environ["LOCAL_RANK"])
    return library.Communicator(box[0], rank, group.size(), gpu)


def _also_in_nccl(function, collective, whole):
    signature = inspect.signature(function)

    @functools.wraps(function)
    def call(*args, **named):
        given = signature.bind(*args, **named).arguments
        group, size = given.get("group") or dist.group.WORLD, given[whole].nbytes
        if group.group_name not in _gloo_only:
            _communicator(group).call(collective, size, given.get("op") == dist.ReduceOp.AVG)
            if graph := Graph.capturing:
                graph.call_us = _call_us(size)
                graph.move_data = functools.partial(function, *args, **named)
                return None
            if Event.is_timing:
                Event.now_us += _call_us(size)
                return None
        return function(*args, **named)

    return call


def _functional_all_reduce(tensor, reduceOp, group, start=functional.all_reduce, **named):
    """Tensor parallelism reduces through this, in C++."""
    mesh, dimension = group
    _communicator(mesh.get_group(dimension)).call("allreduce", tensor.nbytes, reduceOp == "avg")
    return start(tensor, reduceOp, group, **named)


def _exchange(batch, start=dist.batch_isend_irecv):
    """NCCL asks no tuner about send and receive, so they only move data and the clock."""
    Event.now_us += 50 + max(message.tensor.nbytes for message in batch) / 1e3
    return start(batch)


def _power(values, *args, compute=torch.pow, **named):
    """The kernel of --under-load."""
    if not Event.is_timing:
        return compute(values, *args, **named)
    Event.now_us += values.numel() / 1e4
    return None


class Stream:
    """All streams share the one clock, so nothing overlaps."""

    def wait_stream(self, other):
        pass


def _new_group(*args, backend=None, new_group=dist.new_group, **named):
    group = new_group(*args, **named)
    if backend == "gloo":
        _gloo_only.add(group.group_name)
    return group


def _start_ddp(model, *args, start=DistributedDataParallel.__init__, **named):
    """Without a hook DDP reduces in C++, out of our sight."""
    start(model, *args, **named)
    model.register_comm_hook(None, allreduce_hook)


def install():
    library.nccl()
    dist.batch_isend_irecv, torch.pow = _exchange, _power
    torch.cuda.Stream = torch.cuda.current_stream = Stream
    torch.cuda.stream = contextlib.nullcontext
    for name, (collective, whole) in _FUNCTIONS.items():
        setattr(dist, name, _also_in_nccl(getattr(dist, name), collective, whole))
    functional.all_reduce = _functional_all_reduce
    dist.new_group, DistributedDataParallel.__init__ = _new_group, _start_ddp
    torch.cuda.Event, torch.cuda.CUDAGraph, torch.cuda.graph = Event, Graph, _capture
    torch.cuda._sleep = lambda cycles: setattr(Event, "is_timing", True)
    torch.cuda.mem_get_info = lambda: (80 * 2**30, 80 * 2**30)
    torch.cuda.synchronize = lambda: None
    torch.cuda.get_device_name = lambda device: "Mocked H100"
    Gpu.buffer_sets = lambda self, size: 2  # Its memory is the host's.
    Gpu.uuid = lambda self: None
    Gpu.backend, Gpu.device, Gpu.__init__ = "gloo", torch.device("cpu"), lambda self, index: None
