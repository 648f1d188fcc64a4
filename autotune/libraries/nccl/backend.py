"""Live NCCL, through torch.distributed and our tuner plugin."""

import math
import os
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from autotune.backends import grid
from autotune.backends.base import Batch, Demand
from autotune.backends.live import LiveBackend
from autotune.core.cell import Cell, Scale
from autotune.core.conditions import DTYPE_BYTES, as_conditions
from autotune.core.config import Config
from autotune.core.errors import AutotuneError, InputError, not_known, plural
from autotune.core.files import write_atomically
from autotune.core.space import LaunchKnob
from autotune.core.spec import Spec
from autotune.core.system import System, version_tuple
from autotune.launchers.base import Job, Launcher
from autotune.libraries.nccl.rules import ALGORITHMS, MIN_VERSION, PROTOCOLS, RULED_COLLECTIVES
from autotune.libraries.nccl.shared_gpu import LOOPBACK_ENV, private_mps
from autotune.profile.targets import target_for

_MOST_SHARING = 16
_LEAST_CONNECT_S = 20.0
_INSTALL_TORCH = 'Use the Python of your training job, or install torch: pip install "torch>=2.4"'


def visible_gpus(site: Mapping[str, str]) -> int:
    if "CUDA_VISIBLE_DEVICES" in site:
        return sum(
            name.strip() not in ("", "-1") for name in site["CUDA_VISIBLE_DEVICES"].split(",")
        )
    if (smi := shutil.which("nvidia-smi", path=site.get("PATH"))) is None:
        return 0
    try:
        listed = subprocess.run([smi, "-L"], capture_output=True, text=True, timeout=20).stdout
    except (OSError, subprocess.TimeoutExpired):
        return 0
    return sum(line.startswith("GPU ") for line in listed.splitlines())


class Nccl(LiveBackend):
    name = "nccl"
    collectives = (
        "allreduce",
        "allgather",
        "reduce_scatter",
        "broadcast",
        "reduce",
        "alltoall",
        "sendrecv",
    )
    other_collectives = ()
    default_sizes = "1KiB:256MiB"

    def __init__(self, spec: Spec, launcher: Launcher, work: Path) -> None:
        super().__init__(spec, launcher, work)
        self.element_bytes = DTYPE_BYTES[spec.dtype]
        self.in_host_memory = spec.device == "cpu"
        if spec.share_gpu or spec.device == "cpu":
            self.default_sizes = grid.DEFAULT_SIZES
        self._resources = ExitStack()
        self._env = {"AUTOTUNE_DEVICE": spec.device, **(LOOPBACK_ENV if spec.share_gpu else {})}
        self._offered: dict[tuple[str, int, int], int] = {}
        self._own_choice: dict[Cell, Config] = {}
        self._layouts = self._lay_out()

    def check_space(self) -> None:
        for entry in (entry for entries in self.space.per_call.values() for entry in entries):
            names: list[tuple[str, str, tuple[str, ...]]] = [
                ("algorithm", entry.algorithm, ALGORITHMS)
            ]
            names += [("protocol", name, PROTOCOLS) for name in entry.protocol or [""]]
            for kind, name, known in names:
                if name not in known:
                    raise InputError(not_known(kind, name, known))

    def suggested_ranks(self) -> list[int]:
        if self.spec.share_gpu or self.spec.device == "cpu":
            return [2, 4]
        return [visible_gpus(self.launcher.site)]

    def _lay_out(self) -> dict[Scale, Scale]:
        """Each communicator's shape, as NCCL sees it, and the job that is launched for it."""
        if self.spec.device == "gpu" and not self.launcher.hosts():
            self._check_local_gpus()
        jobs = super().scales()
        if self.spec.share_gpu:
            return {Scale(nodes=job.ranks, ranks=job.ranks): job for job in jobs}
        layouts = {job: job for job in jobs if "job" in self.spec.shapes}
        for job in jobs:
            node = Scale(nodes=1, ranks=job.ranks // job.nodes)
            if "node" in self.spec.shapes and node.ranks > 1:
                layouts[node] = node
            if "rail" in self.spec.shapes and job.nodes > 1:
                layouts[Scale(nodes=job.nodes, ranks=job.nodes)] = job
        if not layouts:
            raise InputError(
                'no group has these --shapes. "rail" needs 2 nodes, "node" 2 ranks on each.'
            )
        return layouts

    def _check_local_gpus(self) -> None:
        gpus = visible_gpus(self.launcher.site)
        if not gpus:
            raise InputError(
                "this machine shows no GPU. Run this on a GPU node, name nodes with --cluster, "
                "or tune MPI with --backend openmpi."
            )
        if (ranks := max(self.spec.ranks, default=2)) > gpus and not self.spec.share_gpu:
            raise InputError(
                f"{ranks} ranks need as many GPUs, and this machine shows {plural(gpus, 'GPU')}. "
                "Ask for fewer, or try it out on one with --share-gpu."
            )

    def scales(self) -> list[Scale]:
        return sorted(self._layouts)

    def adopt(self, demands: Sequence[Demand]) -> dict[Cell, float]:
        dtypes = (demand.dtype for demand in demands if demand.dtype in DTYPE_BYTES)
        if "dtype" not in self.spec.model_fields_set and (costliest := next(dtypes, None)):
            self.spec = self.spec.model_copy(update={"dtype": costliest})
            self.element_bytes = DTYPE_BYTES[costliest]
        weights = super().adopt(demands)
        self._layouts = {cell.scale: self._job_for(cell.scale) for cell in weights}
        return weights

    def run_within(self, jobs: Mapping[Scale, Scale]) -> None:
        self._layouts |= jobs

    def _group_count(self, scale: Scale) -> int:
        return self._layouts[scale].ranks // scale.ranks

    def _job_for(self, group: Scale) -> Scale:
        """A group that takes part of each node runs beside its siblings, as in training."""
        if self.spec.share_gpu:
            return Scale(nodes=1, ranks=group.ranks)
        full = group.nodes * (self.launcher.cluster.ranks_per_node or 0)
        has_siblings = group.nodes > 1 and full > group.ranks and full % group.ranks == 0
        return Scale(nodes=group.nodes, ranks=full) if has_siblings else group

    def scale_for(self, demand: Demand) -> Scale:
        if self.spec.share_gpu:
            return Scale(nodes=demand.ranks, ranks=demand.ranks)
        return super().scale_for(demand)

    def obstacle_to(self, scale: Scale) -> str:
        if self.spec.share_gpu:
            return (
                f"{scale.ranks} ranks are too many for one GPU"
                if scale.ranks > _MOST_SHARING
                else ""
            )
        is_local = self.spec.device == "gpu" and not self.launcher.hosts()
        if is_local and scale.ranks > visible_gpus(self.launcher.site):
            return f"this machine has too few GPUs for {scale}"
        return super().obstacle_to(scale)

    def open(self) -> System:
        if self.spec.share_gpu and self.spec.device == "gpu":
            mps = self._resources.enter_context(private_mps(self.launcher.site))
            self._env |= mps
            if not mps:
                self.notes.append("MPS did not start, so the ranks took turns on the GPU.")
        system = super().open()
        for log in self.work.glob("probe-*.log"):
            log.unlink()
        is_loopback = (
            "loopback" in system.labels or self.spec.share_gpu or self.spec.device == "cpu"
        )
        details = {
            **{key: self.facts[key] for key in ("torch", "network")},
            "dtype": self.spec.dtype,
            **as_conditions({scale: self._group_count(scale) for scale in self._layouts}),
        }
        return replace(
            system,
            labels=("loopback",) * is_loopback,
            cores_per_node=None,
            metadata={**system.metadata, **details},
        )

    def connect_s(self, scale: Scale) -> float:
        """NCCL connects each algorithm on its first use, which can take as long as a launch."""
        return max(_LEAST_CONNECT_S, self.launch_cost_s(scale)) * (self.spec.device == "gpu")

    def uses_sockets(self) -> bool:
        return bool(self.facts["network"] == "Socket")

    def write_files(self) -> None:
        super().write_files()
        # With no rules the plugin changes nothing, and still lets the worker switch.
        target, folder = (
            target_for("nccl").for_command([self.launcher.python]),
            self.work / "no-rules",
        )
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in target.files([]).items():
            write_atomically(folder / name, content)
        self._without_rules = target.settings(folder, self.launcher.site)

    def close(self) -> None:
        self._resources.close()

    def explain_failed_start(self, scale: Scale, detail: str) -> AutotuneError:
        if "No module named 'torch" in detail:
            return InputError(f"{self.launcher.python} has no torch. {_INSTALL_TORCH}")
        if "finds no GPU" in detail:
            return InputError(f"{self.launcher.python}'s torch finds no GPU. {_INSTALL_TORCH}")
        return super().explain_failed_start(scale, detail)

    def fingerprint(self) -> dict[str, str]:
        if self.spec.device == "cpu":
            self.notes.append("This ran on gloo and the CPU, and says nothing about NCCL's speed.")
        elif version_tuple(self.library) < MIN_VERSION:
            self.notes.append(
                f"{self.library} is too old for the tuner plugin, which needs 2.22. Only launch "
                "knobs were tuned: deploy them with `autotune export --format env`."
            )
        elif not any(self.facts["offered"].values()):
            raise AutotuneError(
                f"{self.library} did not load the tuner plugin. Its reason is in the lines that "
                f"mention TUNER in {self.work}/probe-*.log."
            )
        return {"gpu": self.facts["gpu"], "fabric": self.facts["machine"]["fabric"]}

    def offered(self, cell: Cell) -> list[Config]:
        """Until a scale has been launched, what the first launch was offered stands in."""
        offered = self._offered.get(cell.series, self.facts["offered"].get(cell.collective, 0))
        configs = (
            self._capped(config)
            for entry in self.space.per_call.get(cell.collective, [])
            if self.spec.max_channels is None or any(entry.channels)
            for config in entry.configs(cell, self.element_bytes)
        )
        return [
            config
            for config in dict.fromkeys(configs)
            if offered >> _table_index(config) & 1 and config != self._own_choice.get(cell)
        ]

    def features(self) -> set[str]:
        across = any(scale.nodes > 1 for scale in self.scales())
        nvls = _table_index(Config({"algorithm": "nvls", "protocol": "simple"}))
        present = {
            "infiniband": across and self.facts["network"] == "IB",
            "sockets": across and self.facts["network"] == "Socket",
            "several_nics": len(self.facts["machine"]["rdma"]) > 1,
            "nvls": any(offered >> nvls & 1 for offered in self.facts["offered"].values()),
            "point_to_point": any(c.collective not in RULED_COLLECTIVES for c in self.cells()),
        }
        return {name for name, is_present in present.items() if is_present}

    def launch_knobs(self) -> list[LaunchKnob]:
        if self.spec.device == "cpu":
            return []
        most = self.spec.max_channels or math.inf
        knobs = (
            knob.model_copy(update={"values": [v for v in knob.values if int(v) <= most]})
            if knob.name.endswith("_CTAS")
            else knob
            for knob in super().launch_knobs()
        )
        return [knob for knob in knobs if knob.values]

    def _capped(self, config: Config) -> Config:
        if (most := self.spec.max_channels) is None:
            return config
        return Config({**config, "channels": min(int(config.get("channels", most)), most)})

    def setting(self, cell: Cell, config: Config) -> dict[str, Any]:
        algorithm, protocol = divmod(_table_index(config), len(PROTOCOLS))
        return {
            "algorithm": algorithm,
            "protocol": protocol,
            "channels": config.get("channels", 0),
        }

    def what_ran(self, cell: Cell, config: Config, said: Mapping[str, Any]) -> Config | None:
        if not said or said["algorithm"] < 0:
            return None
        names = {
            "algorithm": ALGORITHMS[said["algorithm"]],
            "protocol": PROTOCOLS[said["protocol"]],
        }
        ran = Config(names | ({"channels": said["channels"]} if said["channels"] > 0 else {}))
        if not config:
            self._offered[cell.series] = self._offered.get(cell.series, 0) | said["offered"]
            self._own_choice[cell] = ran
        return ran

    def options(self, batch: Batch) -> dict[str, Any]:
        groups = self._group_count(batch.scale)
        return {"dtype": self.spec.dtype, "groups": groups, "probe": list(RULED_COLLECTIVES)}

    def job(self, batch: Batch, plan_path: Path) -> Job:
        job = super().job(batch, plan_path)
        env = {**self._env, **job.env}
        if "NCCL_TUNER_PLUGIN" not in env:
            env |= self._without_rules
        if not self.facts:
            log = self.work / "probe-%p.log"
            env |= {
                "NCCL_DEBUG": "INFO",
                "NCCL_DEBUG_SUBSYS": "INIT,ENV,TUNING",
                "NCCL_DEBUG_FILE": os.fspath(log),
            }
        return replace(job, scale=self._layouts[batch.scale], env=env)


def _table_index(config: Config) -> int:
    """A configuration's place in NCCL's table of costs."""
    algorithm, protocol = str(config["algorithm"]), str(config["protocol"])
    return ALGORITHMS.index(algorithm) * len(PROTOCOLS) + PROTOCOLS.index(protocol)
