import pytest

from autotune.backends.grid import cells_for, scales_for
from autotune.core.cell import Scale
from autotune.core.errors import InputError
from autotune.core.spec import Spec


@pytest.mark.parametrize(
    ("asked", "max_nodes", "per_node", "expected"),
    [
        ({}, 1, None, [(1, 2), (1, 4)]),
        ({"ranks": "3,8"}, 1, None, [(1, 3), (1, 8)]),
        ({}, 4, 8, [(4, 32)]),
        ({"nodes": "1,2"}, 4, 8, [(1, 8), (2, 16)]),
        ({"ranks": "4,16"}, 4, 8, [(1, 4), (2, 16)]),
        ({"nodes": "1,2", "ranks": "8,16"}, 4, 8, [(1, 8), (2, 8), (2, 16)]),
        ({"nodes": "1,2"}, 2, 1, [(2, 2)]),
    ],
)
def test_scales(asked, max_nodes, per_node, expected):
    scales = scales_for(Spec(**asked), max_nodes, per_node, [2, 4])
    assert [(scale.nodes, scale.ranks) for scale in scales] == expected


@pytest.mark.parametrize(
    ("asked", "message"),
    [({"nodes": 3}, "reaches 2"), ({"nodes": 2, "ranks": 5}, "cannot spread 5 ranks")],
)
def test_impossible_scales_are_refused(asked, message):
    with pytest.raises(InputError, match=message):
        scales_for(Spec(**asked), 2, 4, [2])


def test_a_cell_has_the_size_that_is_really_sent():
    cells = cells_for("1,64", ["allgather", "allreduce"], [Scale(nodes=1, ranks=3)], 4)
    assert [cell.bytes for cell in cells] == [12, 60, 4, 64]
