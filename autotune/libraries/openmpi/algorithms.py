"""The algorithms of `coll/tuned`: their numbers, and the calls that each breaks."""

from functools import cache
from typing import NamedTuple

from autotune.core.config import Config
from autotune.core.system import version_tuple
from autotune.profile.hazards import Use

# A fan-out of 0 in a file means 1, not the 4 that a forced algorithm gets.
DEFAULT_FANOUT = 4


class Tuned(NamedTuple):
    """A collective as `coll/tuned` knows it. An algorithm's id is its position, from 1."""

    name: str
    file_id: int
    algorithms: tuple[str, ...]


def _tuned(name: str, file_id: int, algorithms: str) -> Tuned:
    return Tuned(name, file_id, tuple(algorithms.split()))


TUNED = {
    "allgather": _tuned(
        "allgather", 0, "linear bruck recursive_doubling ring neighbor two_proc sparbit"
    ),
    "allreduce": _tuned(
        "allreduce",
        2,
        "basic_linear nonoverlapping recursive_doubling ring segmented_ring rabenseifner",
    ),
    "alltoall": _tuned("alltoall", 3, "linear pairwise modified_bruck linear_sync two_proc"),
    "broadcast": _tuned(
        "bcast",
        7,
        "basic_linear chain pipeline split_binary_tree binary_tree binomial knomial "
        "scatter_allgather scatter_allgather_ring",
    ),
    "gather": _tuned("gather", 9, "basic_linear binomial linear_sync"),
    "reduce": _tuned(
        "reduce", 11, "linear chain pipeline binary binomial in-order_binary rabenseifner"
    ),
    "reduce_scatter": _tuned(
        "reduce_scatter", 12, "non-overlapping recursive_halving ring butterfly"
    ),
    "reduce_scatter_block": _tuned(
        "reduce_scatter_block", 13, "basic_linear recursive_doubling recursive_halving butterfly"
    ),
    "scatter": _tuned("scatter", 15, "basic_linear binomial linear_nb"),
}
# These give wrong results for a non-commutative operation, and raise no error.
NEED_COMMUTATIVE = {
    "allreduce": {"ring", "segmented_ring"},
    "reduce_scatter": {"recursive_halving", "ring"},
    "reduce": {"chain", "pipeline", "binary", "binomial"},
}
_SPLITTING_BROADCASTS = ("split_binary_tree", "scatter_allgather", "scatter_allgather_ring")


def needs_commutative(use: Use) -> bool:
    return use.config.get("algorithm") in NEED_COMMUTATIVE.get(use.collective, ())


def needs_matching_counts(use: Use) -> bool:
    """Whether a rule is safe only if every rank passes the true send count and type.

    Open MPI looks a rule up by those (open-mpi/ompi#7758, in 4.1 and 5.0), although MPI lets a
    scatter's receivers and an in-place gather's root pass anything. Ranks that then choose
    different algorithms hang or get wrong data. Between two ranks all scatters are alike.

    allgather is looked up by the send count too, but from 32 ranks so is Open MPI's own choice.
    """
    if use.collective == "allgather":  # It sends by that count even in place.
        return use.config.get("algorithm") == "sparbit"
    return use.collective == "gather" or (use.collective == "scatter" and use.ranks > 2)


def needs_matching_types(use: Use) -> bool:
    algorithm, is_segmented = use.config.get("algorithm"), bool(use.config.get("segment_bytes"))
    # These cut the message by each rank's own count of elements (open-mpi/ompi#199, #1763 and
    # #134, in 4.1 and 5.0).
    if use.collective == "broadcast":
        return algorithm in _SPLITTING_BROADCASTS or (is_segmented and algorithm != "basic_linear")
    if use.collective == "gather":
        return algorithm == "linear_sync" and is_segmented
    if use.collective == "alltoall":  # It receives with the send type.
        return algorithm == "modified_bruck" and version_tuple(use.library) < (5,)
    if use.collective == "allgather":
        # sparbit sends the send count of the receive type. linear ends in a broadcast, for which
        # Open MPI itself may choose split_binary_tree, and an odd count of blocks splits unevenly.
        is_split = 256 <= use.ranks < 1024 and use.ranks % 2 == 1
        return algorithm == "sparbit" or (algorithm == "linear" and is_split)
    return False


class TunedChoice(NamedTuple):
    """A configuration in Open MPI's numbers, in the order of a rule's line."""

    algorithm: int
    fanout: int
    segment_bytes: int


@cache
def choice_for(collective: str, config: Config) -> TunedChoice:
    return TunedChoice(
        TUNED[collective].algorithms.index(str(config["algorithm"])) + 1,
        int(config.get("fanout", 0)) or DEFAULT_FANOUT,
        int(config.get("segment_bytes", 0)),
    )
