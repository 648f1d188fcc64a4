"""Tune inside real NCCL on mocked clusters, and find the rules in its log of the example job.

The mocked clock favours NVLS and NVLSTree, and then Ring with LL. NCCL chooses none of them here.
"""

import pytest

from autotune.core.system import version_tuple
from autotune.profile.document import load_profile
from autotune.runs.folder import RunFolder
from tests.support.cli import ROOT
from tests.support.nccl_host.cluster import MockedCluster
from tests.support.nccl_host.layouts import ONE_DOMAIN, ONE_NODE, TWO_NODES
from tests.support.tuning_log import log_to, rules_that_ran

pytestmark = [pytest.mark.rehearsal, pytest.mark.timeout(1800)]
EXAMPLE = ROOT / "examples/training/train.py"
# One layer is one bucket, or one reduce_scatter, of 3 MiB.
OPTIONS = ("--layers", 1, "--steps", 1)
# The search runs out of candidates long before the budget ends, however slow the machine is.
SEARCH = ("--sizes", "2MiB,4MiB", "--knobs", "algorithm", "--budget", "20m", "--no-report")
FSDP_THAT_SUMS = f"""
import runpy
from torch.distributed import fsdp

def fully_shard(module, shard=fsdp.fully_shard, **options):
    shard(module, **options).set_force_sum_reduction_for_comms(True)

fsdp.fully_shard = fully_shard
runpy.run_path({str(EXAMPLE)!r}, run_name="__main__")
"""


class Tuned:
    def __init__(self, cluster, collectives):
        self.cluster, self.out = cluster, cluster.folder / "run"
        result = cluster.autotune("tune", "--collectives", collectives, *SEARCH, "--out", self.out)
        assert result.returncode == 0, result.stderr
        self.profile = load_profile(self.out)

    def rules_in(self, program, mode, folder):
        """The choices of the rules that NCCL's log shows running in a job, by collective."""
        log, layout = folder / f"{program.stem}-{mode}", self.cluster.layout
        self.cluster.run(self.out, [program, "--mode", mode, *OPTIONS], log_to(log))
        rules = rules_that_ran(self.profile, log, nodes=layout.nodes, ranks=layout.ranks)
        defaults = [m for m in RunFolder(self.out).read_measurements() if m.ran and not m.config]
        for rule in rules:
            assert rule.gain
            own = {m.ran.label() for m in defaults if rule.covers(m.cell)}
            assert own and rule.config.label() not in own, "NCCL would have chosen it anyway"
        return {r.collective: (r.config["algorithm"], r.config["protocol"]) for r in rules}


@pytest.fixture(scope="module")
def cluster_of(mocked_torch, tmp_path_factory):
    return lambda layout: MockedCluster(layout, mocked_torch, tmp_path_factory.mktemp("cluster"))


@pytest.fixture(scope="module")
def has_nvls_on_two_gpus(nccl_wheel):
    return version_tuple(nccl_wheel.name) >= (2, 28)


@pytest.fixture(scope="module")
def domain(nccl_wheel, cluster_of):
    if version_tuple(nccl_wheel.name) < (2, 24):
        pytest.skip("NCCL before 2.24 does not join the mocked hosts into a domain")
    return cluster_of(ONE_DOMAIN)


@pytest.fixture(scope="module")
def in_one_domain(domain):
    return Tuned(domain, "allreduce,reduce_scatter")


@pytest.mark.long
def test_nvls_tree_between_two_nvswitch_nodes(cluster_of, has_nvls_on_two_gpus, tmp_path):
    if not has_nvls_on_two_gpus:
        pytest.skip("before 2.28 NVLSTree needs 3 GPUs a node, and is then the default")
    tuned = Tuned(cluster_of(TWO_NODES), "allreduce")

    assert tuned.rules_in(EXAMPLE, "ddp", tmp_path) == {"allreduce": ("nvls_tree", "simple")}


def test_rules_for_two_hosts_in_one_nvlink_domain(in_one_domain, has_nvls_on_two_gpus, tmp_path):
    best = ("nvls", "simple") if has_nvls_on_two_gpus else ("ring", "ll")

    assert {(rule.nodes, rule.ranks) for rule in in_one_domain.profile.rules} == {(1, 2)}
    assert in_one_domain.rules_in(EXAMPLE, "ddp", tmp_path) == {"allreduce": best}


def test_a_domain_that_the_cluster_file_does_not_name_stops_the_run(domain, tmp_path):
    out = tmp_path / "run"
    result = domain.autotune("tune", *SEARCH, "--out", out, hosts_per_domain=None)

    assert result.returncode == 1
    assert "NCCL counts 1 node on 2 hosts" in result.stderr
    assert 'set "hosts_per_domain"' in result.stderr


def test_sums_and_averages_each_get_their_own_rule(
    cluster_of, has_nvls_on_two_gpus, request, tmp_path
):
    if has_nvls_on_two_gpus:
        tuned = request.getfixturevalue("in_one_domain")
    else:
        tuned = Tuned(cluster_of(ONE_NODE), "reduce_scatter")
    summing = tmp_path / "summing.py"
    summing.write_text(FSDP_THAT_SUMS)

    averaged, summed = (tuned.rules_in(p, "fsdp", tmp_path) for p in (EXAMPLE, summing))
    assert averaged == {"reduce_scatter_avg": ("ring", "ll")}
    assert summed == {"reduce_scatter": ("nvls", "simple")}
