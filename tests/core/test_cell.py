import pytest
from hypothesis import given
from hypothesis import strategies as st

from autotune.core.cell import Scale, nearest_cell, parse_collective
from autotune.core.errors import InputError


def test_each_library_s_spelling():
    names = ["MPI_Bcast", "ncclAllReduce", "all_gather", "Reduce-Scatter"]
    assert list(map(parse_collective, names)) == [
        "broadcast",
        "allreduce",
        "allgather",
        "reduce_scatter",
    ]
    with pytest.raises(InputError, match='Did you mean "allreduce"'):
        parse_collective("alreduce")


@given(st.integers(1, 2**30), st.integers(2, 100))
def test_sizes_round_down_to_equal_blocks(size, ranks):
    rounded = nearest_cell("alltoall", Scale(nodes=1, ranks=ranks), size, 4).bytes
    assert rounded % (4 * ranks) == 0
    assert size - 4 * ranks < rounded <= max(size, 4 * ranks)
