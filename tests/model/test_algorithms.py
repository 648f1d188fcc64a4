import numpy as np
import pytest

from autotune.core.cell import COLLECTIVES
from autotune.core.config import Config
from autotune.core.space import load_space
from autotune.model.algorithms import algorithm_of, portable_algorithms
from autotune.worker.schedules import SCHEDULES

SIZE = 2.0**20


def cost(collective, ranks, **knobs):
    found = algorithm_of(collective, Config(knobs)).cost(np.array([ranks]), np.array([SIZE]))
    return found.rounds.item(), found.sent_bytes.item()


@pytest.mark.parametrize(
    ("collective", "name"), [(c, name) for c, names in SCHEDULES.items() for name in names]
)
def test_closed_forms_count_what_the_reference_schedules_send(collective, name):
    for ranks in (*range(2, 34), 100, 128):
        steps = list(SCHEDULES[collective][name](ranks))
        sent = sum((step.stop - step.start).max() for step in steps) * SIZE / ranks
        # Where ranks are folded, a schedule's halves are whole blocks, and so uneven.
        is_uneven = ranks & (ranks - 1) and name in ("rabenseifner", "butterfly")
        expected = len(steps), pytest.approx(sent, rel=0.2 if is_uneven else 1e-9)
        assert cost(collective, ranks, algorithm=name) == expected


@pytest.mark.parametrize(
    ("collective", "names"),
    [
        ("allreduce", "recursive_doubling recursive-doubling RecursiveDoubling"),
        ("allreduce", "rabenseifner reduce_scatter_allgather"),
        ("alltoall", "modified-bruck brucks"),
        ("broadcast", "basic-linear linear"),
    ],
)
def test_the_libraries_names_for_one_algorithm_mean_the_same(collective, names):
    (found,) = {algorithm_of(collective, Config({"algorithm": name})) for name in names.split()}
    assert found is not None


def test_nearly_all_of_the_shipped_spaces_is_known():
    unknown = {
        entry.algorithm
        for library in ("openmpi", "mpich", "nccl")
        for collective, entries in load_space(library).per_call.items()
        for entry in entries
        if not algorithm_of(collective, Config({"algorithm": entry.algorithm}))
    }
    assert unknown == {"two_proc", "nvls", "nvls_tree", "collnet_direct", "collnet_chain"}


def test_segments_fill_a_pipeline_and_ll_sends_twice_the_bytes():
    assert cost("broadcast", 9, algorithm="pipeline", segment_bytes=0) == (8, 8 * SIZE)
    assert cost("broadcast", 9, algorithm="pipeline") == (23, 23 * 2**16)
    assert cost("broadcast", 9, algorithm="pipeline", segment_bytes=2**18) == (11, 11 * 2**18)
    assert cost("allgather", 2, algorithm="ring", protocol="ll")[1] == SIZE


@pytest.mark.parametrize("collective", COLLECTIVES)
def test_every_cost_is_positive_for_any_ranks_and_size(collective):
    ranks, size = (grid.ravel() for grid in np.meshgrid([1.0, 2, 3, 2**24], [1.0, 2**62]))
    for algorithm in portable_algorithms(collective):
        for knobs in ({}, {"segment_bytes": 1024, "fanout": 1}, {"fanout": 32}):
            found = np.array(algorithm._replace(**knobs).cost(ranks, size))
            assert np.isfinite(found).all() and (found > 0).all()
