"""The layout of a live run: its cells, its jobs and their costs, all known before any launch."""

import math
import time
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from autotune.backends import dispatch, grid, remote
from autotune.backends.base import Backend, BrokenLaunchError, Demand, LaunchForecast, Runner
from autotune.backends.dispatch import Dispatcher, Services
from autotune.backends.knobs import Feature, SearchableKnobs
from autotune.backends.probe import Facts, probe
from autotune.core.cell import REDUCING, Cell, Scale, nearest_cell
from autotune.core.domains import NO_DOMAINS
from autotune.core.errors import AutotuneError, InputError
from autotune.core.ladder import first_cells
from autotune.core.measurement import Status
from autotune.core.screen import with_domains
from autotune.core.space import LaunchKnob, load_space
from autotune.core.spec import Spec
from autotune.launchers.base import Job, Launcher, local_cores
from autotune.worker.protocol import effort_for

_BLOCK_OVERHEAD_US = 60
_ONLY_BETWEEN_NODES = frozenset({"network", "han", "infiniband", "sockets"})


class LiveBackend(Backend):
    """A library's `backend` module names its subclass `BACKEND`."""

    collectives: ClassVar[tuple[str, ...]]
    """What is tuned unless the spec says otherwise."""
    other_collectives: ClassVar[tuple[str, ...]] = ("sendrecv",)
    default_sizes = grid.DEFAULT_SIZES
    in_place_collectives: ClassVar[tuple[str, ...]] = ()
    """Those that have an in-place form besides the usual one, and follow rules in it."""
    element_bytes = 4
    other_element_bytes: int | None = None
    """The element size of the worker's other type, if it has one."""
    in_host_memory = True

    def __init__(
        self,
        spec: Spec,
        launcher: Launcher,
        work: Path,
        demands: Sequence[Demand] | None,
        jobs: Mapping[Scale, Scale],
    ) -> None:
        self.spec, self.launcher, self.work = spec, launcher, work.absolute()
        self.domains = NO_DOMAINS if spec.share_gpu else launcher.cluster.domains(self.name)
        if self.domains and not launcher.is_submitted_later:
            self.domains.even([launcher.max_nodes()])
        self.space = load_space(self.name, spec.space)
        try:
            self.check_space()
        except InputError as error:
            raise InputError(f"{spec.space}: {error}") from None
        self.searchable = SearchableKnobs(self.space, spec, launcher)
        known = (*self.collectives, *self.other_collectives)
        if unknown := [name for name in spec.collectives if name not in known]:
            raise InputError(
                f"{self.name} has no {unknown[0]}.",
                f"Use any of: {', '.join(known)}.",
                key="collectives",
            )
        if jobs:
            raise InputError(
                f"{self.name} runs no groups side by side.", 'Remove "concurrent_groups".'
            )
        if demands is None:
            sizes, names = spec.sizes or self.default_sizes, spec.collectives or self.collectives
            most = grid.MAX_RANGE_CELLS if spec.has_range else grid.MAX_CELLS
            cells = grid.cells_for(sizes, names, self.grid_scales(), self.element_bytes, most)
            self._weights = dict.fromkeys(cells, 1.0)
        else:
            self._weights, self.notes = self._workload_cells(demands)
        self.scales = sorted({cell.scale for cell in self._weights})

    @classmethod
    def is_detected(cls, spec: Spec, launcher: Launcher) -> bool:
        """Whether this is the library to tune when the user names none."""
        return False

    def check_space(self) -> None:
        """Refuse names in the search space that no version of the library has."""

    def suggested_ranks(self) -> list[int]:
        """Rank counts for one node when the user names none."""
        cores = local_cores()
        return [2, 4] if cores <= 4 else [cores // 2, cores]

    def features(self) -> Mapping[str, Feature]:
        """The features for a search space's `when` that are known without a launch."""
        return {}

    def options(self, scale: Scale) -> Mapping[str, Any]:
        """What the library's worker half is configured with."""
        return {}

    @abstractmethod
    def runner(self, dispatcher: Dispatcher, facts: Facts) -> Runner:
        """Build the runner, or refuse a system that cannot be tuned."""

    def weights(self) -> dict[Cell, float]:
        return self._weights

    def cells(self) -> list[Cell]:
        return first_cells(self._weights, self.spec.has_range)

    def is_tuned(self, collective: str | None) -> bool:
        """Whether the run may change the collective that a launch knob is tied to, if any."""
        if collective in REDUCING and self.spec.keep_reductions:
            return False
        return not collective or any(cell.collective == collective for cell in self._weights)

    def grid_scales(self) -> list[Scale]:
        """The scales that the spec asks for, whose --nodes counts hosts."""
        hosts, per_host = self.launcher.max_nodes(), self.launcher.cluster.ranks_per_node
        jobs = grid.scales_for(self.spec, hosts, per_host, self.suggested_ranks())
        even = self.domains.even((job.nodes for job in jobs), is_range=self.spec.has_range)
        return sorted(
            {replace(j, nodes=self.domains.nodes(j.nodes)) for j in jobs if j.nodes in even}
        )

    def on_hosts(self, scale: Scale) -> Scale:
        """The hosts and ranks of the launch that measures a scale."""
        return self.domains.on_hosts(scale, self.launcher.cluster.ranks_per_node)

    def _workload_cells(self, demands: Sequence[Demand]) -> tuple[dict[Cell, float], list[str]]:
        """Weight the cell of each call that can be measured here. Note the rest."""
        weights: dict[Cell, float] = defaultdict(float)
        notes: dict[str, None] = {}
        may_average = set()
        for demand in demands:
            scale = self.scale_for(demand)
            if demand.collective not in (*self.collectives, *self.other_collectives):
                obstacle = f"{self.name} has no {demand.collective}"
            elif demand.bytes > grid.MAX_LIVE_BYTES:
                obstacle = "8 GiB and more cannot be measured"
            else:
                obstacle = self.obstacle_to(scale)
            if obstacle:
                notes[f"Left out part of the workload: {obstacle}."] = None
            else:
                name = demand.called(self.other_collectives)
                cell = nearest_cell(name, scale, demand.bytes, self.element_bytes)
                weights[cell] += demand.weight
                if demand.reduction != "sum":
                    may_average.add(cell)
        self.known_sums = weights.keys() - may_average
        return dict(sorted(weights.items())), list(notes)

    def scale_for(self, demand: Demand) -> Scale:
        if demand.nodes is None and self.launcher.max_nodes() > self.domains.hosts:
            raise InputError(
                f"the workload does not say how many nodes its groups of {demand.ranks} ranks "
                'span. Give --nodes, or "ranks_per_node" in the cluster file.',
                key="nodes",
            )
        return Scale(nodes=demand.nodes or 1, ranks=demand.ranks)

    def obstacle_to(self, scale: Scale) -> str:
        """Why a scale cannot be launched here, if it cannot."""
        job = self.on_hosts(scale)
        per_host = self.launcher.cluster.ranks_per_node or job.ranks
        if job.nodes > self.launcher.max_nodes() or job.ranks > job.nodes * per_host:
            return f"the launcher cannot reach {scale}"
        is_uneven = scale.ranks % scale.nodes or job.ranks % job.nodes
        return f"{scale} cannot be spread evenly" if is_uneven else ""

    def job(self, scale: Scale, env: Mapping[str, str], *, is_probe: bool = False) -> Job:
        """The job that measures a scale under these variables. It lacks only its plan's path."""
        worker = str(self.work / remote.WORKER_FILE)
        return Job(library=self.name, scale=self.on_hosts(scale), arguments=[worker], env=env)

    def clock_s(self) -> float:
        return time.monotonic()

    def cost_s(self, size: int, call_us: float, thorough: bool) -> float:
        effort = effort_for(call_us, thorough)
        block_us = (effort.calls + effort.warm_up) * 1.5 * call_us + _BLOCK_OVERHEAD_US
        return (effort.rounds * block_us + 2 * call_us) / 1e6 + size / self.bytes_per_s

    def allocated_nodes(self) -> int:
        return self.domains.nodes(self.allocated_hosts())

    def allocated_hosts(self) -> int:
        if self.launcher.is_submitted_later:
            return max(self.on_hosts(scale).nodes for scale in self.scales)
        return self.launcher.max_nodes()

    def seconds_allowed(self) -> float:
        left_s = self.launcher.seconds_left()
        if left_s is None:
            return math.inf
        # Enough to end the ranks and write the results, even on a slow file system.
        return left_s - min(max(0.1 * left_s, 10), 120)

    def most_candidates(self, cell: Cell) -> int:
        return sum(
            self.searchable.allow(config)
            for entry in self.space.entries(cell.collective)
            if self.spec.assume_commutative or not entry.hazards
            for config in self.space.configs(entry, cell, self.element_bytes)
        )

    @cached_property
    def _planned_knobs(self) -> list[LaunchKnob]:
        """Kept, since it takes a pass over all cells and a plan asks at every scale."""
        absent = {name for name, feature in self.features().items() if not feature}
        knobs = self.searchable.launch_knobs()
        return [k for k in knobs if self.is_tuned(k.collective) and absent.isdisjoint(k.when)]

    def forecast(self, scale: Scale) -> LaunchForecast:
        job = self.job(scale, {}).with_argument(self.work / "plan.json")
        across = _ONLY_BETWEEN_NODES if scale.nodes == 1 else frozenset()
        knobs = [k.name for k in self._planned_knobs if across.isdisjoint(k.when)]
        # A few seconds on one machine, growing to half a minute on a thousand ranks.
        launch_s = 6.0 if job.uses_torch else 2.0
        if job.scale.nodes > 1:
            launch_s += 0.7 * math.sqrt(job.scale.ranks)
        command = self.launcher.command(job)
        return LaunchForecast(command=command, launch_s=launch_s, launch_knobs=knobs)

    def services(self) -> AbstractContextManager[Services]:
        """Start any daemon that the run's launches need, and give the variables that reach it."""
        return nullcontext(Services())

    def probe_scale(self) -> Scale:
        """The widest shows the transport between nodes, and lets all of them be screened."""
        return max(
            self.scales, key=lambda scale: (self.on_hosts(scale).nodes, scale.nodes, -scale.ranks)
        )

    @contextmanager
    def start(self, is_stopped: Callable[[], bool] = lambda: False) -> Iterator[Runner]:
        remote.write_worker(self.work, self.name)
        scale, limit_s = self.probe_scale(), max(self.spec.budget, dispatch.LEAST_START_LIMIT_S)
        with self.launcher.prepared(self.name, limit_s, is_stopped), self.services() as env:
            job = self.job(scale, {}, is_probe=True)
            dispatcher = Dispatcher(self.spec, self.launcher, self.work, self.in_host_memory, env)
            try:
                facts = probe(dispatcher, scale, job, self.options(scale), is_stopped)
            except BrokenLaunchError as broken:
                detail = broken.detail
                if broken.status is Status.HUNG and self.spec.budget < dispatch.START_LIMIT_S:
                    detail += ". If it only starts slowly, give a larger --budget."
                raise self.explain_failed_start(scale, detail) from None
            screen = with_domains(facts.screen, facts.hosts, self.domains)
            yield self.runner(dispatcher, replace(facts, screen=screen))

    def explain_failed_start(self, scale: Scale, detail: str) -> AutotuneError:
        """Make the error for a failed probe. `detail` quotes the ranks' output."""
        return AutotuneError(f"could not start {scale}: {detail}")
