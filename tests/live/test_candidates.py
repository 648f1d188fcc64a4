"""The shipped search space, against what the libraries really offer and do."""

import copy
import math

import pytest

from autotune.backends.base import Batch, Trial
from autotune.core.cell import Scale, nearest_cell
from autotune.core.measurement import Status
from autotune.core.spec import Spec
from autotune.launchers.cluster import Cluster
from autotune.launchers.registry import launcher_for
from autotune.libraries.openmpi.backend import OpenMpi
from autotune.libraries.openmpi.rules import NEED_COMMUTATIVE, TUNED, USE_RULES
from autotune.profile.document import load_profile
from tests.support.mpi import write_profile

TINY_AND_ODD = (4, 20, 4 * 1021)
# Each leaves a part of a segment over. The last gives four ranks more than 1 MiB each.
SEGMENTED = (4 * 75_011, 4 * 1_100_009)


@pytest.fixture(scope="module")
def backend(mpi, tmp_path_factory):
    spec = Spec(ranks=[2], assume_commutative=True, budget="10m")
    launcher = launcher_for(Cluster(**mpi.cluster()))
    backend = OpenMpi(spec, launcher, tmp_path_factory.mktemp("work"))
    backend.open()
    return backend


def _trials(backend, ranks):
    """Large sizes are slow, so they get only the candidates that no smaller one had."""
    for collective in TUNED:
        seen = set()
        for size in (*TINY_AND_ODD, *SEGMENTED):
            cell = nearest_cell(collective, Scale(nodes=1, ranks=ranks), size, 4)
            due = [c for c in backend.candidates(cell) if size < SEGMENTED[-1] or c not in seen]
            seen.update(due)
            if due:
                yield Trial(cell=cell, candidates=tuple(due))


def _algorithms(backend):
    trials = [trial for ranks in (2, 3, 4) for trial in _trials(backend, ranks)]
    return {(t.cell.collective, config["algorithm"]) for t in trials for config in t.candidates}


def test_our_ids_are_the_librarys(mpi, backend):
    ours = {
        collective: {"ignore": 0} | {name: n for n, name in enumerate(tuned.algorithms, start=1)}
        for collective, tuned in TUNED.items()
    }
    if mpi.version.startswith("4."):
        del ours["allgather"]["sparbit"]
    assert backend.facts["algorithms"] == ours


@pytest.mark.parametrize("ranks", [2, 3, 4])
def test_every_candidate_gives_right_data(backend, ranks):
    trials = list(_trials(backend, ranks))
    batch = Batch(scale=trials[0].cell.scale, trials=trials, seconds_left=lambda: math.inf)
    measured = [m for results in backend.launch(batch) for m in results]
    assert [m for m in measured if m.status is not Status.OK] == []
    asked = [(trial.cell, config) for trial in trials for config, _ in trial.arms()]
    assert [(m.cell, m.config) for m in measured] == asked
    assert all(0 < m.p25_us <= m.time_us <= m.p75_us for m in measured)


def test_those_candidates_are_the_whole_space(backend):
    tried = {
        (trial.cell.collective, config["algorithm"], config.get("segment_bytes", 0))
        for ranks in (2, 3, 4)
        for trial in _trials(backend, ranks)
        for config in trial.candidates
    }
    assert tried == {
        (collective, entry.algorithm, segment)
        for collective, entries in backend.space.per_call.items()
        for entry in entries
        for segment in entry.segment_bytes
        if entry.is_in(backend.library)
    }


def test_algorithms_that_need_commutativity_stay_out_unless_it_is_assumed(backend):
    cautious = copy.copy(backend)
    cautious.spec = Spec()
    risky = {
        (collective, name) for collective, names in NEED_COMMUTATIVE.items() for name in names
    }
    assert _algorithms(backend) - _algorithms(cautious) == risky


def test_the_default_ignores_our_rules_where_the_site_has_dynamic_rules_on(mpi, shim, tmp_path):
    """The shim delays only the calls that no rule or forced algorithm can reach."""
    cluster = mpi.cluster(LD_PRELOAD=shim, SHIM_DEFAULT_US="10000", **{USE_RULES: "1"})
    backend = OpenMpi(Spec(ranks=[2]), launcher_for(Cluster(**cluster)), tmp_path)
    backend.open()
    profile = load_profile(write_profile(tmp_path / "p.json", [("allgather", 2, 0, 99, "ring")]))
    cell = nearest_cell("allgather", Scale(nodes=1, ranks=2), 64, 4)
    trial = Trial(cell=cell, candidates=(profile.rules[0].config,), control=True)
    batch = Batch(scale=cell.scale, trials=[trial], seconds_left=lambda: 100, deployed=profile)
    ((default, control, _),) = backend.launch(batch)
    assert min(default.time_us, control.time_us) >= 10_000
