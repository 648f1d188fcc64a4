"""The cells that a job really calls, weighted by the time that it spends in them."""

from autotune.backends.base import Demand
from autotune.core.errors import InputError, plural
from autotune.core.spec import Spec
from autotune.launchers.cluster import Cluster
from autotune.workloads.reading import read_workload
from autotune.workloads.weights import call_weights

MOST_CELLS = 200


def workload_demands(spec: Spec, cluster: Cluster) -> tuple[list[Demand], list[str]]:
    """The workload's costliest kinds of call, and notes on those that were left out."""
    if spec.sizes or len(spec.ranks) > 1 or len(spec.nodes) > 1:
        raise InputError(
            "--workload decides the sizes and scales. Leave out --sizes, and give --ranks or "
            "--nodes one value, which stands for what the files do not say."
        )
    workload = read_workload(
        spec.workload,
        ranks=next(iter(spec.ranks), None),
        nodes=next(iter(spec.nodes), None),
        ranks_per_node=cluster.ranks_per_node,
    )
    shares, notes = call_weights(workload), []
    calls = [c for c in workload.calls if c.collective in (spec.collectives or [c.collective])]
    if uneven := sorted({call.name for call in calls if call.is_uneven}):
        notes.append(f"Left out {', '.join(uneven)}: MPI's v variants follow no rule.")
        calls = [call for call in calls if not call.is_uneven]
    demands = [
        Demand(
            call.collective, call.ranks, call.nodes, call.bytes, call.dtype, shares.get(call, 0)
        )
        for call in calls
        if call.ranks and call.ranks > 1 and call.bytes
    ]
    if unknown := sum(call.ranks is None or call.bytes is None for call in calls):
        lacking = f"{plural(unknown, 'kind')} of call with no group size or no size"
        if not demands:
            raise InputError(f"the workload has only {lacking}. Give the group size with --ranks.")
        notes.append(f"Left out {lacking} in the workload. --ranks gives the group size.")
    if len(demands) > MOST_CELLS:
        notes.append(f"Of {len(demands):,} kinds of call, the {MOST_CELLS} costliest were taken.")
    return sorted(demands, key=lambda demand: -demand.weight)[:MOST_CELLS], notes
