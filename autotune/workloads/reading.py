"""Read any mix of files and folders as one workload."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from autotune.core.domains import NO_DOMAINS, Domains
from autotune.core.errors import InputError, plural
from autotune.workloads.counting import by_rank, most_often, one_ranks_calls
from autotune.workloads.model import Call, RankTrace, Workload, sum_usage
from autotune.workloads.nccl_profilers import OWN_FORMAT
from autotune.workloads.registry import READERS, format_of
from autotune.workloads.scale import ScaleHints, count_nodes, least_ranks, unknown_scale_notes
from autotune.workloads.unpacking import NoWorkloadError, WorkloadFile, open_unpacked

MAX_FILES = 20_000


def read_workload(
    paths: Iterable[Path | str],
    *,
    ranks: int | None = None,
    nodes: int | None = None,
    ranks_per_node: int | None = None,
    domains: Domains = NO_DOMAINS,
) -> Workload:
    """Read a job's files. The keywords fill in what the files do not say."""
    hints = ScaleHints(ranks=ranks, nodes=nodes, ranks_per_node=ranks_per_node, domains=domains)
    notes: list[str] = []
    return _workload(_read_best_kind([Path(path) for path in paths], ranks, notes), hints, notes)


def read_jobs(paths: Sequence[Path], hints: ScaleHints, *, by_path: bool) -> list[Workload]:
    """Read the files of jobs of different sizes, as one workload for each size.

    Lists and logs state no size. They are one job, unless `by_path` takes the size from the groups
    under each of the paths.
    """
    notes: list[str] = []
    traces = _read_best_kind(list(paths), hints.ranks, notes)
    named = set(paths)
    origins = [next((p for p in t.source.parents if p in named), t.source) for t in traces]
    calls: defaultdict[Path, set[Call]] = defaultdict(set)
    for trace, origin in zip(traces, origins, strict=True):
        calls[origin].update(trace.calls)
    implied = {origin: least_ranks(found) if by_path else 0 for origin, found in calls.items()}
    by_size: defaultdict[int, list[RankTrace]] = defaultdict(list)
    for trace, origin in zip(traces, origins, strict=True):
        by_size[trace.world_size or implied[origin]].append(trace)
    if len(by_size) > 1 and 0 in by_size:
        by_size[max(by_size)] += by_size.pop(0)
    return [_workload(by_size[size], hints, list(notes)) for size in sorted(by_size)]


def _workload(traces: list[RankTrace], hints: ScaleHints, notes: list[str]) -> Workload:
    traces = _without_copies(traces, notes)
    traces.sort(key=lambda trace: (trace.rank is None, trace.rank or 0))
    hints.fill(traces)
    count_nodes(traces, hints.domains)  # After the hints: a container can have any host name.
    ranks = by_rank(traces)
    calls = one_ranks_calls([sum_usage(e for t in r for e in t.calls.items()) for r in ranks])
    others = most_often(sum_usage(e for t in r for e in t.other_calls.items()) for r in ranks)
    notes += _mixing_notes(ranks)
    notes += [note for trace in traces for note in trace.notes]
    notes += unknown_scale_notes(calls, hints)
    return Workload(
        traces=tuple(traces), calls=calls, other_calls=others, notes=tuple(dict.fromkeys(notes))
    )


def _read_best_kind(paths: list[Path], ranks: int | None, notes: list[str]) -> list[RankTrace]:
    """Read only the most detailed format, since two would count the same calls twice."""
    if not paths:
        raise InputError("no workload was given. Name a trace, a log, a list or a folder.")
    named = {path.resolve() for path in paths}
    skipped: list[NoWorkloadError] = []

    def skip(file: Path, error: NoWorkloadError) -> None:
        if file.resolve() in named:  # A named file must be a workload, but a folder's need not.
            raise error
        skipped.append(error)

    by_format: defaultdict[str, list[Path]] = defaultdict(list)
    for file in {file.resolve(): file for path in paths for file in _files_in(path)}.values():
        try:
            by_format[format_of(file)].append(file)
        except NoWorkloadError as error:
            skip(file, error)

    def read_all(name: str) -> list[RankTrace]:
        reader, traces = READERS[name], []
        for file in list(by_format[name]):
            try:
                with open_unpacked(file, reader.max_bytes, reader.kind) as stream:
                    traces += reader.read(WorkloadFile(file, stream, ranks))
            except NoWorkloadError as error:
                skip(file, error)
                by_format[name].remove(file)
        return traces

    best: list[RankTrace] = []
    for name in READERS:
        traces = read_all(name)
        if any(call.bytes is not None for trace in traces for call in trace.calls):
            best = traces
            break
        best = best or traces
    if not best:
        reason = skipped[-1] if skipped else "Check the path."
        raise InputError(f"{paths[0]} holds no workload. {reason}")
    if best[0].format != OWN_FORMAT:  # No other format says what NCCL ran.
        ran = Workload(traces=tuple(read_all(OWN_FORMAT)), calls={}).ran
        for trace in best:
            trace.ran = ran
        del by_format[OWN_FORMAT]
    for name, files in by_format.items():
        if files and name != best[0].format:
            notes.append(
                f"Left out {plural(len(files), READERS[name].kind)}, such as {files[0]}: "
                f"the counts come from the {READERS[best[0].format].kind}s alone. "
                "To use the others, name only them."
            )
    if skipped:
        notes.append(f"Passed over {plural(len(skipped), 'file')}. {skipped[-1]}")
    return best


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


def _without_copies(traces: Iterable[RankTrace], notes: list[str]) -> list[RankTrace]:
    """Drop what an earlier file said already, such as a trace beside its packed copy."""
    kept: list[RankTrace] = []
    copies: list[str] = []
    earlier: defaultdict[int | None, list[RankTrace]] = defaultdict(list)
    for trace in traces:
        for other in earlier[trace.rank]:
            if other.source != trace.source and other == replace(
                trace, source=other.source, notes=other.notes
            ):
                copies.append(f"{trace.source} says the same as {other.source}")
                break
        else:
            earlier[trace.rank].append(trace)
            kept.append(trace)
    if copies:
        others = f" So do {len(set(copies)) - 1} more." if len(set(copies)) > 1 else ""
        notes.append(f"{copies[0]}, so it counts once.{others}")
    return kept


def _mixing_notes(ranks: list[list[RankTrace]]) -> Iterator[str]:
    if repeated := next((parts for parts in ranks if len(parts) > 1), None):
        names = " and ".join(dict.fromkeys(str(part.source) for part in repeated[:2]))
        yield f"Several recordings are of one rank, so their calls are added: {names}."
    if len(sizes := {part.world_size for parts in ranks for part in parts if part.world_size}) > 1:
        listed = " and ".join(map(str, sorted(sizes)))
        yield f"The files are from jobs of {listed} ranks. Give one job at a time."
