"""A batch's way to the worker and back: its plan, its time limits, and who was running last."""

import os
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from autotune.backends import remote
from autotune.backends.base import Batch, BrokenLaunchError, Trial
from autotune.core.cell import Cell, Scale
from autotune.core.config import Config
from autotune.core.spec import Spec
from autotune.launchers.base import Job, Launcher

_START_LIMIT_S, _LEAST_START_LIMIT_S = 300.0, 30.0


@dataclass(frozen=True, kw_only=True)
class Request:
    """A batch, and all that only its backend can say about launching it."""

    batch: Batch
    job: Job
    plan_path: Path
    library: str
    """The version that every rank must load. The first launch has none, and asks for facts."""
    options: Mapping[str, Any]
    setting: Callable[[Cell, Config, bool], dict[str, Any]]
    """An arm of a trial in the worker's terms."""
    launch_s: float
    connect_s: float = 0.0
    in_host_memory: bool = True


@dataclass
class Conversation:
    spec: Spec
    launcher: Launcher
    work: Path
    _launches: int = 0
    _overheads_s: dict[Scale, list[float]] = field(default_factory=lambda: defaultdict(list))

    def next_plan_path(self) -> Path:
        self._launches += 1
        return self.work / f"plan-{os.getpid()}-{self._launches}.json"

    def overhead_s(self, scale: Scale) -> float:
        """What a launch has taken besides measuring. Other scales stand in for a new one."""
        if seen := self._overheads_s.get(scale):
            return statistics.median(seen)
        return 1.2 * max(map(statistics.median, self._overheads_s.values()), default=0)

    def more_budget_waits_longer(self) -> bool:
        """Whether the budget is what limits the wait for a first launch."""
        return self.spec.budget < _START_LIMIT_S

    def events(self, request: Request) -> Iterator[remote.Event]:
        batch, job, plan_path = request.batch, request.job, request.plan_path
        command, expected = self.launcher.command(job), self._expected_report(job)
        remote.write_plan(plan_path, self._plan(request, expected))
        started, measuring_s = time.monotonic(), 0.0
        ready_at: float | None = None
        trial: Trial | None = None
        arm: int | None = None

        def patience_s() -> float:
            return self._hang_s(request, trial) if trial else self._start_limit_s(request)

        try:
            env, log_path = self.launcher.environment(job), plan_path.with_suffix(".log")
            for event in remote.watch(command, env, log_path, patience_s, batch.seconds_left):
                if event["event"] == "hello":
                    library = {"library": request.library} if request.library else {}
                    remote.check_hello(event, job.scale, library | expected)
                elif event["event"] == "running":
                    trial, arm = batch.trials[event["trial"]], event["arm"]
                    ready_at = ready_at or time.monotonic()
                elif event["event"] == "results":
                    arm = None
                    measuring_s += sum(result["cost_s"] for result in event["arms"])
                yield event
        except BrokenLaunchError as broken:
            broken.cell = trial.cell if trial else None
            broken.config = trial.arms()[arm][0] if trial and arm is not None else None
            raise
        finally:
            plan_path.unlink(missing_ok=True)
        if batch.seconds_left() > 0:
            self._overheads_s[batch.scale].append(time.monotonic() - started - measuring_s)
        else:
            self._learn_from_late_start(batch.scale, (ready_at or time.monotonic()) - started)

    def _learn_from_late_start(self, scale: Scale, start_s: float) -> None:
        """Or every launch of a scale that starts slowly would be cut off like this one."""
        believed_s = self.overhead_s(scale)
        if start_s > believed_s > 0:
            # One start that got stuck must not price the scale out of the run.
            self._overheads_s[scale].append(min(start_s, 2 * believed_s))

    def _expected_report(self, job: Job) -> dict[str, str]:
        ours = [Path(v) for v in job.env.values() if v.startswith(f"{self.work}/")]
        files = [path for path in ours if path.is_file()]
        expected = remote.expected_report({**self.launcher.cluster.env, **job.env}, files)
        # Launchers put their own folders in front of these.
        return {k: v for k, v in expected.items() if k not in ("PATH", "LD_LIBRARY_PATH")}

    def _plan(self, request: Request, expected: Mapping[str, str]) -> dict[str, Any]:
        batch = request.batch
        return {
            "ranks": request.job.scale.ranks,
            "nodes": request.job.scale.nodes,
            "probe": not request.library,
            "options": request.options,
            "seed": batch.seed,
            "seconds": min(batch.seconds_left() - request.launch_s, 1e9),
            "hang_s": _START_LIMIT_S,
            "thorough": batch.thorough,
            "under_load": self.spec.under_load,
            "in_host_memory": request.in_host_memory,
            "keep": self.spec.keep,
            "check_env": [name for name in expected if not name.startswith("/")],
            "check_files": [name for name in expected if name.startswith("/")],
            "trials": [
                {
                    "collective": trial.cell.collective,
                    "bytes": trial.cell.bytes,
                    "careful": trial.careful,
                    "hang_s": self._hang_s(request, trial),
                    "settings": [request.setting(trial.cell, *arm) for arm in trial.arms()],
                }
                for trial in batch.trials
            ],
        }

    def _hang_s(self, request: Request, trial: Trial) -> float:
        """Long enough for a slow candidate, and short enough that a hang cannot eat the budget."""
        share_s = min(max(self.spec.budget / 20, 3.0), 60.0)
        return share_s + 5 * trial.expected_s + request.connect_s

    def _start_limit_s(self, request: Request) -> float:
        if request.launch_s:
            return max(_LEAST_START_LIMIT_S, 10 * request.launch_s)
        # A first launch that takes the whole budget leaves nothing to measure in.
        return min(max(self.spec.budget, _LEAST_START_LIMIT_S), _START_LIMIT_S)
