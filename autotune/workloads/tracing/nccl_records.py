"""Make our plugin a job's NCCL profiler, and read what it records (plugin/call_log.c).

Each process writes JSON lines: a header with `"autotune_nccl_trace": 1`, an object for each
communicator, and `[communicator, function, count, type, algorithm, protocol, channels]` for each
call. NCCL 2.27.0 to 2.27.4 give only their log, and 2.29 to 2.31 do not say how a broadcast ran.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import field
from pathlib import Path
from typing import NamedTuple

from autotune.core.compat import dataclass
from autotune.core.errors import InputError
from autotune.core.library import part_of
from autotune.core.system import version_tuple
from autotune.workloads.tracing.injection import Variables
from autotune.workloads.tracing.repetition import find_repetition

MARK, VERSION = "autotune_nccl_trace", 1
FILES = "nccl.*.jsonl"
PROFILER_VARIABLE = "NCCL_PROFILER_PLUGIN"
# Before it, a profiler is not told a communicator's ranks and nodes.
_OLDEST = (2, 27)


class Profiling(NamedTuple):
    variables: Variables
    plugin: Path | None
    """To be copied into the tracer's folder."""
    obstacle: str | None
    """What keeps the profiler from running, or may. Then NCCL's log has to be written."""


def plan_profiling(command: Sequence[str], site: Mapping[str, str], folder: Path) -> Profiling:
    rules, nothing = part_of("nccl", "rules"), Variables({}, {}, {})
    if own := rules.TARGET.in_force(site).get(PROFILER_VARIABLE):
        return Profiling(nothing, None, f"{PROFILER_VARIABLE} is {own}, and that stays")
    found = part_of("nccl", "installed").nccl_version(command, site)
    if found and version_tuple(found) < _OLDEST:
        return Profiling(nothing, None, f"that needs NCCL 2.27 or later, and this is {found}")
    try:
        plugin = rules.plugin_path()
    except InputError:
        return Profiling(nothing, None, "this copy of autotune has no NCCL plugin")
    disk = next(filter(os.path.exists, folder.parents))
    if os.statvfs(disk).f_flag & getattr(os, "ST_NOEXEC", 0):
        return Profiling(nothing, None, f"{disk} is mounted noexec")
    name, search = str(folder / plugin.name), {}
    is_long = len(os.fsencode(name)) > rules.MAX_PLUGIN_PATH_BYTES
    if is_long or rules.rejects_paths(version_tuple(found or "")):
        name, search = plugin.name, {rules.LOADER_PATH: str(folder)}
    variables = Variables({"NCCL_AUTOTUNE_TRACE": str(folder)}, search, {PROFILER_VARIABLE: name})
    doubt = "that needs NCCL 2.27.5 or later, and an image with no profiler of its own"
    return Profiling(variables, plugin, None if found else doubt)


class NcclCommunicator(NamedTuple):
    id: str
    """The same on all its ranks."""
    rank: int
    ranks: int
    nodes: int
    gpu: int


class NcclCall(NamedTuple):
    communicator: int
    function: str
    elements: int
    datatype: str
    algorithm: str
    protocol: str
    channels: int


@dataclass(kw_only=True)
class ProcessRecord:
    host: str
    rank: int
    world: int
    """Both are the launcher's, or -1."""
    displaced: str
    """The profiler that NCCL would have loaded in place of ours."""
    communicators: list[NcclCommunicator] = field(default_factory=list)
    calls: list[NcclCall] = field(default_factory=list)
    is_cut: bool = False
    """The process made more calls than it may record."""
    ends_mid_line: bool = False

    def ranks(self) -> dict[int, tuple[int, int]]:
        """Each GPU's rank and the job's size: the launcher's, or else the widest group's."""
        by_width = sorted(self.communicators, key=lambda each: each.ranks, reverse=True)
        widest = {each.gpu: (each.rank, each.ranks) for each in reversed(by_width)}
        if len(widest) == 1 and self.world >= by_width[0].ranks:
            return dict.fromkeys(widest, (self.rank, self.world))
        return widest

    def has_repeated(self, times: int) -> bool:
        """Whether a sequence of calls has, or no more can be recorded."""
        # The calls of several GPUs interleave at random, and the sizes of sends may vary.
        gpus = [each.gpu for each in self.communicators]
        own = [c for c in self.calls if gpus[c.communicator] == gpus[self.calls[0].communicator]]
        found = find_repetition([call if call.algorithm else call[:2] for call in own])
        return self.is_cut or (found is not None and found.repeats >= times)


def parse_record(lines: Iterable[bytes]) -> ProcessRecord | None:
    """Raises ValueError, TypeError or LookupError if the lines are damaged."""
    record = None
    # Most lines repeat, so each is parsed once and the calls share it.
    known: dict[bytes, NcclCall] = {}
    for line in filter(bytes.strip, lines):
        if record and line in known:
            record.calls.append(known[line])
        elif not line.endswith((b"\n", b"]", b"}")):
            if record:
                record.ends_mid_line = True
            break  # Its writer was killed, or is still at it.
        elif record is None:
            header = dict(json.loads(line))
            if (version := header.pop(MARK)) != VERSION:
                raise ValueError(f"it has format {version!r}, and this release reads {VERSION}")
            record = ProcessRecord(**header)
        elif isinstance(entry := json.loads(line), list):
            record.calls.append(known.setdefault(line, NcclCall(*entry)))
        elif entry == {"cut": True}:
            record.is_cut = True
        else:
            record.communicators.append(NcclCommunicator(**entry))
    return record


def read_process(path: Path) -> ProcessRecord | None:
    """The record of a job that may be running. NFS shows zeros for what has not arrived yet."""
    record = parse_record(path.read_bytes().partition(b"\0")[0].splitlines(keepends=True))
    return record if record and record.calls else None
