"""Read any mix of files and folders as one workload."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from autotune.core.errors import InputError, plural
from autotune.workloads.hosts import count_nodes
from autotune.workloads.merging import one_ranks_calls, without_copies
from autotune.workloads.model import RankTrace, Workload
from autotune.workloads.reader import NoWorkloadError, WorkloadFile
from autotune.workloads.registry import READERS, format_of
from autotune.workloads.scale_hints import ScaleHints, unknown_scale_notes
from autotune.workloads.unpacking import open_unpacked

MAX_FILES = 20_000


def read_workload(
    paths: Iterable[Path | str],
    *,
    ranks: int | None = None,
    nodes: int | None = None,
    ranks_per_node: int | None = None,
) -> Workload:
    """Read a job's files. The keywords fill in what the files do not say."""
    hints = ScaleHints(ranks=ranks, nodes=nodes, ranks_per_node=ranks_per_node)
    files = _Files([Path(path) for path in paths])
    notes: list[str] = []
    traces = without_copies(files.read_best_kind(ranks, notes), notes)
    traces.sort(key=lambda trace: (trace.rank is None, trace.rank or 0))
    hints.fill(traces)
    count_nodes(traces)  # After the hints: a container can have any host name.
    calls = one_ranks_calls(traces, notes)
    notes += [note for trace in traces for note in trace.notes]
    notes += unknown_scale_notes(calls, hints)
    return Workload(traces=tuple(traces), calls=calls, notes=tuple(dict.fromkeys(notes)))


class _Files:
    """The input files by format. A named file must be a workload, but a folder's need not."""

    def __init__(self, paths: list[Path]) -> None:
        if not paths:
            raise InputError("no workload was given. Name a trace, a log, a list or a folder.")
        self._paths = paths
        self._skipped: list[NoWorkloadError] = []
        self._by_format: defaultdict[str, list[Path]] = defaultdict(list)
        files = {file.resolve(): file for path in paths for file in _files_in(path)}
        self._named = {path.resolve() for path in paths}
        for file in files.values():
            try:
                self._by_format[format_of(file)].append(file)
            except NoWorkloadError as error:
                self._skip(file, error)

    def read_best_kind(self, ranks: int | None, notes: list[str]) -> list[RankTrace]:
        """Read only the most detailed format, since two would count the same calls twice."""
        found: dict[str, list[RankTrace]] = {}
        for name in READERS:
            if traces := [
                t for file in self._by_format[name] for t in self._read(file, name, ranks)
            ]:
                found[name] = traces
                if _has_sizes(traces):
                    break
        if not found:
            reason = self._skipped[-1] if self._skipped else "Check the path."
            raise InputError(f"{self._paths[0]} holds no workload. {reason}")
        best = max(found, key=lambda name: _has_sizes(found[name]))
        for name, files in self._by_format.items():
            if files and name != best:
                notes.append(
                    f"Left out {plural(len(files), READERS[name].kind)}, such as {files[0]}: "
                    f"the counts come from the {READERS[best].kind}s alone. "
                    "To use the others, name only them."
                )
        if self._skipped:
            count = plural(len(self._skipped), "file")
            notes.append(f"Passed over {count}. {self._skipped[-1]}")
        return found[best]

    def _read(self, file: Path, name: str, ranks: int | None) -> list[RankTrace]:
        reader = READERS[name]
        try:
            with open_unpacked(file, reader.max_bytes, reader.kind) as stream:
                return reader.read(WorkloadFile(path=file, stream=stream, ranks=ranks))
        except NoWorkloadError as error:
            self._skip(file, error)
            self._by_format[name] = [other for other in self._by_format[name] if other != file]
            return []

    def _skip(self, file: Path, error: NoWorkloadError) -> None:
        if file.resolve() in self._named:
            raise error
        self._skipped.append(error)


def _has_sizes(traces: list[RankTrace]) -> bool:
    return any(call.bytes is not None for trace in traces for call in trace.calls)


def _files_in(path: Path) -> Iterator[Path]:
    if os.path.isfile(path):
        yield path
        return
    if not os.path.exists(path):
        raise InputError(f"{path}: no such file or folder. Check the path.")
    if not path.is_dir():
        raise InputError(f"{path} is a pipe or a device. Save its content to a file first.")
    seen = 0
    for folder, folders, names in os.walk(path):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        seen += len(names) + len(folders)
        if seen > MAX_FILES:
            raise InputError(
                f"{path} holds over {MAX_FILES:,} files, which is the limit. "
                "Name the files of a few ranks."
            )
        files = (Path(folder, name) for name in sorted(names) if not name.startswith("."))
        yield from filter(os.path.isfile, files)
