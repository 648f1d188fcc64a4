"""The legal but unusual calls, on the MPIs that `make mpis` installs."""

from dataclasses import replace
from itertools import zip_longest

import pytest

from autotune.core.config import Config
from autotune.core.space import load_space
from autotune.libraries.mpi.backend import space_for
from autotune.libraries.ucc.rules import COLLECTIVES
from tests.live.test_unusual_calls import COUNTS, STYLES, Call, Library, built
from tests.support.mpi import CROWDED
from tests.support.mpich import installed_mpich
from tests.support.other_mpis import intel_mpi, mvapich, open_mpi_with_ucc

pytestmark = pytest.mark.other_mpis
RANKS = (4, 3)
LARGE = 20011  # Intel's presets take other paths from some tens of KiB.


class Ucc(Library):
    def breaks_untuned(self, call):
        # UCC takes only predefined types, so the ranks disagree on who serves a mixed call.
        return call.types == "mixed"


class Mvapich(Library):
    def breaks_untuned(self, call):
        return (call.collective, call.op) == ("allreduce", "ordered") or super().breaks_untuned(
            call
        )


class Intel(Library):
    def breaks_untuned(self, call):
        if call.types == "mixed":
            return call.count == 0 or (call.collective, call.count) == ("allgather", 1201)
        if call.op == "maxloc":
            return (call.collective, call.count) == ("reduce", 1201)
        return call.types == "strided" and (call.collective, call.op) in (
            *(("allreduce", "user"), ("reduce", "user"), ("scatter", "none")),
            *(("reduce_scatter", "ordered"), ("reduce_scatter_block", "ordered")),
        )

    def failures_under(self, env, calls, hang_s=300):
        return replace(self, env=self.env | env).failures([(c, None) for c in calls], hang_s)


def check_rules(library, columns):
    for row in zip_longest(*columns.values()):
        cases = [
            (call, config)
            for ranks in RANKS
            for name, config in zip(columns, row, strict=True)
            if config and not library.hazards(name, ranks, config)
            for call in library.calls(name, ranks)
            if library.can_deploy(call.rule(config))
        ]
        assert not cases or library.failures(cases) == []


def test_no_rule_of_uccs_breaks_a_call(tmp_path):
    mpi = open_mpi_with_ucc()
    program = built(tmp_path, mpi.libmpi.parents[1] / "include", mpi.libmpi)
    columns = {
        name: [Config({"algorithm": algorithm}) for algorithm in own.algorithms]
        for name, own in COLLECTIVES.items()
    }
    check_rules(Ucc("ucc", "ucc-1.8", [mpi.mpiexec, *CROWDED], mpi.env, program), columns)


def test_no_safe_rule_of_mpichs_breaks_a_call_on_mvapich(tmp_path):
    mpi = mvapich()
    program = built(tmp_path, mpi.libmpi.parents[1] / "include", mpi.libmpi)
    library = Mvapich("mpich", "mvapich-4.1", [mpi.mpiexec], mpi.env, program)
    check_rules(library, {name: list(library.configs(name)) for name in STYLES})


@pytest.fixture(scope="module")
def intel(tmp_path_factory):
    """Its runtime has no mpi.h, and MPICH's fits."""
    mpi, include = intel_mpi(), installed_mpich().libmpi.parents[1] / "include"
    program = built(tmp_path_factory.mktemp("intel"), include, mpi.libmpi)
    return Intel("mpi", "intelmpi", [mpi.mpiexec], mpi.env, program)


@pytest.mark.long
def test_no_preset_of_the_search_space_breaks_a_call(intel):
    knobs = load_space("mpi", space_for("intelmpi")).launch
    for values in zip_longest(*(knob.values for knob in knobs)):
        chosen = [(knob, value) for knob, value in zip(knobs, values, strict=True) if value]
        calls = [
            call
            for ranks in RANKS
            for knob, _ in chosen
            for call in intel.calls(knob.collective, ranks, (*COUNTS, LARGE))
        ]
        assert intel.failures_under({knob.name: value for knob, value in chosen}, calls) == []


@pytest.mark.parametrize(
    ("name", "preset", "call"),
    [
        ("ALLREDUCE", "7", Call("allreduce", 4, LARGE, 0, "plain", "maxloc")),
        ("REDUCE", "8", Call("reduce", 4, LARGE, 0, "plain", "maxloc")),
        ("REDUCE_SCATTER_BLOCK", "2", Call("reduce_scatter_block", 4, 1, 0, "plain", "ordered")),
    ],
)
def test_a_preset_that_is_left_out_breaks_a_call(intel, name, preset, call):
    """This also shows that the library reads the variables."""
    assert not intel.failures_under({}, [call])
    assert intel.failures_under({f"I_MPI_ADJUST_{name}": preset}, [call])
