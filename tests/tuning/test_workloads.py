import pytest

from autotune.backends.base import Demand
from autotune.backends.registry import backend_for
from autotune.core.cell import Scale
from autotune.core.errors import InputError
from autotune.core.spec import Spec
from autotune.launchers.cluster import Cluster
from autotune.profile.document import load_profile
from autotune.runs.folder import RunFolder
from autotune.runs.scope import scope_of
from tests.support.cli import assert_refused, invoke
from tests.support.landscapes import write_landscape

TWO_NODES = Cluster(launcher="mpiexec", hosts=["a", "b"], ranks_per_node=8)


def listing(tmp_path, *rows, name="calls.csv"):
    (tmp_path / name).write_text("\n".join(["collective,ranks,nodes,bytes,count", *rows]))
    return tmp_path / name


def test_exact_sizes_are_measured_and_weighted_by_their_time(tmp_path):
    calls = listing(
        tmp_path, "allgather,16,2,6304768,60", "allreduce,8,1,4,1", "allreduce,64,8,1024,1"
    )
    spec = Spec(backend="openmpi", workload=[calls])
    scope = scope_of(spec, TWO_NODES, tmp_path)
    backend, weights = scope.backend, scope.weights

    assert [(*cell.series, cell.bytes) for cell in weights] == [
        ("allgather", 2, 16, 6304768),
        ("allreduce", 1, 8, 4),
    ]
    assert list(weights.values()) == pytest.approx([2, 0.02], abs=0.01)
    assert backend.cells() == list(weights)
    assert "cannot reach 64 ranks on 8 nodes" in backend.notes[0]


def test_nccl_takes_the_jobs_type_and_runs_sibling_groups_at_once(tmp_path):
    demands = [Demand("allreduce", 2, 2, 1002, "bfloat16", 1.0)]
    backend = backend_for(Spec(backend="nccl"), TWO_NODES, tmp_path, demands=demands)
    (cell,) = backend.cells()
    command = backend.forecast(Scale(nodes=2, ranks=2)).command

    assert (cell.bytes, backend.spec.dtype) == (1002, "bfloat16")
    assert command[command.index("-n") + 1] == "16"


def test_a_node_count_that_the_files_lack_is_asked_for(tmp_path):
    demands = [Demand("allreduce", 4, None, 1024, None, 1.0)]
    with pytest.raises(InputError, match="how many nodes"):
        backend_for(Spec(backend="openmpi"), TWO_NODES, tmp_path, demands=demands)


def test_the_command_takes_several_files_and_tunes_only_their_calls(tmp_path):
    landscape = write_landscape(tmp_path / "l.csv", {"rabenseifner": 0.5}, ranks=(4, 8))
    calls = listing(tmp_path, "allreduce,4,1,70000,5")
    common = ("tune", "--replay", landscape, "--no-report", "--out", tmp_path / "run")

    assert_refused(invoke(*common, "--workload", calls, "--sizes", "1KiB"), "--sizes")
    assert invoke(*common, "--workload", calls, calls, "--budget", "5s").returncode == 0
    assert [rule.measured_bytes for rule in load_profile(tmp_path / "run").rules] == [(65536,)]
    assert len(RunFolder(tmp_path / "run").read_record().cells) == 1
    listing(tmp_path, "allreduce,8,1,70000,5")
    assert_refused(invoke(*common, "--workload", calls, "--budget", "5s"), "other sizes or scales")
