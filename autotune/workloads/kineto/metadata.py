"""What an event's name and arguments say about a collective."""

import math
import re
from collections.abc import Mapping
from typing import Any

from autotune.core.cell import COLLECTIVES, MAX_RANKS
from autotune.core.dtypes import buffer_bytes, dtype_name
from autotune.core.units import MAX_BYTES
from autotune.workloads.model import UNEVEN, Call, GroupFacts, is_untunable

# Parts of PyTorch's names. The first that matches counts, so `allgather` precedes `gather`.
TORCH_NAMES = {name.replace("_", ""): name for name in sorted(COLLECTIVES, key=len, reverse=True)}
TORCH_NAMES |= {"bcast": "broadcast", "send": "sendrecv", "recv": "sendrecv"}
NO_CALLS = ("wait", "init", "split", "coalesced")
"""What else PyTorch records under the name of a collective."""
_MEMBERS = "Process Group Ranks"
_KERNEL = re.compile(r"Kernel_([A-Za-z]+)")
_BY_SHARD = ("allgather", "gather", "scatter")


def collective_named(name: object) -> str | None:
    """The collective in an event's name. None for what moves no data, such as `wait`."""
    key = re.sub(r"^\w+:+|_", "", str(name).lower())
    if "barrier" in key or is_untunable(key):
        return None
    return next((known for start, known in TORCH_NAMES.items() if key.startswith(start)), None)


def collective_of_kernel(name: str) -> str | None:
    """The collective in a kernel's name. None for `SendRecv` and `Generic`, which run several."""
    match = _KERNEL.search(name)
    collective = collective_named(match[1]) if match else None
    return None if collective == "sendrecv" else collective


def described_call(args: Mapping[str, Any]) -> Call | None:
    """The call in the arguments that traces have had since PyTorch 2.2."""
    collective = collective_named(args.get("Collective name"))
    if collective is None:
        return None
    ranks = whole_number(args.get("Group size"), MAX_RANKS) or None
    dtype = dtype_name(str(args.get("dtype")))
    given, taken = (whole_number(args.get(f"{side} msg nelems")) for side in ("In", "Out"))
    elements = max(given or 0, taken or 0) if (given, taken) != (None, None) else None
    is_uneven = args["Collective name"] in UNEVEN
    is_whole = is_uneven or (given and taken and given != taken)
    if collective in _BY_SHARD and elements and not is_whole:
        # Only one rank's block is recorded, as on the ranks that are not the root.
        elements = elements * ranks if ranks else None
    return Call(collective, ranks, buffer_bytes(elements, dtype), dtype=dtype, is_uneven=is_uneven)


def shaped_call(
    collective: str, args: Mapping[str, Any], outer: Mapping[str, Any], given_ranks: int | None
) -> Call:
    """The call of an older trace, from the shapes of `nccl:*` and of the `c10d::*` around it."""
    types = args.get("Input type")
    dtype = dtype_name(str(types[0])) if isinstance(types, list) and types else None
    elements, ranks = _elements(args, 0), None
    if collective in ("allgather", "reduce_scatter"):
        shard, whole = sorted(_elements(outer, index) or 0 for index in (0, 1))
        if shard and whole > shard and whole % shard == 0:
            elements, ranks = whole, whole // shard
    if collective in _BY_SHARD and ranks is None:
        elements = elements * given_ranks if elements and given_ranks else None
    return Call(collective, ranks, buffer_bytes(elements, dtype), dtype=dtype)


def group_of(args: Mapping[str, Any]) -> str | None:
    """Name a process group, with its members, since sibling groups can share a name."""
    parts = (args.get("Process Group Name", args.get("Process Group ID")), args.get(_MEMBERS))
    return " ".join(str(part) for part in parts if part is not None) or None


def group_facts(args: Mapping[str, Any]) -> GroupFacts:
    return GroupFacts.of(args.get("Process Group Description"), args.get(_MEMBERS))


def whole_number(value: object, limit: int = MAX_BYTES // 16) -> int | None:
    if (isinstance(value, str) and value.isdecimal() and len(value) < 20) or (
        isinstance(value, float) and value.is_integer()
    ):
        value = int(value)
    return value if type(value) is int and 0 <= value <= limit else None


def _elements(args: Mapping[str, Any], index: int) -> int | None:
    shapes = args.get("Input Dims", args.get("Input dims"))
    shape = shapes[index] if isinstance(shapes, list) and len(shapes) > index else None
    if not isinstance(shape, list) or any(whole_number(length) is None for length in shape):
        return None
    return whole_number(math.prod(map(int, shape[:64])))
