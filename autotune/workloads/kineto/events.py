"""Keep, from millions of events, the few fields that a workload needs."""

import re
from array import array
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import msgspec

from autotune.workloads.kineto.metadata import whole_number
from autotune.workloads.kineto.stream import Event
from autotune.workloads.model import Kind, TracedOp

Thread = tuple[int | str | None, int | str | None]

_LIBRARY_KERNEL = re.compile(r"(void )?[nr]ccl(Dev|Sym\w*)?Kernel|(void )?msccl", re.IGNORECASE)
_OWN_KERNEL = re.compile(
    r"all_?reduce|all_?gather|reduce_?scatter|all_?to_?all|cross_device_reduce|deep_ep::|nvshmem",
    re.IGNORECASE,
)
_STEP = re.compile(r"ProfilerStep ?#\d+")
ANNOTATIONS = ("nccl:", "gloo:", "mpi:", "ucc:", "xccl:")
_HOST_PREFIXES = ("record_param_comms", "c10d::", "ProfilerStep", *ANNOTATIONS)


# The capitalised names are those of PyTorch 1.x.
_CATEGORIES: dict[str | None, Literal["host", "runtime", "kernel", "copy"]] = {
    **dict.fromkeys(("cpu_op", "user_annotation", "Operator"), "host"),
    **dict.fromkeys(("cuda_runtime", "cuda_driver", "Runtime"), "runtime"),
    **dict.fromkeys(("kernel", "Kernel"), "kernel"),
    **dict.fromkeys(("gpu_memcpy", "gpu_memset", "Memcpy", "Memset"), "copy"),
}


class _Arguments(msgspec.Struct, gc=False):
    correlation: int | None = None
    external_id: int | None = msgspec.field(default=None, name="External id")
    blocks_per_sm: float | None = msgspec.field(default=None, name="blocks per SM")
    bytes: int | None = None


_ARGUMENTS = msgspec.json.Decoder(_Arguments, strict=False)


class Span(NamedTuple):
    start_us: float
    end_us: float
    thread: Thread
    name: str
    args: Mapping[str, Any] = {}
    """Kept only for the levels of a collective's nest."""


def host_operation(
    name: str, kind: Kind, start_us: float, end_us: float, *, blocks_host: bool = False
) -> TracedOp:
    """An operation that starts as soon as the host issues it."""
    operation = TracedOp(name=name, kind=kind, start_us=start_us, duration_us=end_us - start_us)
    operation.issued_us, operation.blocks_host = start_us, blocks_host
    return operation


class Events:
    def __init__(self) -> None:
        self.steps: list[Span] = []
        self.host: list[Span] = []
        """Every level of every collective's nest."""
        self.device: list[TracedOp] = []
        self.correlations: list[int | None] = []
        """For each of `device`, its key in `launches`."""
        self.external_ids: list[int | None] = []
        """For each of `device`, the innermost operator that launched it."""
        self.kernel_args: dict[int, dict[str, Any]] = {}
        """Those of the library's kernels, by position in `device`."""
        self.launches: dict[int | None, Span] = {}
        self.host_waits: list[Span] = []
        self.stream_waits: list[Span] = []
        self.busy_us: dict[Thread, array[float]] = defaultdict(lambda: array("d"))
        """The start and end of each operator in turn."""
        self._operators = 0
        self._lanes: dict[Thread, int] = {}
        self._threads: dict[Thread, Thread] = {}

    def add(self, events: Iterable[Event]) -> None:
        for event in events:
            category = _CATEGORIES.get(event.cat)
            if category is None:
                continue
            name, start, duration = event.name, event.ts, event.dur
            if not name or start is None or duration is None or not 0 <= duration < 1e15:
                continue
            if category == "host":
                self._operators += 1
                if name.startswith(_HOST_PREFIXES):
                    span = self._span(event, name, start, duration)
                    if _STEP.match(name):
                        self.steps.append(span)
                    else:
                        self.host.append(span._replace(args=_all_arguments(event)))
                elif not self.launches and event.cat != "user_annotation":
                    self.busy_us[event.pid, event.tid].extend((start, start + duration))
            elif category == "runtime":
                name, role = _runtime_role(name)
                if role == "launch":
                    span = self._span(event, name, start, duration)
                    self.launches[_arguments(event).correlation] = span
                elif role:
                    waits = self.host_waits if role == "host wait" else self.stream_waits
                    waits.append(self._span(event, name, start, duration))
            else:
                self._add_device(event, name, category == "copy")
        self.launches.pop(None, None)

    def drop_device(self, positions: Container[int]) -> None:
        kept = [at for at in range(len(self.device)) if at not in positions]
        args = self.kernel_args
        self.kernel_args = {new: args[old] for new, old in enumerate(kept) if old in args}
        self.device = [self.device[at] for at in kept]
        self.correlations = [self.correlations[at] for at in kept]
        self.external_ids = [self.external_ids[at] for at in kept]

    def is_sampled(self) -> bool:
        """Whether events are missing, as numbers far above the count of host events show."""
        numbers = (whole_number(span.args.get("Ev Idx")) or 0 for span in self.host)
        return max(numbers, default=0) > 2 * self._operators + 1000

    def _span(self, event: Event, name: str, start: float, duration: float) -> Span:
        thread = event.pid, event.tid
        return Span(start, start + duration, self._threads.setdefault(thread, thread), name)

    def _add_device(self, event: Event, name: str, is_copy: bool) -> None:
        name, kind, bypasses = _device_role(name, is_copy)
        arguments = _arguments(event)
        if kind is Kind.COMMUNICATION and not bypasses:
            self.kernel_args[len(self.device)] = _all_arguments(event)
        blocks = arguments.blocks_per_sm
        self.correlations.append(arguments.correlation)
        self.external_ids.append(arguments.external_id)
        self.device.append(
            TracedOp(
                name=name,
                kind=kind,
                start_us=event.ts,
                duration_us=event.dur,
                lane=self._lanes.setdefault((event.pid, event.tid), len(self._lanes) + 1),
                sm_share=min(blocks, 1.0) if blocks else None,
                bypasses_library=bypasses,
                copied_bytes=arguments.bytes,
            )
        )


# Both caches also hand back one shared copy of each name.
@lru_cache(maxsize=4096)
def _runtime_role(name: str) -> tuple[str, str | None]:
    if any(word in name for word in ("Launch", "Memcpy", "Memset")):
        return name, "launch"
    if "StreamWaitEvent" in name:
        return name, "stream wait"
    return name, "host wait" if "Synchronize" in name else None


@lru_cache(maxsize=16384)
def _device_role(name: str, is_copy: bool) -> tuple[str, Kind, bool]:
    if is_copy:
        return name, Kind.MEMORY, False
    if _LIBRARY_KERNEL.match(name):
        return name, Kind.COMMUNICATION, False
    # Compiled kernels are named after their neighbours in the graph, collectives included.
    if _OWN_KERNEL.search(name) and not name.startswith("triton_"):
        return name, Kind.COMMUNICATION, True
    return name, Kind.COMPUTE, False


def _arguments(event: Event) -> _Arguments:
    try:
        return _ARGUMENTS.decode(event.args)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return _Arguments()


def _all_arguments(event: Event) -> dict[str, Any]:
    try:
        arguments = msgspec.json.decode(bytes(event.args).decode(errors="replace"))
    except msgspec.DecodeError:
        return {}
    return arguments if isinstance(arguments, dict) else {}
