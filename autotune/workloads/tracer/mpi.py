"""Times the blocking buffer collectives of mpi4py, on COMM_WORLD and what is derived from it.

It serves where the shim cannot: with no C compiler, on another architecture, or in an unknown MPI.
"""

from __future__ import annotations

import atexit
import functools
import json
import operator
import os
import socket
import threading
import time
from collections import deque
from pathlib import Path
from typing import Any

from . import is_recorded, never_failing, warn

_WRITE_EVERY_S = 0.2
_COLLECTIVES = (
    "Allreduce Reduce Bcast Allgather Alltoall Gather Scatter Reduce_scatter Reduce_scatter_block "
    "Allgatherv Alltoallv Gatherv Scatterv Barrier barrier"
)
_DERIVING = (
    "Dup Clone Create Create_group Split Split_type Sub Create_cart Create_graph "
    "Create_dist_graph Create_dist_graph_adjacent"
)
# By the profiler's name: an element's bytes, and what numpy, `struct` and MPI call it.
_TYPES = {
    "Float": (4, "float32 f mpi_float"),
    "Double": (8, "float64 d mpi_double"),
    "Half": (2, "float16 e"),
    "BFloat16": (2, "bfloat16"),
    "Short": (2, "int16 h mpi_short mpi_int16_t"),
    "Int": (4, "int32 i mpi_int mpi_int32_t"),
    "Long": (8, "int64 l q mpi_long mpi_long_long_int mpi_int64_t"),
}
_TORCH_NAMES = {other: name for name, (_, others) in _TYPES.items() for other in others.split()}


class _Recorder:
    """One rank's calls, as lines of JSON.

    A thread writes them as the job goes. When one rank fails the others are killed inside a
    collective, where Python runs neither signal handlers nor exit hooks.
    """

    def __init__(self, mpi: Any, folder: Path, most_calls: int) -> None:
        self.left = most_calls
        self.calls: deque[tuple[Any, ...]] = deque()
        self._mpi, self._folder, self._pid = mpi, folder, os.getpid()
        self._header: dict[str, Any] = {
            "host": socket.gethostname(),
            "clock_offset_ns": time.time_ns() - time.perf_counter_ns(),
            "start_ns": time.perf_counter_ns(),
        }
        self._groups: deque[dict[str, Any]] = deque()
        self._group_count = 0
        self._lock = threading.Lock()

    def join(self, comm: Any) -> tuple[int, int]:
        """Note a communicator at its first call. Gives its number in this record, and its size."""
        world = self._mpi.COMM_WORLD
        own, everyone = comm.Get_group(), world.Get_group()
        ranks = tuple(self._mpi.Group.Translate_ranks(own, list(range(own.size)), everyone))
        own.Free()
        everyone.Free()
        with self._lock:
            number = self._group_count
            if not number and not is_recorded(self._folder, world.rank):
                self.left, self._pid = 0, 0  # So no process writes this call either.
            elif not number:
                self._groups.append({**self._header, "rank": world.rank, "world": world.size})
                atexit.register(self.write)
                threading.Thread(target=self._keep_writing, daemon=True).start()
            self._groups.append({"ranks": ranks})
            self._group_count += 1
        return number, len(ranks)

    def _keep_writing(self) -> None:
        while self.left > 0 or self.calls:
            time.sleep(_WRITE_EVERY_S)
            self.write()

    def write(self) -> None:
        if os.getpid() != self._pid:  # A forked child has a copy of its parent's calls.
            return
        with self._lock:
            calls = [self.calls.popleft() for _ in range(len(self.calls))]
            if not calls:
                return
            lines = [*(self._groups.popleft() for _ in range(len(self._groups))), calls]
            try:
                with open(self._folder / f"{self._header['host']}.{self._pid}.mpi", "a") as file:
                    file.write("".join(f"{json.dumps(line)}\n" for line in lines))
            except OSError as error:
                self.left = 0
                warn(f"cannot write to {self._folder}: {error.strerror}")


@functools.lru_cache(maxsize=64)
def _torch_name(dtype: object) -> str:
    return _TORCH_NAMES.get(str(dtype).lower().rpartition(".")[2], "Byte")


def _in_elements(size_in: int, size_out: int, dtype: str) -> tuple[int, int, str]:
    """Convert bytes to elements. An unknown type stays in bytes, which keeps the size right."""
    each, _ = _TYPES.get(dtype, (1, ""))
    if size_in % each or size_out % each:
        return size_in, size_out, "Byte"
    return size_in // each, size_out // each, dtype


def _measure(mpi: Any, spec: Any, blocks: int = 1, varied: bool = False) -> tuple[int, str]:
    """Bytes and type of `data` or `[data, count, displacement, type]`, whose parts are optional.

    A count is of one of `blocks` blocks. With `varied` there may be a count for each.
    """
    if not isinstance(spec, (list, tuple)):
        if not hasattr(spec, "dtype"):
            spec = memoryview(spec)
            return spec.nbytes, _torch_name(spec.format)
        return spec.nbytes, _torch_name(spec.dtype)
    data, *rest = spec
    datatype = rest.pop() if rest and isinstance(rest[-1], (mpi.Datatype, str)) else None
    if isinstance(datatype, str):
        datatype = mpi.Datatype.fromcode(datatype)
    count = rest[0] if rest else None
    if isinstance(count, tuple if varied else (list, tuple)) and len(rest) == 1:
        count = count[0]
    if count is None:
        size, dtype = _measure(mpi, data)
        return size, dtype if datatype is None else _torch_name(datatype.name)
    elements = (
        sum(map(int, count)) if hasattr(count, "__len__") else operator.index(count) * blocks
    )
    if datatype is not None:
        return elements * datatype.size, _torch_name(datatype.name)
    item = data.itemsize if hasattr(data, "itemsize") else memoryview(data).itemsize
    return elements * item, _measure(mpi, data)[1]


def _sizes(mpi: Any, name: str, ranks: int, send: Any, receive: Any) -> tuple[int, int, str]:
    """Bytes in and out. The larger is the whole buffer, also on ranks that hold only a block."""
    has_send = send is not None and send is not mpi.IN_PLACE
    has_receive = receive is not None and receive is not mpi.IN_PLACE
    if name == "barrier":
        return 0, 0, "Byte"
    if name in ("allreduce", "reduce", "broadcast"):
        size, dtype = _measure(mpi, send if has_send else receive)
        return size, size, dtype
    if name.startswith("alltoall"):
        size, dtype = _measure(mpi, send if has_send else receive, ranks, name == "alltoallv")
        return size, size, dtype
    if name.startswith("reduce_scatter"):
        blocks = ranks if name == "reduce_scatter_block" else 1
        size, dtype = _measure(mpi, send if has_send else receive, blocks)
        return size, size // ranks, dtype
    if name == "allgatherv" or (name == "gatherv" and not has_send):
        size, dtype = _measure(mpi, receive, ranks, True)
        return size // ranks, size, dtype
    gathers = "gather" in name
    if has_send if gathers else has_receive:
        block, dtype = _measure(mpi, send if gathers else receive)
    else:
        size, dtype = _measure(mpi, receive if gathers else send, ranks, name.endswith("v"))
        block = size // ranks
    return (block, block * ranks, dtype) if gathers else (block * ranks, block, dtype)


def _timed(mpi: Any, record: _Recorder, method: Any) -> Any:
    name = method.__name__.lower().replace("bcast", "broadcast")
    now = time.perf_counter_ns

    @functools.wraps(method)
    def timed(comm: Any, *args: Any, **named: Any) -> Any:
        if record.left <= 0:
            return method(comm, *args, **named)
        start = now()
        result = method(comm, *args, **named)
        end = now()
        try:
            if comm._traced_group is None:
                comm._traced_group = record.join(comm)
            group, ranks = comm._traced_group
            send = args[0] if args else named.get("sendbuf", named.get("buf"))
            receive = args[1] if len(args) > 1 else named.get("recvbuf")
            sizes = _in_elements(*_sizes(mpi, name, ranks, send, receive))
            record.calls.append((name, group, *sizes, start, end))
            record.left -= 1
        except Exception as error:
            record.left = 0
            warn(f"stopped at a call of {method.__name__} whose size cannot be told: {error}")
        return result

    return timed


def attach(mpi: Any, folder: Path, settings: dict[str, Any]) -> None:
    """Trace COMM_WORLD once MPI is initialized. To touch it any sooner would abort the job."""

    def attaching(initialize: Any) -> Any:
        @functools.wraps(initialize)
        def initialize_and_attach(*args: Any, **named: Any) -> Any:
            result = initialize(*args, **named)
            with never_failing("cannot trace mpi4py"):
                _trace_world(mpi, folder, settings)
            return result

        return initialize_and_attach

    if not mpi.Is_initialized():
        mpi.Init, mpi.Init_thread = attaching(mpi.Init), attaching(mpi.Init_thread)
    elif not mpi.Is_finalized():
        _trace_world(mpi, folder, settings)


def _trace_world(mpi: Any, folder: Path, settings: dict[str, Any]) -> None:
    if os.path.exists(maps := "/proc/self/maps") and b".calls\n" in Path(maps).read_bytes():
        return  # The shim is recording this process.
    record = _Recorder(mpi, folder, settings["most_mpi_calls"])
    traced: dict[type, type] = {}

    def deriving(method: Any) -> Any:
        @functools.wraps(method)
        def derive(comm: Any, *args: Any, **named: Any) -> Any:
            made = method(comm, *args, **named)
            return traced[type(made)](made) if type(made) in traced else made

        return derive

    def abort(comm: Any, errorcode: int = 0) -> None:
        record.write()
        mpi.Comm.Abort(comm, errorcode)

    def pickled(comm: Any) -> Any:
        return "COMM_WORLD" if comm is mpi.COMM_WORLD else mpi.Intracomm(comm).__reduce__()

    for base in (mpi.Intracomm, mpi.Cartcomm, mpi.Graphcomm, mpi.Distgraphcomm):
        members = {name: _timed(mpi, record, getattr(base, name)) for name in _COLLECTIVES.split()}
        members.update(
            {n: deriving(getattr(base, n)) for n in _DERIVING.split() if hasattr(base, n)},
            Abort=abort,
            __reduce__=pickled,
            _traced_group=None,
            __module__=base.__module__,
        )
        traced[base] = type(base.__name__, (base,), members)
    mpi.COMM_WORLD = traced[mpi.Intracomm](mpi.COMM_WORLD)
