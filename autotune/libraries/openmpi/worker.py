"""Switch Open MPI's algorithms inside one launch.

A communicator keeps the `coll/tuned` settings that it was made with, so each candidate gets its
own, and all of them can be interleaved.
"""

from __future__ import annotations

import ctypes
import re
from ctypes import byref, c_bool, c_char_p, c_int, c_void_p
from typing import Any, TypedDict

from mpi4py import MPI

from autotune.worker import machine
from autotune.worker.library import UnavailableError
from autotune.worker.mpi import ELEMENT_BYTES, Call, MpiCollective, MpiWorker
from autotune.worker.protocol import Arm, Variant

_LIBRARY = ctypes.CDLL(MPI.__file__)  # Resolves to the libmpi that mpi4py loaded.
_PROCESS = ctypes.CDLL(None)
_USE_RULES = "coll_tuned_use_dynamic_rules"
_NO_SUCH_ALGORITHM = 99


class OpenMpiOptions(TypedDict):
    names: dict[str, str]
    site_uses_rules: bool | None  # None leaves it as it is.


class OpenMpiFacts(TypedDict):
    pml: str
    ucx: str | None
    han_priority: int | None
    uses_rules: bool
    rules_path: str
    forced: list[str]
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


def _communicator(values: dict[str, int]) -> MPI.Intracomm:
    storage = {name: found for name in values if (found := _variable(name)) is not None}
    before = {name: variable.value for name, variable in storage.items()}
    for name, variable in storage.items():
        variable.value = values[name]
    communicator = MPI.COMM_WORLD.Dup()
    for name, variable in storage.items():
        variable.value = before[name]
    return communicator


def _algorithms(variable: str) -> dict[str, int]:
    """The names and ids that this build offers, through MPI_T."""
    index, enumeration, count, value = c_int(), c_void_p(), c_int(), c_int()
    if _LIBRARY.MPI_T_cvar_get_index(variable.encode(), byref(index)):
        return {}
    unused = (None, None, None, None)
    _LIBRARY.MPI_T_cvar_get_info(index, *unused, byref(enumeration), *unused)
    _LIBRARY.MPI_T_enum_get_info(enumeration, byref(count), None, None)
    offered = {}
    for item in range(count.value):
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
        super().__init__(_communicator({_USE_RULES: False}))
        self._communicators: dict[str, MPI.Intracomm] = {}
        self._tuned_serves: dict[str, bool] = {}

    def prepare(self, collective: str, size: int, variant: Variant = "") -> MpiCollective:
        return _Direct(self, collective, size, variant)

    def version(self) -> str:
        text = MPI.Get_library_version()
        match = re.match(r"Open MPI v(\S+?),", text)
        return f"openmpi-{match[1]}" if match else text.strip("\0").splitlines()[0]

    def configure(self, options: OpenMpiOptions) -> None:
        self._names = options["names"]
        # Deploying rules turns this on. The default, and whatever communicators han makes
        # behind it, must have the site's own value.
        use_rules = _variable(_USE_RULES)
        if use_rules is not None and options["site_uses_rules"] is not None:
            use_rules.value = options["site_uses_rules"]

    def facts(self) -> OpenMpiFacts:
        # Components that lost the selection have unloaded, until MPI_T loads them all again.
        pml = [n for n in ("ucx", "cm", "ob1") if _variable(f"pml_{n}_priority") is not None]
        use_rules = _variable(_USE_RULES)
        rules_path = _variable("coll_tuned_dynamic_rules_filename", c_char_p)
        han = _variable("coll_han_priority")
        _LIBRARY.MPI_T_init_thread(MPI.THREAD_SINGLE, byref(c_int()))
        variables = {c: f"coll_tuned_{name}_algorithm" for c, name in self._names.items()}
        facts: OpenMpiFacts = {
            "pml": pml[0] if pml else "unknown",
            "ucx": _ucx_version(),
            "han_priority": None if han is None else han.value,
            "uses_rules": bool(use_rules),
            "rules_path": rules_path.value.decode() if rules_path else "",
            "forced": [c for c, variable in variables.items() if _variable(variable)],
            "algorithms": {c: _algorithms(variable) for c, variable in variables.items()},
        }
        _LIBRARY.MPI_T_finalize()
        return facts

    def switch_to(self, collective: str, arm: Arm) -> MPI.Intracomm:
        key: str = arm["kind"]
        values: dict[str, int] = {_USE_RULES: True} if key == "deployed" else {}
        if arm["kind"] == "forced":
            if not self._is_served_by_tuned(collective):
                raise UnavailableError("another component, such as han, serves this collective")
            values = self._forcing(collective, **arm["choice"])
            key = str(values)
        if key not in self._communicators:
            self._communicators[key] = _communicator(values)
        return self._communicators[key]

    def _forcing(
        self, collective: str, algorithm: int, fanout: int = 0, segment_bytes: int = 0
    ) -> dict[str, int]:
        name = f"coll_tuned_{self._names[collective]}_algorithm"
        return {
            _USE_RULES: True,
            name: algorithm,
            f"{name}_segmentsize": segment_bytes,
            f"{name}_tree_fanout": fanout,
            f"{name}_chain_fanout": fanout,
        }

    def _is_served_by_tuned(self, collective: str) -> bool:
        """Test with an unknown algorithm, which only `tuned` fails. Open MPI never says."""
        # han sets itself up with these two, and crashes when they fail. It takes broadcast too.
        if collective in ("allreduce", "allgather") and not self._is_served_by_tuned("broadcast"):
            return False
        if collective not in self._tuned_serves:
            probe = self.prepare(collective, self.size * ELEMENT_BYTES)
            probe.use(_communicator(self._forcing(collective, _NO_SUCH_ALGORITHM)))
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
