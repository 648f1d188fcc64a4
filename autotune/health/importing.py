"""From other benchmarks' logs to a run folder."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from autotune.core.config import Config
from autotune.core.errors import InputError, plural
from autotune.core.labels import knobs_of
from autotune.core.library import LIBRARIES, OTHER, library_in, traits_of
from autotune.core.measurement import Measurement, Pair
from autotune.core.measurement_set import Measurements
from autotune.core.spec import Spec
from autotune.core.system import System
from autotune.evidence.decision import derive_profile
from autotune.evidence.imported_rules import suggest_rules
from autotune.health.diagnosis import diagnose
from autotune.health.diagnosis.causes import Causes
from autotune.health.diagnosis.labels import label_findings
from autotune.health.findings import Finding
from autotune.importers.model import UNNAMED_MPI, BenchmarkRun, Hints
from autotune.importers.registry import read_file
from autotune.profile.code_variables import code_warnings
from autotune.profile.document import save_profile
from autotune.profile.model import Profile
from autotune.runs import journal
from autotune.runs.agreement import agreeing
from autotune.runs.folder import RunFolder
from autotune.runs.lifecycle import open_run
from autotune.runs.record import NoteKind, Record, RunKind, Source

_MOST_LINES = 10


@dataclass(frozen=True, kw_only=True)
class Imported:
    record: Record
    runs: Mapping[str, BenchmarkRun]
    """By the name of their source."""
    profile: Profile
    labels: Sequence[Finding]
    """How each label with launch variables compares with the default."""
    warnings: Sequence[str]
    faults: Sequence[Finding]
    """What to fix before any tuning."""


def import_files(
    files: Mapping[Path, Hints], out: Path, library: str | None, spec: Spec
) -> Imported:
    """Write what can be read to a new run folder. It is an error only if that is nothing."""
    folder = RunFolder(out)
    with open_run(folder, RunKind.IMPORT, spec) as run:
        found, refusals = _read_all(files)
        if not found:
            heading = ["nothing could be imported."] if len(refusals) != 1 else []
            raise InputError("\n  ".join(heading + _shortened(refusals)))
        runs, sources = _name(found)
        timings, agreed = _number(runs)
        measurements = Measurements(timings)
        system = _system(list(runs.values()), out, library)
        record = run.begin(system, sorted({m.cell for m in measurements}))
        record.sources, record.measurements, record.finished = sources, len(measurements), True
        record.launches = max((m.launch for m in measurements), default=0)
        kept = Measurements(agreed) if len(agreed) < len(measurements) else measurements
        rules, rule_notes, env = suggest_rules(record, kept)
        warnings = [
            *(f"Not imported: {refusal}" for refusal in refusals),
            *_run_notes(runs),
            *_system_notes(runs.values(), system, bool(rules)),
            *rule_notes,
            *code_warnings({name: str(value) for name, value in env.items()}),
        ]
        for warning in _shortened(warnings):
            record.note(NoteKind.SETUP, _as_text(warning))
        journal.append(folder.journal_path, measurements)
        profile = save_profile(derive_profile(record, kept), folder.profile_path)
    # A whole diagnosis takes time, and is needed only to withhold the advice to verify a profile.
    findings = diagnose(record, timings) if rules or env else Causes(record).alarms()
    return Imported(
        record=record,
        runs=runs,
        profile=profile,
        labels=label_findings(record, kept),
        warnings=warnings,
        faults=[finding for finding in findings if finding.blocks_tuning],
    )


def labels_behind(profile: Profile) -> list[Finding]:
    """The comparisons of the import that wrote a profile, if it still lies in that folder."""
    folder = RunFolder.of(profile) if "imported" in profile.labels else None
    return label_findings(folder.read_record(), folder.read_measurements()) if folder else []


def _read_all(files: Mapping[Path, Hints]) -> tuple[list[tuple[Path, BenchmarkRun]], list[str]]:
    found: list[tuple[Path, BenchmarkRun]] = []
    refusals: list[str] = []
    first: dict[str, tuple[str, Path]] = {}
    for path, hints in files.items():
        for run in read_file(path, hints):
            if isinstance(run, InputError):
                refusals.append(str(run))
            elif clash := _clash(run, path, first):
                refusals.append(f"{clash} Import it with an --out of its own.")
            else:
                found.append((path, run))
    return found, refusals


def _clash(run: BenchmarkRun, path: Path, first: dict[str, tuple[str, Path]]) -> str:
    """Times of two libraries or systems would pass for repeats of one measurement."""
    own = {"library": _family(run.library), "system": run.system}
    own = {key: value for key, value in own.items() if value and run.measurements}
    for key, value in own.items():
        other, source = first.get(key, (value, path))
        if value.casefold() != other.casefold():
            return f"{path} is of {value}, but {source} is of {other}."
    for key, value in own.items():
        first.setdefault(key, (value, path))
    return ""


def _family(library: str) -> str:
    return re.sub(r"[-\s]*v?\d.*", "", library.lower()) or library


def _shortened(lines: Sequence[str]) -> list[str]:
    more = len(lines) - _MOST_LINES
    return [*lines[:_MOST_LINES], *([f"And {more:,} more."] if more > 0 else [])]


def _name(
    found: Sequence[tuple[Path, BenchmarkRun]],
) -> tuple[dict[str, BenchmarkRun], list[Source]]:
    """By the file's name, with its folders or its test where that is needed to tell them apart."""
    tests = Counter(path for path, _ in found)
    namesakes = Counter(path.name for path in tests)
    root = os.path.commonpath([os.path.abspath(path.parent) for path in tests])
    runs: dict[str, BenchmarkRun] = {}
    sources, seen = [], Counter[str]()
    for path, run in found:
        file = _as_text(os.path.relpath(path, root) if namesakes[path.name] > 1 else path.name)
        name = stem = f"{file}: {run.collective or 'test'}" if tests[path] > 1 else file
        while name in runs:
            seen[stem] += 1
            name = f"{stem} ({seen[stem] + 1})"
        runs[name] = run
        sources.append(
            Source(
                name=name,
                file=file,
                collective=run.collective,
                config=str(run.config),
                hosts=run.hosts,
                ranks=run.ranks,
                failure=run.failure,
                network=run.network,
                unjoined=run.unjoined,
            )
        )
    return runs, sources


def _as_text(name: str) -> str:
    """A file's name need not be UTF-8, which JSON must be."""
    return name.encode(errors="replace").decode()


def _number(runs: Mapping[str, BenchmarkRun]) -> tuple[list[Measurement], list[Measurement]]:
    """All rows, and those that agree. A label's n-th time is compared with the default's n-th."""
    for name, run in runs.items():
        for m in run.measurements:
            m.source = name
    rows = [m for run in runs.values() for m in run.measurements]
    agreed = agreeing(rows)[0] if any(m.config or m.env for m in rows) else rows
    repeats = Counter[Pair]()
    for m in {id(m): m for m in agreed + rows}.values():  # Runs that disagree come last.
        repeats[m.cell, m.config] += 1
        m.launch = repeats[m.cell, m.config]
    return rows, agreed


def _system(runs: Sequence[BenchmarkRun], out: Path, library: str | None) -> System:
    timed = [run for run in runs if run.measurements] or runs
    libraries = {run.library for run in timed}
    library = library or (libraries.pop() if len(libraries) == 1 else _family(timed[0].library))
    devices = sorted({run.device for run in runs if run.device})
    return System(
        name=next((run.system for run in runs if run.system), _as_text(out.resolve().name)),
        backend=_backend(library, {m.config for run in runs for m in run.measurements}),
        fingerprint={"library": library},
        labels=("imported",),
        metadata={"devices": ", ".join(devices)} if devices else {},
    )


def _backend(library: str, labels: set[Config]) -> str:
    """Any MPI takes variables, so a sweep of those alone can be deployed, whichever MPI ran."""
    backend = library_in(library)
    only_variables = any(labels) and not any(map(knobs_of, labels))
    if backend == OTHER and only_variables and UNNAMED_MPI in library.lower():
        return next(name for name in LIBRARIES if not traits_of(name).takes_rules)
    return backend


def _run_notes(runs: Mapping[str, BenchmarkRun]) -> list[str]:
    """Each note once, however many of a thousand logs have it."""
    names: dict[str, list[str]] = defaultdict(list)
    for name, run in runs.items():
        for note in run.notes:
            names[note].append(name)
    return [
        f"{first}{f' (and {len(others):,} more)' if others else ''}: {note}"
        for note, (first, *others) in names.items()
    ]


def _system_notes(runs: Iterable[BenchmarkRun], system: System, has_rules: bool) -> list[str]:
    timed, notes = [run for run in runs if run.measurements], []
    versions = {run.library for run in timed if run.library != _family(run.library)}
    for noun, names in (("version", versions), ("GPU model", {r.device for r in timed} - {""})):
        if len(names) > 1:
            notes.append(
                f"The logs are of {plural(len(names), noun)} ({', '.join(sorted(names))}), "
                "so differences between them may be due to that."
            )
    if has_rules and system.fingerprint["library"] == UNNAMED_MPI:
        notes.append(
            "The logs do not name their MPI, so the rules can be read but not deployed. "
            "Give --library openmpi or --library mpich."
        )
    return notes
