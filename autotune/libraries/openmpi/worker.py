"""Switch Open MPI's algorithms inside one launch.

A communicator keeps the `coll/tuned` settings that it was made with, so each candidate gets its
own, and all of them can be interleaved.
"""

from __future__ import annotations

import ctypes
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import byref, c_bool, c_char_p, c_int, c_void_p
from itertools import count, takewhile
from typing import Any, TypedDict

from mpi4py import MPI

from autotune.worker import machine
from autotune.worker.library import UnavailableError
from autotune.worker.mpi import ELEMENT_BYTES, Call, MpiCollective, MpiWorker
from autotune.worker.protocol import Arm, Variant

_LIBRARY = ctypes.CDLL(MPI.__file__)  # Resolves to the libmpi that mpi4py loaded.
_PROCESS = ctypes.CDLL(None)
_USE_RULES = "coll_tuned_use_dynamic_rules"
_RULES_PATH = "coll_tuned_dynamic_rules_filename"
_MOST_REQUESTS = "coll_tuned_alltoall_algorithm_max_requests"
_NO_SUCH_ALGORITHM = 99
# Of a variable's parsable dump.
_DUMPED = re.compile(r"mca:\w*:\w*:param:(\w+):(value|source):(.*)", re.DOTALL)
_PARSABLE = 1
_OPTIONAL = (
    *("pml_ob1", "pml_ucx", "mtl_ofi"),
    *(f"coll_{name}" for name in ("han", "hcoll", "sm", "tuned", "ucc", "xhc")),
)
_SET_BY_SITE = ("environment", "file", "command line", "override")
_REPORTED = re.compile(
    r"coll|coll_[a-z0-9]+_(priority|enable|np|cts)|(pml|smsc)_[a-z0-9]+_priority"
    r"|coll_tuned_(\w+_algorithm|use_dynamic_rules|dynamic_rules_filename)"
    r"|btl_(sm|vader)_(eager_limit|single_copy_mechanism)|pml_cm_free_list_num"
)
# In mca_base_component_t, after three names with a version before each and one after.
_OPEN_FUNCTION_OFFSET = (16 + 32 + 64) + 4 * 12


class OpenMpiOptions(TypedDict, total=False):
    names: dict[str, str]
    site_uses_rules: bool | None  # None leaves it as it is.
    site_rules_path: str  # The file that the default follows, if there is one.
    dormant: list[str]  # Forced algorithms that the site's jobs ignore.
    rules_limit_requests: bool  # Whether a rule gets alltoall's limit on requests, or none.


class OpenMpiFacts(TypedDict):
    ucx: str | None
    gpu_buffers: str  # The kind that calls may pass, if any.
    built: list[str]  # Such as pml_ucx, whether it is loaded or not.
    in_use: dict[str, str]  # Parameters of the components that are loaded.
    set_by_site: list[str]  # Every parameter that a file, variable or option sets.
    algorithms: dict[str, dict[str, int]]


def _variable(name: str, kind: Any = None) -> Any:
    """An MCA variable's own storage, or None. MPI_T cannot write all that we need before 5.0."""
    index, address = c_int(), c_void_p()
    if not hasattr(_LIBRARY, "mca_base_var_find_by_name"):
        return None
    if _LIBRARY.mca_base_var_find_by_name(name.encode(), byref(index)):
        return None
    if _LIBRARY.mca_base_var_get_value(index, byref(address), None, None):
        return None
    return (kind or (c_bool if name == _USE_RULES else c_int)).from_address(address.value or 0)


@contextmanager
def _set_to(values: dict[str, int]) -> Iterator[None]:
    storage = {name: found for name in values if (found := _variable(name)) is not None}
    before = {name: variable.value for name, variable in storage.items()}
    for name, variable in storage.items():
        variable.value = values[name]
    yield
    for name, variable in storage.items():
        variable.value = before[name]


def _communicator(values: dict[str, int]) -> MPI.Intracomm:
    with _set_to(values):
        return MPI.COMM_WORLD.Dup()


def _load_rules(path: str) -> None:
    """Have `tuned` open again, and so read another file. Older communicators keep their rules."""
    module = machine.loaded_library("mca_coll_tuned.so")
    component = c_int.in_dll(
        ctypes.CDLL(module) if module else _LIBRARY, "mca_coll_tuned_component"
    )
    reopen = ctypes.CFUNCTYPE(c_int).from_address(
        ctypes.addressof(component) + _OPEN_FUNCTION_OFFSET
    )
    name, text = _variable(_RULES_PATH, c_void_p), ctypes.create_string_buffer(os.fsencode(path))
    before, name.value = name.value, ctypes.addressof(text)
    with _set_to({_USE_RULES: True}):
        reopen()
    name.value = before


def _dump(field: str) -> dict[str, str]:
    """The `value` or `source` of every MCA parameter that is registered."""
    found, lines = {}, ctypes.POINTER(c_char_p)()
    for index in range(getattr(_LIBRARY, "mca_base_var_get_count", int)()):  # Another MPI has 0.
        if not _LIBRARY.mca_base_var_dump(index, byref(lines), _PARSABLE):
            for line in takewhile(bool, (lines[number] for number in count())):
                match = _DUMPED.fullmatch(os.fsdecode(line))
                if match and match[2] == field:
                    found[match[1]] = match[3].strip('"')
    return found


def _is_built(component: str, folders: list[str]) -> bool:
    is_module = any(os.path.exists(f"{folder}/mca_{component}.so") for folder in folders)
    return is_module or hasattr(_LIBRARY, f"mca_{component}_component")


def _gpu_buffers() -> str:
    for kind, device in (("cuda", "/dev/nvidiactl"), ("rocm", "/dev/kfd")):
        query = getattr(_LIBRARY, f"MPIX_Query_{kind}_support", None)
        if os.path.exists(device) and query and query():
            return kind
    return ""


def _algorithms(variable: str) -> dict[str, int]:
    """The names and ids that this build offers, through MPI_T."""
    index, enumeration, items, value = c_int(), c_void_p(), c_int(), c_int()
    if _LIBRARY.MPI_T_cvar_get_index(variable.encode(), byref(index)):
        return {}
    unused = (None, None, None, None)
    _LIBRARY.MPI_T_cvar_get_info(index, *unused, byref(enumeration), *unused)
    _LIBRARY.MPI_T_enum_get_info(enumeration, byref(items), None, None)
    offered = {}
    for item in range(items.value):
        name = ctypes.create_string_buffer(256)
        _LIBRARY.MPI_T_enum_get_item(enumeration, item, byref(value), name, byref(c_int(256)))
        offered[name.value.decode()] = value.value
    return offered


class _Direct(MpiCollective):
    """Calls the C function on mpi4py's communicator.

    mpi4py's checks add 2 µs to a call that may take 1, which would shrink every small gain. Its
    scatter also gives only the root the send count, by which Open MPI looks up a rule.
    """

    def _bind(self, comm: MPI.Intracomm, sent: Any, received: Any) -> Call:
        if self._collective == "sendrecv":
            return super()._bind(comm, sent, received)
        pointer: Any = c_void_p.from_param  # Converted once, and not in every call.
        addresses = self._arguments(sent.ctypes.data, received.ctypes.data, int(MPI.IN_PLACE))
        send, receive = map(pointer, addresses)
        whole, block = self._elements, self._elements // comm.size
        is_uneven = self._collective == "reduce_scatter"  # It takes a count for each rank.
        blocks = (c_int * comm.size)(*[block] * comm.size) if is_uneven else None
        kind, add, root = pointer(self._type.handle), pointer(MPI.SUM.handle), 0
        name, *arguments = {
            "allreduce": ("Allreduce", send, receive, whole, kind, add),
            "reduce": ("Reduce", send, receive, whole, kind, add, root),
            "reduce_scatter_block": ("Reduce_scatter_block", send, receive, block, kind, add),
            "reduce_scatter": ("Reduce_scatter", send, receive, blocks, kind, add),
            "allgather": ("Allgather", send, block, kind, receive, block, kind),
            "gather": ("Gather", send, block, kind, receive, block, kind, root),
            "scatter": ("Scatter", send, block, kind, receive, block, kind, root),
            "alltoall": ("Alltoall", send, block, kind, receive, block, kind),
            "broadcast": ("Bcast", receive if comm.rank else send, whole, kind, root),
        }[self._collective]
        # The process's own symbols come first, so that a preloaded profiling layer sees the call.
        function = getattr(_PROCESS, f"MPI_{name}", None) or getattr(_LIBRARY, f"MPI_{name}")
        return function, (*arguments, pointer(comm.handle))


class OpenMpiWorker(MpiWorker):
    def __init__(self) -> None:
        # Ranks leave another component's barrier in another order, which would pass for a gain.
        super().__init__(_communicator({_USE_RULES: False, "coll_tuned_priority": 1000}))
        self._communicators: dict[str, MPI.Intracomm] = {}
        self._tuned_serves: dict[str, bool] = {}

    def prepare(self, collective: str, size: int, variant: Variant = "") -> MpiCollective:
        return _Direct(self, collective, size, variant)

    def configure(self, options: OpenMpiOptions) -> None:
        self._options = options
        # Deploying rules turns this on. The default, and whatever communicators han makes
        # behind it, must have the site's own value.
        use_rules = _variable(_USE_RULES)
        if use_rules is not None and options["site_uses_rules"] is not None:
            use_rules.value = options["site_uses_rules"]
        for name in options.get("dormant", ()):
            _variable(name).value = 0
        if path := options.get("site_rules_path"):
            self._communicators["deployed"] = _communicator({_USE_RULES: True})
            _load_rules(path)

    def facts(self) -> OpenMpiFacts:
        # Components that lost the selection have unloaded, and their parameters with them.
        values, sources = _dump("value"), _dump("source")
        folders = values.get("mca_base_component_path", "").split(":")
        _LIBRARY.MPI_T_init_thread(MPI.THREAD_SINGLE, byref(c_int()))
        names = self._options["names"].items()
        facts: OpenMpiFacts = {
            "ucx": _ucx_version(),
            "gpu_buffers": _gpu_buffers(),
            "built": [name for name in _OPTIONAL if _is_built(name, folders)],
            "in_use": {name: value for name, value in values.items() if _REPORTED.fullmatch(name)},
            "set_by_site": [name for name in sources if sources[name].startswith(_SET_BY_SITE)],
            "algorithms": {c: _algorithms(f"coll_tuned_{name}_algorithm") for c, name in names},
        }
        _LIBRARY.MPI_T_finalize()
        return facts

    def switch_to(self, collective: str, arm: Arm) -> MPI.Intracomm:
        key: str = arm["kind"]
        if arm["kind"] == "forced":
            if not self._is_served_by_tuned(collective):
                raise UnavailableError("another component than tuned serves this collective")
            key = f"{collective} {arm['choice']}"
            if key not in self._communicators:
                self._communicators[key] = self._forcing(collective, **arm["choice"])
        elif key not in self._communicators:
            self._communicators[key] = _communicator(
                {_USE_RULES: True} if key == "deployed" else {}
            )
        return self._communicators[key]

    def _forcing(
        self, collective: str, algorithm: int, fanout: int = 0, segment_bytes: int = 0
    ) -> MPI.Intracomm:
        name = f"coll_tuned_{self._options['names'][collective]}_algorithm"
        most_requests = self._options.get("rules_limit_requests") and _variable(_MOST_REQUESTS)
        values = {
            _USE_RULES: True,
            name: algorithm,
            f"{name}_segmentsize": segment_bytes,
            f"{name}_tree_fanout": fanout,
            f"{name}_chain_fanout": fanout,
            f"{name}_max_requests": most_requests.value if most_requests else 0,
        }
        if not (path := self._options.get("site_rules_path")):
            return _communicator(values)
        _load_rules(os.devnull)  # On 4.1 the file would beat the forced algorithm.
        communicator = _communicator(values)
        _load_rules(path)
        return communicator

    def _is_served_by_tuned(self, collective: str) -> bool:
        """Find whether `tuned` serves a call: only it fails on an unknown algorithm."""
        if collective not in self._tuned_serves:
            probe = self.prepare(collective, self.size * ELEMENT_BYTES)
            probe.use(self._forcing(collective, _NO_SUCH_ALGORITHM))
            try:
                probe.is_correct()
                self._tuned_serves[collective] = False
            except UnavailableError:
                self._tuned_serves[collective] = True
        return self._tuned_serves[collective]


def _ucx_version() -> str | None:
    path = machine.loaded_library("libucp")
    if path is None:
        return None
    get_version = ctypes.CDLL(path).ucp_get_version_string
    get_version.restype = c_char_p
    return str(get_version().decode())


connect = OpenMpiWorker
