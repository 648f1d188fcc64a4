"""Live NCCL, through torch.distributed and our tuner plugin."""

import importlib.util
import re
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from autotune.backends.base import Demand
from autotune.backends.dispatch import Dispatcher, Services
from autotune.backends.knobs import Feature
from autotune.backends.live import LiveBackend
from autotune.backends.probe import Facts
from autotune.backends.remote import MismatchError
from autotune.core.cell import AVERAGED, Scale
from autotune.core.domains import DOMAIN_KEY
from autotune.core.errors import AutotuneError, InputError, plural
from autotune.core.files import write_atomically
from autotune.core.programs import ask
from autotune.core.spec import Spec
from autotune.core.system import DTYPE_BYTES, version_tuple
from autotune.launchers.base import Job, Launcher
from autotune.libraries.nccl.installed import ON_ROCM, ROCM_REMEDY, uses_rccl
from autotune.libraries.nccl.knobs import counts_channels, planned_features
from autotune.libraries.nccl.rules import ALGORITHMS, MIN_VERSION, PROTOCOLS, RULED_COLLECTIVES
from autotune.libraries.nccl.runner import NcclRunner
from autotune.libraries.nccl.shared_gpu import LOOPBACK_ENV, private_mps
from autotune.profile.architecture import built_for, wrong_architecture
from autotune.profile.target import check_name, target_for
from autotune.worker.protocol import effort_for

if TYPE_CHECKING:  # It imports torch, which only the ranks need.
    from autotune.libraries.nccl.worker import NcclOptions

_MOST_SHARING = 16
# A block waits this long on the GPU for each of its calls, and takes two collectives on gloo.
_DELAY_US, _SIDE_CALLS_US = 125, 400
_GPU_BYTES_PER_S = 2e10  # Less than one network adapter of 200 Gb/s.
_INSTALL_TORCH = 'Use the Python of your training job, or install torch: pip install "torch>=2.4"'


def visible_gpus(site: Mapping[str, str]) -> int:
    if (names := site.get("CUDA_VISIBLE_DEVICES")) is not None:
        return sum(name.strip() not in ("", "-1") for name in names.split(","))
    listed = ask(["nvidia-smi", "-L"], limit_s=20, env=site).stdout
    return sum(line.startswith("GPU ") for line in listed.splitlines())


class NcclBackend(LiveBackend):
    name = "nccl"
    collectives = (
        *("allreduce", "allgather", "reduce_scatter", "broadcast", "reduce"),
        *("alltoall", "sendrecv"),
    )
    other_collectives = tuple(AVERAGED)
    # torch always reduces and broadcasts in place, so those are the usual calls.
    in_place_collectives = ("allgather", "reduce_scatter", "reduce_scatter_avg")

    def __init__(
        self,
        spec: Spec,
        launcher: Launcher,
        work: Path,
        demands: Sequence[Demand] | None,
        jobs: Mapping[Scale, Scale],
    ) -> None:
        dtypes = (demand.dtype for demand in demands or () if demand.dtype in DTYPE_BYTES)
        if "dtype" not in spec.model_fields_set and (costliest := next(dtypes, None)):
            spec = spec.model_copy(update={"dtype": costliest})
        self.element_bytes, self.in_host_memory = DTYPE_BYTES[spec.dtype], spec.device == "cpu"
        self._other_dtype = "bfloat16" if self.element_bytes == 4 else "float32"
        self.other_element_bytes = DTYPE_BYTES[self._other_dtype]
        self.is_loopback = spec.share_gpu or spec.device == "cpu"
        if not self.is_loopback:
            self.default_sizes, self.bytes_per_s = "1KiB:1GiB", _GPU_BYTES_PER_S
        self._local_gpus = _local_gpus(spec, launcher)
        self._job_scales: dict[Scale, Scale] = {}
        super().__init__(spec, launcher, work, demands, {})
        own = self._shapes if demands is None else {s: self._job_scale(s) for s in self.scales}
        self._job_scales = {**own, **jobs}
        self.scales = sorted(self._job_scales)

    @classmethod
    def is_detected(cls, spec: Spec, launcher: Launcher) -> bool:
        cluster = launcher.cluster
        has_gpus = cluster.gpus_per_node or cluster.hosts_per_domain
        if spec.gpu_options() or cluster.launcher in ("torchrun", "pods") or has_gpus:
            return True
        has_torch = bool(cluster.python or importlib.util.find_spec("torch"))
        return has_torch and visible_gpus(launcher.site) >= 2

    def check_space(self) -> None:
        for entry in (entry for entries in self.space.per_call.values() for entry in entries):
            check_name("algorithm", entry.algorithm, ALGORITHMS)
            for name in entry.values("protocol") or [""]:
                check_name("protocol", name, PROTOCOLS)
        for knob in filter(counts_channels, self.space.launch):
            if (value := knob.first_non_integer()) is not None:
                raise InputError(f'{knob.name} cannot be "{value}". Give a whole number.')

    def suggested_ranks(self) -> list[int]:
        return [2, 4] if self.is_loopback else [visible_gpus(self.launcher.site)]

    def grid_scales(self) -> list[Scale]:
        return sorted(self._shapes)

    @cached_property
    def _shapes(self) -> dict[Scale, Scale]:
        """Each communicator's scale, as NCCL sees it, and the job that is launched for it."""
        jobs = super().grid_scales()
        if self.spec.share_gpu:
            return {Scale(nodes=job.ranks, ranks=job.ranks): job for job in jobs}
        shapes = {job: job for job in jobs if "job" in self.spec.shapes}
        for job in jobs:
            node = Scale(nodes=1, ranks=job.ranks // job.nodes)
            if "node" in self.spec.shapes and node.ranks > 1:
                shapes[node] = node
            if "rail" in self.spec.shapes and job.nodes > 1:
                shapes[Scale(nodes=job.nodes, ranks=job.nodes)] = job
        if not shapes:
            remedy = f'"rail" needs 2 nodes, "node" 2 ranks on each. {self.domains or ""}'
            raise InputError("no group has these --shapes.", remedy.rstrip())
        return shapes

    def _job_scale(self, group: Scale) -> Scale:
        """The job for a workload's group. As in training, it runs beside its sibling groups."""
        if self.spec.share_gpu:
            return Scale(nodes=1, ranks=group.ranks)
        full = group.nodes * self.domains.hosts * (self.launcher.cluster.ranks_per_node or 0)
        has_siblings = group.nodes > 1 and full > group.ranks and full % group.ranks == 0
        return Scale(nodes=group.nodes, ranks=full) if has_siblings else group

    def on_hosts(self, scale: Scale) -> Scale:
        return super().on_hosts(self._job_scales.get(scale) or self._job_scale(scale))

    def features(self) -> dict[str, Feature]:
        return planned_features(self)

    def group_count(self, scale: Scale) -> int:
        return self._job_scales[scale].ranks // scale.ranks

    def scale_for(self, demand: Demand) -> Scale:
        if self.spec.share_gpu:
            return Scale(nodes=demand.ranks, ranks=demand.ranks)
        return super().scale_for(demand)

    def obstacle_to(self, scale: Scale) -> str:
        if self.spec.share_gpu:
            fits = scale.ranks <= _MOST_SHARING
            return "" if fits else f"{scale.ranks} ranks are too many for one GPU"
        if self._local_gpus and scale.ranks > self._local_gpus:
            return f"this machine has too few GPUs for {scale}"
        return super().obstacle_to(scale)

    def options(self, scale: Scale) -> "NcclOptions":
        return {
            "dtype": self.spec.dtype,
            "other_dtype": self._other_dtype,
            "groups": self.group_count(scale),
            "probed": [*RULED_COLLECTIVES, *(AVERAGED if self.times_averages() else ())],
        }

    def times_averages(self) -> bool:
        return self.spec.device == "gpu"

    def job(self, scale: Scale, env: Mapping[str, str], *, is_probe: bool = False) -> Job:
        loopback = LOOPBACK_ENV if self.spec.share_gpu else {}
        env = {"AUTOTUNE_DEVICE": self.spec.device, **loopback, **env}
        if "NCCL_TUNER_PLUGIN" not in env:
            env |= self._plugin_without_rules
        if is_probe:
            env |= {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "INIT,ENV,NET,TUNING"}
            env["NCCL_DEBUG_FILE"] = str(self.work / "probe-%p.log")
        return super().job(scale, env)

    @cached_property
    def _plugin_without_rules(self) -> dict[str, str]:
        """Write the plugin with no rules, so that it changes nothing until the worker switches."""
        target = target_for(self.name).for_command([self.launcher.python])
        folder = self.work / "no-rules"
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in target.files([]).items():
            write_atomically(folder / name, content)
        return target.settings(folder, self.launcher.site)

    def cost_s(self, size: int, call_us: float, thorough: bool) -> float:
        effort = effort_for(call_us, thorough)
        delay_us = (effort.calls + 1) * _DELAY_US if self.spec.device == "gpu" else 0
        # Even a long call has an untimed one before it.
        block_us = delay_us + _SIDE_CALLS_US + (0 if effort.warm_up else call_us)
        return super().cost_s(size, call_us, thorough) + effort.rounds * block_us / 1e6

    def probe_scale(self) -> Scale:
        """Choose the most nodes, then the most ranks, so that every GPU's NIC is screened."""
        return max(self.scales, key=lambda scale: (self.on_hosts(scale).nodes, scale))

    def services(self) -> AbstractContextManager[Services]:
        needs_mps = self.spec.share_gpu and self.spec.device == "gpu"
        return private_mps(self.launcher.site) if needs_mps else super().services()

    def explain_failed_start(self, scale: Scale, detail: str) -> AutotuneError:
        if "No module named 'torch" in detail:
            return InputError(f"{self.launcher.python} has no torch.", _INSTALL_TORCH)
        if "RocmError" in detail:
            return _refusal_of_rccl(self.launcher)
        if "NoGpuError" in detail:
            return InputError(f"{self.launcher.python}'s torch finds no GPU.", _INSTALL_TORCH)
        if "connectFullMesh" in detail or "Unable to find address for" in detail:
            return InputError(
                f"gloo, which carries the worker's barriers, could not connect: {detail}.",
                'Set GLOO_SOCKET_IFNAME, under "env" in the cluster file, to an interface by '
                "which all nodes reach each other.",
            )
        if found := re.search(r"PluginError: (\S+) \((\w+)\): (.+)", detail):
            return self._unloadable_plugin(*found.groups())
        return super().explain_failed_start(scale, detail)

    def _unloadable_plugin(self, node: str, architecture: str, reason: str) -> InputError:
        # The loader's own reason is that a library of another architecture does not exist.
        built = built_for(target_for(self.name).files([]).values())
        if built and built != architecture:
            return InputError(wrong_architecture(built, node, architecture))
        return InputError(
            f"{node} cannot load the tuner plugin: {reason}.",
            "Give --out a folder that every node can load libraries from.",
        )

    def runner(self, dispatcher: Dispatcher, facts: Facts) -> NcclRunner:
        runner = NcclRunner(self, dispatcher, facts)
        takes_plugin = self.spec.device == "gpu" and version_tuple(facts.library) >= MIN_VERSION
        if takes_plugin and not any(runner.own["offered"].values()):
            raise AutotuneError(
                f"{facts.library} did not load the tuner plugin. Its reason is in the lines that "
                f"mention TUNER in {self.work}/probe-*.log."
            )
        for log in self.work.glob("probe-*.log"):
            log.unlink()
        self.check_nodes(self.probe_scale(), runner.own["nodes"])
        return runner

    def check_nodes(self, scale: Scale, counted: int) -> None:
        """Stop if NCCL told the plugin another node count, since no rule would then match."""
        if counted < 1 or counted == scale.nodes:
            return
        hosts = self.on_hosts(scale).nodes
        if counted > hosts:
            remedy = "Give the ranks of a host one host name and one NCCL_HOSTID."
        elif self.domains:
            remedy = (
                f"The cluster file says that each {self.domains.hosts} hosts in a row share an "
                f'NVLink domain. Correct "{DOMAIN_KEY}", the order of the hosts or the allocation.'
            )
        else:
            likely = f" ({hosts // counted} here)" if hosts % counted == 0 else ""
            remedy = (
                "It counts the hosts of an NVLink domain as one node. In the cluster file, set "
                f'"{DOMAIN_KEY}" to how many hosts in a row share one{likely}.'
            )
        raise MismatchError(
            f"NCCL counts {plural(counted, 'node')} on {plural(hosts, 'host')}, so no rule for "
            f"{scale} would apply. {remedy}"
        )


def _refusal_of_rccl(launcher: Launcher) -> InputError:
    return InputError(f"{launcher.python}'s torch is built for ROCm. {ON_ROCM}.", ROCM_REMEDY)


def _local_gpus(spec: Spec, launcher: Launcher) -> int | None:
    """Count this machine's GPUs if the ranks run on them, and refuse too few."""
    if spec.device == "cpu" or launcher.hosts():
        return None
    if uses_rccl([launcher.python], launcher.site):
        raise _refusal_of_rccl(launcher)
    if not (gpus := visible_gpus(launcher.site)):
        raise InputError(
            "this machine shows no GPU.",
            "Run this on a GPU node, name nodes with --cluster, or tune MPI with "
            "--backend openmpi.",
        )
    if (ranks := max(spec.ranks, default=2)) > gpus and not spec.share_gpu:
        raise InputError(
            f"{ranks} ranks need as many GPUs, and this machine shows {plural(gpus, 'GPU')}.",
            "Ask for fewer, or try it out on one with --share-gpu.",
        )
    return gpus


BACKEND = NcclBackend
