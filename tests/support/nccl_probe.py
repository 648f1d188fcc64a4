"""NCCL's backend after a probe whose answers a test gives."""

from autotune.backends.probe import Facts
from autotune.backends.registry import backend_for
from autotune.core.spec import Spec
from autotune.launchers.cluster import Cluster
from tests.support.nccl import CELLS, COLLECTIVE_IDS


def offer(*algorithms):
    """By collective, the bits of these algorithms with the Simple protocol."""
    bits = sum(1 << CELLS.index((name, "simple")) for name in algorithms)
    return dict.fromkeys((*COLLECTIVE_IDS, "allreduce_avg", "reduce_scatter_avg"), bits)


def probe_facts(library="nccl-2.28.9", fabric="infiniband", **own):
    usual = {
        "network_log": [],
        "gpu": "NVIDIA H100 80GB HBM3",
        "torch": "2.9",
        "network": "IB",
        "variables": {},
    }
    own = usual | {"offered": offer("ring"), "nodes": -1} | own
    own.setdefault("offered_to_job", own["offered"].get("allreduce", 0))
    own.setdefault("site_profiler", None)
    machine = {"fabric": fabric, "rdma": ["mlx5_0", "mlx5_1"]}
    return Facts(library=library, hosts=(), machine=machine, screen={}, own=own)


def runner_on(folder, facts, site=None, **settings):
    """On two hosts of eight GPUs."""
    env = {"HOME": str(folder), **(site or {})}
    cluster = Cluster(launcher="torchrun", hosts=["a", "b"], ranks_per_node=8, env=env)
    return backend_for(Spec(backend="nccl", **settings), cluster, folder).runner(None, facts)


def searched_values(runner):
    return {knob.name: knob.values for knob in runner.launch_knobs()}


def reason_for(runner, name):
    (reason,) = (why for why, names in runner.skipped_knobs().items() if name in names)
    return reason
