"""Prepare a command so that its ranks trace themselves, and collect their traces."""

from __future__ import annotations

import json
import os
import re
import shutil
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import field
from pathlib import Path

from autotune.core.compat import dataclass
from autotune.core.errors import InputError, plural
from autotune.profile.launch.delivery import site_of
from autotune.workloads import tracer
from autotune.workloads.tracing import mpi_shim, nccl_records
from autotune.workloads.tracing.injection import Variables, inject, write_tracer
from autotune.workloads.tracing.mpi_assumptions import assumptions_of
from autotune.workloads.tracing.mpi_records import (
    MOST_MPI_CALLS,
    RankCalls,
    find_steps,
    kineto_trace,
)
from autotune.workloads.tracing.nccl_records import plan_profiling

SKIP = 2
TORCH_STEPS = 5
MPI_STEPS = 100
_MOST_STEPLESS_CALLS = 1000
# How long waiting ranks hold out for one more, which may count its steps differently.
_PATIENCE_S = 120
# How long a job has to follow its ranks' exit, and ranks to write what they have recorded.
_EXIT_S, _FLUSH_S = 30, 1
# A job on GPUs makes about this many MPI calls at most, if it uses MPI only to find its peers.
_BOOTSTRAP_CALLS = 100
NO_TRACE = (
    "the job left no trace. It must use torch.distributed, NCCL, or the collectives of a "
    "dynamically linked MPI. Every node and container must be able to write to the trace's "
    "folder, and the ranks must get LD_PRELOAD and PYTHONPATH (no python -E, -I or -S). If the "
    "job loads an NCCL older than 2.27, set NCCL_PROFILER_PLUGIN=none to get its log."
) + ("" if mpi_shim.built_shim() else f" {mpi_shim.NOT_BUILT}")


@dataclass(frozen=True, kw_only=True)
class Captured:
    source: str
    """`torch`, `mpi`, `nccl-profiler` or `nccl-log`."""
    files: list[Path]
    further_ranks: int = 0
    """Beyond one for each file, where a process drives several GPUs."""
    world_size: int | None = None
    steps: int = 0
    notes: list[str] = field(default_factory=list)

    @property
    def ranks(self) -> int:
        return len(self.files) + self.further_ranks


class Capture:
    """Run `command` with `env` added inside a `with` block, then call `collect`."""

    def __init__(
        self,
        command: Sequence[str],
        environ: Mapping[str, str],
        folder: Path,
        *,
        steps: int | None = None,
        skip: int = SKIP,
        only_ranks: Collection[int] = (),
        stops: bool = False,
        expected: Mapping[str, str] = {},
    ) -> None:
        self._folder, self._steps, self._skip = folder, steps, skip
        self._only_ranks, self._stops = set(only_ranks), stops
        self._waiting, self._waiting_since = 0, 0.0
        self._expected = expected
        # The tracer travels with the trace, since that folder is the one that all nodes see.
        self._scratch = folder.resolve() / ".tracer"
        if odd := re.search("[:%]", str(self._scratch)):
            raise InputError(
                f'{self._scratch.parent} has a "{odd[0]}", which PYTHONPATH or NCCL would '
                "misread. Choose another folder."
            )
        if os.path.lexists(folder) and (not folder.is_dir() or any(folder.iterdir())):
            raise InputError(f"{folder} exists, and is never overwritten. Choose another --out.")
        self._is_new = not folder.exists()
        site = site_of(command, environ)
        self._profiling = plan_profiling(command, site, self._scratch)
        log = {
            "NCCL_DEBUG": "INFO",
            "NCCL_DEBUG_SUBSYS": "INIT,COLL",
            "NCCL_DEBUG_FILE": str(self._scratch / "nccl.%h.%p.log"),
        }
        if not self._profiling.obstacle:
            log = {}  # It has no bound.
        self._settings = {
            "skip": skip,
            "torch_steps": steps or TORCH_STEPS,
            "most_mpi_calls": MOST_MPI_CALLS,
            "most_stepless_calls": _MOST_STEPLESS_CALLS,
            "nccl_log": {name: (value, site.get(name)) for name, value in log.items()},
        }
        lists = {"PYTHONPATH": str(self._scratch), **mpi_shim.preloading(self._scratch)}
        fixed, search_path, defaults = self._profiling.variables
        self._variables = Variables({**fixed, **log}, {**lists, **search_path}, defaults)
        self.command, self.env, self.warnings = inject(
            command, site, self._variables, self._scratch
        )

    def __enter__(self) -> Capture:
        try:
            write_tracer(self._scratch, ("mpi", "pytorch"), self._settings, self._variables)
            if plugin := self._profiling.plugin:
                shutil.copyfile(plugin, self._scratch / plugin.name)
            if only := self._only_ranks:
                marks = (str(int(rank in only)) for rank in range(max(only) + 1))
                (self._scratch / tracer.ONLY_RANKS).write_text("".join(marks))
            if self._stops:
                (self._scratch / tracer.STOP).touch()
            mpi_shim.install_shim(self._scratch, self._expected)
        except OSError as error:
            raise InputError(
                f"cannot write to {self._folder}: {error.strerror}. "
                "Give a folder that every node can write."
            ) from None
        return self

    def __exit__(self, *_: object) -> None:
        shutil.rmtree(self._scratch, ignore_errors=True)
        if self._is_new and self._folder.is_dir() and not any(self._folder.iterdir()):
            self._folder.rmdir()

    def when_it_stops(self) -> str:
        """Say what --stop waits for, since some jobs never get there."""
        steps, repeats = (self._skip + (self._steps or n) for n in (TORCH_STEPS, MPI_STEPS))
        others = "any other job" if self._profiling.plugin else "an MPI job"
        return (
            f"--stop ends a torch job after {plural(steps, 'optimizer step')}, and {others} once "
            f"its calls have repeated {plural(repeats, 'time')}. If yours does neither, as a "
            "server such as vLLM does not, end it with Ctrl-C. The trace is kept."
        )

    def is_complete(self) -> bool:
        """Whether the running job has recorded all that is wanted."""
        try:
            return self._has_recorded_enough()
        except (OSError, ValueError, LookupError, ArithmeticError):
            return False  # Over NFS, a record that is being written can show any mix of pages.

    def _has_recorded_enough(self) -> bool:
        if (self._scratch / tracer.USES_TORCH).exists():
            return self._all_ranks_wait()
        wanted = self._steps or MPI_STEPS

        def has_enough(record: RankCalls) -> bool:
            steps = find_steps([record], self._skip, wanted + 1)  # Another rank may be behind.
            has_steps = steps is not None and steps[0].numbers.stop > self._skip + wanted
            return has_steps or record.is_cut

        # A process may hold a communicator that it never uses.
        found = map(nccl_records.read_process, self._scratch.glob(nccl_records.FILES))
        if calling := list(filter(None, found)):
            return all(each.has_repeated(self._skip + wanted) for each in calling)
        records = self.mpi_records()
        return bool(records) and all(map(has_enough, records))

    def _all_ranks_wait(self) -> bool:
        marks = [list(map(int, p.name.split(".")[:2])) for p in self._scratch.glob("*.waiting")]
        # A rank that records nothing is there long before one that has a trace to save.
        if len(marks) != self._waiting or not any(self._wants(rank) for rank, _ in marks):
            self._waiting, self._waiting_since = len(marks), time.monotonic()
        is_overdue = time.monotonic() - self._waiting_since > _PATIENCE_S
        return bool(marks) and (len(marks) >= marks[0][1] or is_overdue)

    def _wants(self, rank: int) -> bool:
        return not self._only_ranks or rank in self._only_ranks

    def release(self) -> float:
        """Let waiting ranks exit. Gives the seconds to wait before the job is sent a signal."""
        (self._scratch / tracer.STOP).write_text("now")
        return _EXIT_S if self._waiting else _FLUSH_S

    def collect(self) -> Captured | None:
        of_torch, of_nccl = self._from_torch(), self._from_nccl_profiler()
        both = self._joined(of_torch, of_nccl) if of_torch and of_nccl else None
        # A job on GPUs may use MPI just to find its peers, so that comes last.
        if captured := both or of_torch or of_nccl or self._from_nccl_logs():
            captured.notes.extend(self._set_mpi_aside())
        else:
            captured = self._from_mpi(self.mpi_records(), self._folder)
        if not captured or not (world := captured.world_size):
            return captured
        if captured.ranks < (wanted := sum(map(self._wants, range(world)))):
            captured.notes.append(
                f"only {captured.ranks:,} of {wanted:,} ranks left a trace. "
                f"The others were killed first, or cannot see {self._folder}."
            )
        if (last := max(self._only_ranks, default=0)) >= world:
            captured.notes.append(f"--only-ranks names {last}, but the last rank is {world - 1}.")
        return captured

    def mpi_records(self) -> list[RankCalls]:
        """With the calls outside the kept steps, whichever trace `collect` prefers."""
        return mpi_shim.read_records(self._scratch, list(self._expected))

    def _joined(self, of_torch: Captured, of_nccl: Captured) -> Captured:
        if of_torch.steps:
            of_torch.notes.extend(of_nccl.notes)
            return of_torch
        # A server, such as vLLM, makes most of its calls after torch's trace has ended.
        (start := self._folder / ".start").mkdir()
        for path in of_torch.files:
            path.replace(start / path.name)
        of_nccl.notes.append(
            f"the job made no optimizer step after the {self._skip} that are skipped, so the "
            f"trace is NCCL's, without times. PyTorch's trace of its start is in {start}."
        )
        return of_nccl

    def _set_mpi_aside(self) -> list[str]:
        """Keep MPI's calls apart: they need another profile, or are torch's calls seen again."""
        records, folder = self.mpi_records(), self._folder / ".mpi"
        if all(len(record.calls) <= _BOOTSTRAP_CALLS for record in records):
            return []
        self._from_mpi(records, folder)
        return [f"the job calls MPI's collectives too. Their trace is kept apart, in {folder}."]

    def nccl_warnings(self) -> list[str]:
        """The warnings that NCCL would have printed if its log were not redirected."""
        lines: list[str] = []
        for path in sorted(self._scratch.glob("nccl.*.log")):
            with path.open(errors="replace") as log:
                lines += (line.rstrip() for line in log if " NCCL WARN " in line)
        return lines

    def _keep(self, paths: Sequence[Path]) -> list[Path]:
        return [path.replace(self._folder / path.name) for path in paths]

    def _from_torch(self) -> Captured | None:
        paths = [path for path in sorted(self._scratch.glob("*.summary")) if path.stat().st_size]
        if not paths:
            return None
        summaries = [json.loads(path.read_text()) for path in paths]
        steps = min(summary["steps"] for summary in summaries)
        notes = []
        if not steps:
            notes.append(
                f"the job made no optimizer step after the {self._skip} that are skipped, so the "
                "trace is of its start and has no step times."
            )
        elif self._steps and steps < self._steps:
            notes.append(f"the job ended after {steps} of the {self._steps} steps to trace.")
        return Captured(
            source="torch",
            files=self._keep([path.with_suffix(".json") for path in paths]),
            world_size=summaries[0]["world"],
            steps=steps,
            notes=notes,
        )

    def _from_mpi(self, found: list[RankCalls], folder: Path) -> Captured | None:
        found = [record for record in found if self._wants(record.rank)]
        by_rank = {record.rank: record for record in sorted(found, key=lambda r: r.start_ns)}
        if not by_rank:
            return None
        world = max(found, key=lambda record: record.start_ns).world
        records = [by_rank[rank] for rank in sorted(by_rank) if by_rank[rank].world == world]
        steps = find_steps(records, self._skip, self._steps or MPI_STEPS)
        files = [folder / f"rank{record.rank}.json" for record in records]
        judged = assumptions_of(records, is_only_job=len(records) == len(found))
        for index, (record, path) in enumerate(zip(records, files)):
            trace = kineto_trace(record, steps[index] if steps else None)
            _write_whole(path, json.dumps(trace | {"autotune_assumptions": judged}))
        notes = []
        if len(records) < len(found):
            notes.append("the command started several MPI jobs, and the trace is of the last.")
        if not steps:
            cut = [len(record.calls) for record in records if record.is_cut]
            held = f"the first {min(cut):,}" if cut else "all of them"
            notes.append(f"the calls do not clearly repeat, so the trace has {held} and no steps.")
        elif steps[0].numbers.start < self._skip:
            repeats = plural(steps[0].numbers.stop, "step")
            notes.append(f"only {repeats} were recorded, so the trace is of the last one.")
        return Captured(
            source="mpi",
            files=files,
            world_size=world,
            steps=len(steps[0].numbers) if steps else 0,
            notes=notes,
        )

    def _from_nccl_profiler(self) -> Captured | None:
        paths, ranks, world, notes = [], 0, 0, []
        for path in sorted(self._scratch.glob(nccl_records.FILES)):
            record = nccl_records.read_process(path)
            places = [p for p in record.ranks().values() if self._wants(p[0])] if record else []
            if record and places:
                paths.append(path)
                ranks, world = ranks + len(places), max(world, *(size for _, size in places))
                if record.is_cut:
                    notes.append("NCCL's record is of a process's first 100,000 calls only.")
                if name := record.displaced:
                    notes.append(
                        "NCCL takes one profiler, so the site's did not run in this job. To keep "
                        f"it, trace with {nccl_records.PROFILER_VARIABLE}={name}"
                    )
        if not paths:
            return None
        return Captured(
            source="nccl-profiler",
            files=self._keep(paths),
            further_ranks=ranks - len(paths),
            world_size=world,
            notes=list(dict.fromkeys(notes)),
        )

    def _from_nccl_logs(self) -> Captured | None:
        paths = list(filter(_has_calls, sorted(self._scratch.glob("nccl.*.log"))))
        if not paths:
            return None
        note = (
            "this is NCCL's log of the whole job and of all ranks, which has sizes and counts but "
            f"no times. The algorithms were not recorded: {self._profiling.obstacle}."
        )
        return Captured(source="nccl-log", files=self._keep(paths), notes=[note])


def _write_whole(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
    except OSError as error:
        with suppress(OSError):
            path.unlink()
        raise InputError(
            f"cannot write {path}: {error.strerror}. Any ranks before it were kept.",
            "Give --out a folder with more room, or record less with --steps or --only-ranks.",
        ) from None


def _has_calls(path: Path) -> bool:
    with path.open("rb") as log:
        return any(b": opCount " in line for line in log)
