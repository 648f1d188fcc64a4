"""Call a tuner plugin as NCCL does, with no GPU."""

import ctypes
import os
from ctypes import CFUNCTYPE, POINTER, byref, c_char_p, c_float, c_int, c_size_t, c_void_p
from typing import NamedTuple

from autotune.core.config import Config
from autotune.libraries.nccl.rules import plugin_path
from autotune.profile.model import Rule

# NCCL's ids, written out again so that a slip in the product's tables shows.
COLLECTIVE_IDS = {"broadcast": 0, "reduce": 1, "allgather": 2, "reduce_scatter": 3, "allreduce": 4}
CELLS = [
    (algorithm, protocol)
    for algorithm in "tree ring collnet_direct collnet_chain nvls nvls_tree pat".split()  # noqa: SIM905
    for protocol in ("ll", "ll128", "simple")
]
ABIS = (3, 4, 5, 6)
# What NCCL offers an allreduce over sockets. Its own choice here is ring with simple.
SOCKETS = {("tree", "ll"): 40, ("tree", "simple"): 30, ("ring", "ll"): 20, ("ring", "simple"): 10}
EVERYTHING = {cell: 100 - index for index, cell in enumerate(CELLS)}

_LOGGER = CFUNCTYPE(None, c_int, ctypes.c_ulong, c_char_p, c_int, c_char_p)
_INIT_V3 = CFUNCTYPE(c_int, c_size_t, c_size_t, _LOGGER, c_void_p)
_INIT_V5 = CFUNCTYPE(
    c_int, c_void_p, ctypes.c_uint64, c_size_t, c_size_t, _LOGGER, c_void_p, c_void_p
)
_CALL = (c_int, c_void_p, c_int, c_size_t, c_int, POINTER(c_float), c_int, c_int)
_CHOOSE_V3 = CFUNCTYPE(*_CALL, POINTER(c_int))
_CHOOSE_V4 = CFUNCTYPE(*_CALL, c_int, POINTER(c_int))
_CHUNK = CFUNCTYPE(c_int, c_void_p, c_int, c_size_t, c_int, c_int, c_int, POINTER(c_size_t))


def last_call(plugin):
    values = (ctypes.c_int64 * 12)()
    plugin.autotune_last_call(values)
    return list(values)


def last_costs(plugin):
    values = (c_float * len(CELLS))()
    plugin.autotune_last_costs(values)
    return list(values)


def rule(
    min_bytes=0,
    max_bytes=2**20,
    collective="allreduce",
    nodes=2,
    ranks=8,
    only_sums=False,
    **config,
):
    return Rule(
        collective=collective,
        nodes=nodes,
        ranks=ranks,
        min_bytes=min_bytes,
        max_bytes=max_bytes,
        only_sums=only_sums,
        config=Config(config or {"algorithm": "tree", "protocol": "ll", "channels": 4}),
    )


def plugin_under_test():
    """The installed plugin, unless a run under the sanitizers names its own build."""
    return os.environ.get("AUTOTUNE_TEST_PLUGIN") or str(plugin_path())


class NcclError(Exception):
    """The plugin returned a status that NCCL would fail on."""


class Decision(NamedTuple):
    algorithm: str | None
    protocol: str | None
    channels: int
    changed: bool
    """Whether the plugin wrote to the table or to the channel count."""


class Communicator:
    """One communicator's life: `init`, then `getCollInfo` for each call, then `destroy`."""

    def __init__(self, path=None, *, abi=4, nodes=2, ranks=8, id=77):
        self.library = ctypes.CDLL(str(path or plugin_under_test()))
        self.abi, self.log_levels = abi, []
        self._slots = (c_void_p * (5 if abi == 6 else 4)).in_dll(
            self.library, f"ncclTunerPlugin_v{abi}"
        )
        self.name = ctypes.string_at(self._slots[0]).decode()
        self.constants = (ctypes.c_double * 144)()
        self._context = c_void_p()
        self._logger = _LOGGER(lambda level, *_: self.log_levels.append(level))
        if abi < 5:
            status = _INIT_V3(self._slots[1])(ranks, nodes, self._logger, byref(self._context))
        else:
            domains = (c_int * 3)(nodes, 1, ranks)
            status = _INIT_V5(self._slots[1])(
                byref(self._context), id, ranks, nodes, self._logger, domains, self.constants
            )
        _check(status)

    def call(self, collective, size, offered=SOCKETS, *, algorithms=7, registered=0, pipelined=1):
        """What NCCL would run. `algorithms` is 6 in NCCL 2.22."""
        cells = CELLS[: algorithms * 3]
        before = [float(offered.get(cell, -1)) for cell in cells]
        costs, channels = (c_float * len(cells))(*before), c_int(0)
        function = COLLECTIVE_IDS.get(collective, collective)
        arguments = (self._context, function, size, pipelined, costs, algorithms, 3)
        if self.abi == 3:
            _check(_CHOOSE_V3(self._slots[2])(*arguments, byref(channels)))
        else:
            _check(_CHOOSE_V4(self._slots[2])(*arguments, registered, byref(channels)))
        # A cell that turns negative wins in NCCL 2.32, and one that stops being so is unsafe.
        assert [cost < 0 for cost in costs] == [cost < 0 for cost in before]
        usable = [index for index, cost in enumerate(costs) if cost >= 0]
        cell = cells[min(usable, key=costs.__getitem__)] if usable else (None, None)
        return Decision(*cell, channels.value, list(costs) != before or channels.value != 0)

    def chunk_bytes(self, proposed, collective="allreduce", cell=("ring", "simple")):
        chunk, pair = c_size_t(proposed), divmod(CELLS.index(cell), 3)
        arguments = (self._context, COLLECTIVE_IDS[collective], 2**20, *pair, 1)
        _check(_CHUNK(self._slots[4])(*arguments, byref(chunk)))
        return chunk.value

    def last_call(self):
        return last_call(self.library)

    def close(self):
        _check(CFUNCTYPE(c_int, c_void_p)(self._slots[3])(self._context))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


def _check(status):
    if status:
        raise NcclError(status)
