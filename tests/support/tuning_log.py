"""NCCL's own word on what each call ran: the TUNING lines of rank 0."""

import re
from typing import NamedTuple

from tests.support.nccl import CELLS

_COLLECTIVES = {
    "AllReduce": "allreduce",
    "AllGather": "allgather",
    "ReduceScatter": "reduce_scatter",
    "Broadcast": "broadcast",
    "Reduce": "reduce",
}
# Before 2.24 the names are numbers and there are no channels, and before 2.23 no function.
_LINE = re.compile(
    r"INFO (?:(\w+): )?(\d+) Bytes -> Algo (\w+) proto (\w+)(?: channel\S+=\{(\d+)\.\.(\d+)\})?"
)


class Logged(NamedTuple):
    collective: str | None
    size: int
    """Of the whole buffer."""
    algorithm: str
    protocol: str
    channels: int | None


def log_to(path):
    return {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "TUNING", "NCCL_DEBUG_FILE": f"{path}.%p"}


def logged_calls(text, ranks):
    for function, size, algorithm, protocol, first, last in _LINE.findall(text):
        collective = _COLLECTIVES.get(function)
        if algorithm.isdigit():
            yield Logged(collective, int(size), *CELLS[int(algorithm) * 3 + int(protocol)], None)
        else:
            shares = ranks if collective in ("allgather", "reduce_scatter") else 1
            channels = int(last) - int(first) + 1
            yield Logged(
                collective, int(size) * shares, algorithm.lower(), protocol.lower(), channels
            )


def rules_that_ran(profile, log, *, nodes, ranks):
    """The rules that a job met. Fails where NCCL logged anything but the rule's choice."""
    text = "".join(path.read_text() for path in log.parent.glob(f"{log.name}.*"))
    met = set()
    for call in logged_calls(text, ranks):
        rule = call.collective and profile.lookup(*call[:2], ranks=ranks, nodes=nodes)
        if rule:
            choice = rule.config["algorithm"], rule.config["protocol"]
            assert (call.algorithm, call.protocol) == choice, rule
            assert (call.channels or 1) <= (rule.config.get("channels") or 64), rule
            met.add(rule)
    return met
