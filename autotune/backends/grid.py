"""The cells of a live run, from the spec and what the cluster offers."""

from collections.abc import Sequence

from autotune.core.cell import Cell, Scale, nearest_cell
from autotune.core.errors import InputError, plural
from autotune.core.spec import Spec
from autotune.core.units import Sizes, format_size

DEFAULT_SIZES = "8B,64B:16MiB"
MAX_CELLS = 60_000
MAX_RANGE_CELLS = 500_000  # Few of them are measured.
MAX_LIVE_BYTES = 8 * 2**30 - 1  # MPI counts elements in an int.


def scales_for(
    spec: Spec, max_nodes: int, per_node: int | None, suggested: Sequence[int]
) -> list[Scale]:
    """Lay out the scales. `suggested` are ranks for one node where `per_node` sets no limit."""
    if len(spec.nodes) * len(spec.ranks) > MAX_RANGE_CELLS:
        raise InputError("these --nodes and --ranks make too many scales.", "Leave one out.")
    if spec.ranks and spec.nodes:
        pairs = [(n, r) for n in spec.nodes for r in spec.ranks if r // n <= (per_node or r)]
    elif spec.ranks:
        pairs = [(-(-r // per_node) if per_node else min(r, max_nodes), r) for r in spec.ranks]
    elif per_node or max_nodes > 1:
        pairs = [(n, n * (per_node or suggested[-1])) for n in spec.nodes or [max_nodes]]
    else:
        pairs = [(n, n * ranks) for n in spec.nodes or [1] for ranks in suggested]
    scales = sorted({Scale(nodes=n, ranks=r) for n, r in pairs if r >= 2 and r % n == 0})
    needed = max((nodes for nodes, _ in pairs), default=1)
    if needed > max_nodes:
        raise InputError(
            f"this needs {plural(needed, 'node')}, but the launcher reaches {max_nodes}.",
            "Ask for fewer ranks or nodes, or name the hosts in a file given with --cluster.",
            key="nodes" if spec.nodes else "ranks",
        )
    unplaced = set(spec.ranks) - {scale.ranks for scale in scales}
    if not scales or (unplaced and not isinstance(spec.ranks, range)):
        limit = f", at most {per_node} on each" if per_node else ""
        raise InputError(
            f"cannot spread {plural(min(unplaced, default=1), 'rank')} evenly over the nodes"
            f"{limit}.",
            "--ranks counts all nodes together, and a collective needs at least 2.",
            key="ranks",
        )
    return scales


def cells_for(
    size_list: str,
    collectives: Sequence[str],
    scales: Sequence[Scale],
    element_bytes: int,
    most: int = MAX_CELLS,
) -> list[Cell]:
    sizes = Sizes(size_list).points
    if sizes[-1] > MAX_LIVE_BYTES:
        raise InputError(
            f"{format_size(sizes[-1])} is too large to measure.", "Stay below 8 GiB.", key="sizes"
        )
    if (count := len(sizes) * len(collectives) * len(scales)) > most:
        raise InputError(f"{count:,} cells are over the limit of {most:,}.", "Split the run.")
    return sorted(
        {
            nearest_cell(collective, scale, size, element_bytes)
            for collective in collectives
            for scale in scales
            for size in sizes
        }
    )
