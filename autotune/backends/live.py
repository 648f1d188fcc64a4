"""What all live backends share: cells, knobs, and the worker's answers as measurements."""

import logging
import math
import socket
import time
from abc import abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from autotune.backends import grid, remote
from autotune.backends.base import (
    Backend,
    Batch,
    BrokenLaunchError,
    Demand,
    LaunchForecast,
    Runner,
)
from autotune.backends.conversation import Conversation, Request
from autotune.backends.open_knobs import OpenKnobs
from autotune.core.cell import Cell, Scale, nearest_cell
from autotune.core.config import Config
from autotune.core.environment import for_the_record
from autotune.core.errors import AutotuneError, InputError
from autotune.core.measurement import Measurement, Status
from autotune.core.screen import screen_warnings
from autotune.core.space import LaunchKnob, load_space
from autotune.core.spec import Spec
from autotune.core.system import System
from autotune.core.version import VERSION
from autotune.launchers.base import Job, Launcher
from autotune.profile.deployment import deploy
from autotune.worker import library as settings
from autotune.worker.effort import effort_for

_LOG = logging.getLogger(__name__)
_CHECK_BYTES_PER_S = 2e9
_BLOCK_OVERHEAD_US = 60
_ONLY_BETWEEN_NODES = frozenset({"network", "han", "infiniband", "sockets"})
# Sizes that are no multiple of this take slower paths, which would mislead the search.
_ALIGNMENT_BYTES = 16


class LiveBackend(Backend, Runner):
    notes: list[str]
    collectives: ClassVar[tuple[str, ...]]
    """What is tuned unless the spec says otherwise."""
    other_collectives: ClassVar[tuple[str, ...]] = ("sendrecv",)
    default_sizes = grid.DEFAULT_SIZES
    element_bytes = 4
    in_host_memory = True

    def __init__(self, spec: Spec, launcher: Launcher, work: Path) -> None:
        self.notes = []
        self.is_stopped: Callable[[], bool] = lambda: False
        self._weights: dict[Cell, float] | None = None
        self.spec, self.launcher, self.work = spec, launcher, work.absolute()
        self.space = load_space(self.name, spec.space)
        if self.space.library != self.name:
            raise InputError(
                f"{spec.space} is for {self.space.library}. Give one for {self.name}."
            )
        try:
            self.check_space()
        except InputError as error:
            raise InputError(f"{spec.space}: {error}") from None
        self.facts: dict[str, Any] = {}
        self.library = ""
        self._knobs = OpenKnobs(self.space, spec, launcher)
        self._conversation = Conversation(spec, launcher, self.work)
        self._adopted: list[Cell] = []
        known = (*self.collectives, *self.other_collectives)
        if unknown := [name for name in spec.collectives if name not in known]:
            raise InputError(f"{self.name} has no {unknown[0]}. Use any of: {', '.join(known)}.")

    @abstractmethod
    def check_space(self) -> None:
        """Refuse names in the search space that no version of the library has."""

    @abstractmethod
    def suggested_ranks(self) -> list[int]:
        """Rank counts for one node when the user names none."""

    @abstractmethod
    def options(self, batch: Batch) -> dict[str, Any]:
        """What the worker's library is configured with."""

    @abstractmethod
    def setting(self, cell: Cell, config: Config) -> dict[str, Any]:
        """A candidate in the worker's terms."""

    @abstractmethod
    def fingerprint(self) -> dict[str, str]:
        """Check `facts`, and say what besides the library must stay the same."""

    @abstractmethod
    def offered(self, cell: Cell) -> list[Config]:
        """The configurations of the search space that the library can run in a cell."""

    @abstractmethod
    def features(self) -> set[str]:
        """What this run uses, in the words of a launch knob's `when`."""

    def candidates(self, cell: Cell) -> list[Config]:
        return [config for config in self.offered(cell) if self._knobs.allow(config)]

    def launch_knobs(self) -> list[LaunchKnob]:
        features = self.features() | (
            {"network"} if any(s.nodes > 1 for s in self.scales()) else set()
        )
        knobs = self._knobs.launch_knobs()
        return [k for k in knobs if k.is_in(self.library) and features.issuperset(k.when)]

    def _note_skipped_knobs(self) -> None:
        usable = {knob.name.lower() for knob in self.launch_knobs()}
        usable |= {
            knob for cell in self.cells() for config in self.candidates(cell) for knob in config
        }
        if skipped := [name for name in self.spec.knobs if name.lower() not in usable]:
            self.notes.append(
                f"Skipped {', '.join(skipped)}: {self.library} lacks it, it cannot matter here, "
                "or the site has fixed it."
            )
        elif pinned := self._knobs.pinned():
            own = list(dict.fromkeys(pinned.values()))
            what = "that was" if own == list(pinned) else f"{' and '.join(pinned)} were"
            self.notes.append(f"The site sets {', '.join(own)}, so {what} not searched.")

    def resize(self, cell: Cell, size: int) -> Cell | None:
        return nearest_cell(cell.collective, cell.scale, size, _ALIGNMENT_BYTES)

    def what_ran(self, cell: Cell, config: Config, said: Mapping[str, Any]) -> Config | None:
        """Take in what the library said of a call, for a library that says anything."""
        return None

    def adopt(self, demands: Sequence[Demand]) -> dict[Cell, float]:
        weights: dict[Cell, float] = defaultdict(float)
        for demand in demands:
            scale = self.scale_for(demand)
            if demand.collective not in (*self.collectives, *self.other_collectives):
                lack = f"{self.name} has no {demand.collective}"
            elif demand.bytes > grid.MAX_LIVE_BYTES:
                lack = "8 GiB and more cannot be measured"
            else:
                lack = self.obstacle_to(scale)
            if not lack:
                weights[
                    nearest_cell(demand.collective, scale, demand.bytes, self.element_bytes)
                ] += demand.weight
            elif (note := f"Left out part of the workload: {lack}.") not in self.notes:
                self.notes.append(note)
        self._adopted = sorted(weights)
        self._weights = dict(sorted(weights.items()))
        return dict(weights)

    def scale_for(self, demand: Demand) -> Scale:
        if demand.nodes is None and self.launcher.max_nodes() > 1:
            raise InputError(
                f"the workload does not say how many nodes its groups of {demand.ranks} ranks "
                'span. Give --nodes, or "ranks_per_node" in the cluster file.'
            )
        return Scale(nodes=demand.nodes or 1, ranks=demand.ranks)

    def obstacle_to(self, scale: Scale) -> str:
        """Why a scale cannot be launched here, if it cannot."""
        per_node = self.launcher.cluster.ranks_per_node or scale.ranks
        if scale.nodes > self.launcher.max_nodes() or scale.ranks > scale.nodes * per_node:
            return f"the launcher cannot reach {scale}"
        return f"{scale} cannot be spread evenly" if scale.ranks % scale.nodes else ""

    def scales(self) -> list[Scale]:
        if self._adopted:
            return sorted({cell.scale for cell in self._adopted})
        per_node = self.launcher.cluster.ranks_per_node
        return grid.scales_for(
            self.spec, self.launcher.max_nodes(), per_node, self.suggested_ranks()
        )

    def cells(self) -> list[Cell]:
        if self._adopted:
            return self._adopted
        collectives = self.spec.collectives or self.collectives
        return grid.cells_for(
            self.spec.sizes or self.default_sizes, collectives, self.scales(), self.element_bytes
        )

    def write_files(self) -> None:
        """Put what every launch reads where the ranks can find it."""
        self.work.mkdir(parents=True, exist_ok=True)
        remote.write_worker(self.work / "worker.pyz")

    def uses_sockets(self) -> bool:
        """Whether traffic between nodes is known to go over TCP."""
        return False

    def seconds_allowed(self) -> float:
        left_s = self.launcher.seconds_left()
        if left_s is None:
            return math.inf
        # Enough to end the ranks and write the results, even on a slow file system.
        return left_s - min(max(0.1 * left_s, 10), 120)

    def most_candidates(self, cell: Cell) -> int:
        entries = self.space.per_call.get(cell.collective, [])
        allowed = (entry for entry in entries if self.spec.assume_commutative or not entry.hazards)
        configs = (c for entry in allowed for c in entry.configs(cell, self.element_bytes))
        return sum(map(self._knobs.allow, configs))

    def forecast(self, scale: Scale) -> LaunchForecast:
        self.write_files()
        job = self.job(
            Batch(scale=scale, trials=[], seconds_left=lambda: 0), self.work / "plan.json"
        )
        across = _ONLY_BETWEEN_NODES if scale.nodes == 1 else frozenset()
        knobs = [k.name for k in self._knobs.launch_knobs() if not across.intersection(k.when)]
        # A few seconds on one machine, growing to half a minute on a thousand ranks.
        launch_s = (6 if job.uses_torch else 2) + (
            0.7 * math.sqrt(job.scale.ranks) if job.scale.nodes > 1 else 0
        )
        return LaunchForecast(
            command=self.launcher.command(job), launch_s=launch_s, launch_knobs=knobs
        )

    def weights(self) -> dict[Cell, float]:
        return dict.fromkeys(self.cells(), 1.0) if self._weights is None else self._weights

    def run_within(self, jobs: Mapping[Scale, Scale]) -> None:
        if jobs:
            raise InputError(
                f'{self.name} runs no groups side by side. Remove "concurrent_groups".'
            )

    @contextmanager
    def start(self, is_stopped: Callable[[], bool] = lambda: False) -> Iterator[Runner]:
        self.is_stopped = is_stopped
        with closing(self):
            self.system = self.open()
            yield self

    def close(self) -> None:
        """Release whatever `open` took."""

    def open(self) -> System:
        self.write_files()
        scales, hosts = self.scales(), []
        # The widest launch shows the transport between nodes, and lets all of them be screened.
        scale = max(scales, key=lambda scale: (scale.nodes, -scale.ranks))
        probe = Batch(
            scale=scale,
            trials=[],
            seconds_left=lambda: -math.inf if self.is_stopped() else math.inf,
        )
        try:
            for event in self._events(probe):
                if event["event"] == "hello":
                    self.library, hosts = event["reports"][0]["report"]["library"], event["hosts"]
                elif event["event"] == "facts":
                    self.facts = event
        except BrokenLaunchError as broken:
            detail = broken.detail
            if broken.status is Status.HUNG and self._conversation.more_budget_waits_longer():
                detail += ". If it only starts slowly, give a larger --budget."
            raise self.explain_failed_start(scale, detail) from None
        if not self.facts:
            raise AutotuneError("stopped during the first launch, so nothing was measured.")
        cores = self.launcher.cores_per_node()
        oversubscribed = cores is not None and any(s.ranks > s.nodes * cores for s in scales)
        fingerprint = {"library": self.library, **self.fingerprint()}
        self._note_skipped_knobs()
        if self.spec.under_load:
            self.notes.append(
                "Each time is of a collective and as much concurrent compute, together."
            )
        for warning in screen_warnings(self.facts["screen"], self.uses_sockets()):
            _LOG.warning("%s", warning)
            self.notes.append(warning)
        return System(
            name=self.launcher.cluster.name or socket.gethostname(),
            backend=self.name,
            fingerprint=fingerprint,
            labels=("loopback",) * self.launcher.cluster.loopback
            + ("oversubscribed",) * oversubscribed,
            cores_per_node=cores,
            metadata={
                "hosts": list(dict.fromkeys(hosts)),
                "placement": dict(Counter(hosts)),
                **self.facts["machine"],
                "autotune": VERSION,
                "launcher": self.launcher.cluster.launcher,
                "environment": for_the_record(self.launcher.site),
                **({"screen": self.facts["screen"]} if self.facts["screen"] else {}),
            },
        )

    def explain_failed_start(self, scale: Scale, detail: str) -> AutotuneError:
        return AutotuneError(f"could not start {scale}: {detail}")

    def clock_s(self) -> float:
        return time.monotonic()

    def cost_s(self, size: int, call_us: float, thorough: bool) -> float:
        effort = effort_for(call_us, thorough)
        block_us = (effort.calls + effort.warm_up) * 1.5 * call_us + _BLOCK_OVERHEAD_US
        return (effort.rounds * block_us + 2 * call_us) / 1e6 + size / _CHECK_BYTES_PER_S

    def launch_cost_s(self, scale: Scale) -> float:
        return self._conversation.overhead_s(scale)

    def connect_s(self, scale: Scale) -> float:
        """How long a configuration's first call may take to set up its connections."""
        return 0.0

    def launch(self, batch: Batch) -> Iterator[list[Measurement]]:
        for event in self._events(batch):
            if event["event"] == "results":
                trial = batch.trials[event["trial"]]
                yield [
                    self._measurement(trial.cell, config, control, result)
                    for (config, control), result in zip(trial.arms(), event["arms"], strict=False)
                ]

    def job(self, batch: Batch, plan_path: Path) -> Job:
        env = {name: str(value) for name, value in batch.env.items()}
        if batch.deployed:
            site = self.launcher.site
            env |= deploy(
                batch.deployed,
                site,
                nodes=batch.scale.nodes,
                folder=self.work,
                command=[self.launcher.python],
            ).env
        arguments = [str(self.work / "worker.pyz"), self.name, str(plan_path)]
        return Job(library=self.name, scale=batch.scale, arguments=arguments, env=env)

    def _events(self, batch: Batch) -> Iterator[remote.Event]:
        plan_path = self._conversation.next_plan_path()
        request = Request(
            batch=batch,
            job=self.job(batch, plan_path),
            plan_path=plan_path,
            library=self.library if self.facts else "",
            options=self.options(batch),
            setting=partial(self._arm, batch),
            launch_s=self.launch_cost_s(batch.scale),
            connect_s=self.connect_s(batch.scale),
            in_host_memory=self.in_host_memory,
        )
        return self._conversation.events(request)

    def _arm(self, batch: Batch, cell: Cell, config: Config, control: bool) -> dict[str, Any]:
        if not config:
            return settings.CONTROL if control else settings.DEFAULT
        if "reference" in config:
            return dict(config)
        return settings.DEPLOYED if batch.deployed else self.setting(cell, config)

    def _measurement(
        self, cell: Cell, config: Config, control: bool, result: Mapping[str, Any]
    ) -> Measurement:
        return Measurement(
            cell=cell,
            config=config,
            control=control,
            status=Status(result["status"]),
            time_us=result.get("time_us"),
            p25_us=result.get("p25_us"),
            p75_us=result.get("p75_us"),
            n_samples=result.get("n_samples", 0),
            cost_s=result["cost_s"],
            ran=self.what_ran(cell, config, result["ran"]),
            detail=result["detail"],
            raw=result.get("raw"),
        )
