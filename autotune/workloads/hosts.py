"""Node counts, from the host that each rank's trace names."""

from collections import defaultdict
from collections.abc import Sequence

from autotune.workloads.merging import replace_calls
from autotune.workloads.model import Call, RankTrace


def count_nodes(traces: Sequence[RankTrace]) -> None:
    """Fill in unknown node counts, given a trace from every rank of one job."""
    hosts = _hosts(traces)
    if not hosts:
        return
    members: defaultdict[str | None, set[int | None]] = defaultdict(set)
    groups: defaultdict[Call, set[str | None]] = defaultdict(set)
    for trace in traces:
        for operation in trace.operations:
            if operation.call:
                members[operation.group].add(trace.rank)
                groups[operation.call].add(operation.group)
    job_nodes = len(set(hosts.values()))
    spans: dict[str | None, tuple[int, int]] = {
        group: (len(ranks), len({hosts[rank] for rank in ranks}))
        for group, ranks in members.items()
        if group
    }

    def placed(call: Call) -> Call:
        if call.nodes:
            return call
        if job_nodes == 1 or call.ranks == len(hosts):
            return call._replace(nodes=job_nodes)
        # Groups that make the same call must be complete, and span as many nodes.
        (ranks, nodes), *others = {spans.get(group, (0, 0)) for group in groups[call] or [None]}
        return call._replace(nodes=nodes) if ranks == call.ranks and not others else call

    calls = {call: placed(call) for call in {call for trace in traces for call in trace.calls}}
    for trace in traces:
        replace_calls(trace, calls)


def _hosts(traces: Sequence[RankTrace]) -> dict[int | None, str]:
    hosts: dict[int | None, str] = {}
    for trace in traces:
        host = trace.host
        # A log numbers ranks only within a communicator, and any machine may be "localhost".
        if trace.format == "nccl-log" or not host or host.startswith("localhost"):
            return {}
        if hosts.setdefault(trace.rank, host) != host:
            return {}
    is_whole = all(trace.world_size == len(hosts) for trace in traces)
    return hosts if is_whole and set(hosts) == set(range(len(hosts))) else {}
