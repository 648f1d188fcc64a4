"""One test of nccl-tests or rccl-tests, from text or JSON, and how it becomes measurements."""

import math
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import PurePosixPath
from typing import NamedTuple

from autotune.core.bandwidth import bus_factor
from autotune.core.cell import BLOCKED, Cell, Scale, parse_collective
from autotune.core.config import Config, Value
from autotune.core.errors import InputError, plural
from autotune.core.library import part_of
from autotune.core.measurement import Measurement, Phase, Status
from autotune.importers.model import SPLIT_NOTE, BenchmarkRun, Hints, resolve_scale
from autotune.importers.nccl_collective import (
    ResultRow,
    blocks_of,
    collectives_fitting,
    fits_ratio,
    identify,
)

KNOBS = {"NCCL_ALGO": "algorithm", "NCCL_PROTO": "protocol"}
# Before 2.13 a row showed its largest deviation, of which each further rank may add this much.
_TOLERANCE = {"half": 1e-2, "bfloat16": 1e-2, "float": 1e-5, "double": 1e-12}
# Printed to two decimals, a lower rate would leave the time over 0.5% uncertain.
_LEAST_RATE_GBS = 1.0


class Device(NamedTuple):
    group: int
    host: str
    name: str


@dataclass(kw_only=True)
class Table:
    library: str = "nccl"
    version: str = ""
    program: str = ""
    """The test's own name, where the file has it."""
    devices: dict[int, Device] = field(default_factory=dict)
    ranks: int | None = None
    nodes: int | None = None
    """These two are for a file that counts its devices and lists none."""
    variables: dict[str, str] = field(default_factory=dict)
    """NCCL_ALGO and NCCL_PROTO, where the log shows them."""
    rows: list[ResultRow] = field(default_factory=list)
    damaged: list[int] = field(default_factory=list)
    """The lines of the rows that could not be read."""
    other_launches: list[ResultRow] = field(default_factory=list)
    """If it has one size, the rows of the file's other such tests that are printed alike."""
    has_cpu_time: bool = False
    has_deviation: bool = False
    out_of_bounds: int | None = None
    failure: str = ""
    notes: list[str] = field(default_factory=list)

    def members(self) -> list[Device]:
        """The devices of rank 0's group, whose times are printed where the job was split."""
        devices = [self.devices[rank] for rank in sorted(self.devices)]
        return [device for device in devices if device.group == devices[0].group]


def version_of(code: int) -> str:
    """Decode NCCL's version code, which has two digits for the minor version since 2.9."""
    major, rest = divmod(code, 10000 if code >= 10000 else 1000)
    return f"{major}.{rest // 100}.{rest % 100}"


def to_run(table: Table, hints: Hints) -> BenchmarkRun:
    members, rows = table.members(), [row for row in table.rows if row.size]
    run = BenchmarkRun(
        library="-".join(filter(None, (table.library, table.version))),
        collective=_named_collective(table.program),
        ranks=len(members) or None,
        hosts=tuple(dict.fromkeys(device.host for device in members)),
        device=members[0].name if members else "",
        zero_size_rows=len(table.rows) - len(rows),
        failure=table.failure,
        notes=table.notes,
    )
    run.note_damaged_rows(table.damaged)
    if not rows:
        if not run.failure:
            raise InputError("it has no row with a size above zero. Run it with a larger -e.")
        run.collective = run.collective or hints.collective
        run.config = _config(table.variables, run.collective or "", hints, run.notes)
        return run
    scale = _scale(table, rows, run, hints)
    if not run.collective:
        names = collectives_fitting(rows, scale.ranks, table.other_launches, table.has_deviation)
        run.collective = identify(names, scale.ranks, hints.collective, run.notes)
    elif hints.collective not in (None, run.collective):
        run.notes.append(f"it names {run.collective}, so --collective was not used.")
    run.ranks = scale.ranks
    _check_ranks(run.collective, scale, rows, run.notes)
    run.config = _config(table.variables, run.collective, hints, run.notes)
    shape = asdict(scale)
    for row in rows:
        if time_us := _time_us(row, table):
            cell = Cell(collective=run.collective, bytes=row.size, **shape)
            run.measurements.append(_measurement(row, cell, run.config, time_us, table))
    _add_notes(run, table, rows)
    return run


def _scale(table: Table, rows: list[ResultRow], run: BenchmarkRun, hints: Hints) -> Scale:
    """The scale of the list of devices, unless that was cut, as in an excerpt."""
    listed, blocks = run.ranks or 0, blocks_of(rows) or 1
    least = max(table.devices, default=-1) + 1
    # The first devices alone look like a whole list, but the columns then fit more ranks.
    more = blocks if blocks > 1 else hints.ranks or 0
    is_head = (
        0 < listed < more
        and not collectives_fitting(rows, listed).possible
        and collectives_fitting(rows, more).possible
    )
    if len(table.devices) == least and not is_head:
        ranks = listed or table.ranks or (blocks if blocks > 1 else None)
        return resolve_scale(ranks, len(run.hosts) or table.nodes, hints, run.notes)
    run.hosts = ()
    if more <= 1:
        run.notes.append(
            f"its list of devices is not whole, so the last gave {least} ranks. "
            "Give --ranks if more."
        )
    return resolve_scale(blocks if blocks > 1 else max(more, least), None, hints, run.notes)


def _named_collective(program: str) -> str | None:
    named = re.fullmatch(r"(\w+?)(?:_perf\w*)?", PurePosixPath(program).stem)
    if not named:
        return None
    try:
        return parse_collective(named[1])
    except InputError:
        if "_perf" not in program:  # A renamed program says nothing, and the columns decide.
            return None
        raise InputError(f"{named[0][:60]} times no collective that autotune knows.") from None


def _check_ranks(collective: str, scale: Scale, rows: list[ResultRow], notes: list[str]) -> None:
    blocks = blocks_of(rows) if collective in BLOCKED else None
    if blocks not in (None, 1, scale.ranks) or not fits_ratio(
        rows, bus_factor(collective, scale.ranks)
    ):
        notes.append(
            f"its columns do not fit {collective} on {plural(scale.ranks, 'rank')}, so the bus "
            "bandwidth here differs from the log's. Check that its list of devices is whole."
        )


def _config(variables: dict[str, str], collective: str, hints: Hints, notes: list[str]) -> Config:
    shown = _as_knobs(variables, collective)
    if hints.config is None:
        return shown
    label = _as_knobs(hints.config, collective)
    if label and any(label.get(knob) != value for knob, value in shown.items()):
        notes.append(f"it is labelled {hints.config}, but shows that it ran under {shown}.")
    return label


def _as_knobs(settings: Mapping[str, Value], collective: str) -> Config:
    """One algorithm or protocol is a per-call choice. A list such as `^LL128` stays a variable."""
    values = {}
    for name, value in settings.items():
        choice = _choice_for(collective, str(value))
        if name not in KNOBS or re.fullmatch(r"[^;:]*[\^,][^;:]*", str(value)):
            values[name] = value
        elif choice:
            # NCCL writes collnet_direct as CollnetDirect too.
            spellings = {a.replace("_", ""): a for a in part_of("nccl", "rules").ALGORITHMS}
            values[KNOBS[name]] = spellings.get(choice.replace("_", ""), choice)
    return Config(values)


def _choice_for(collective: str, text: str) -> str:
    """From `ring;allreduce:tree`, the last entry that applies."""
    choice = ""
    for entry in text.lower().split(";"):
        function, _, value = entry.rpartition(":")
        if function in ("", collective.replace("_", "")) and value:
            choice = value
    return choice


def _time_us(row: ResultRow, table: Table) -> float | None:
    """A call's duration. With -C 1 the column is its enqueue time, so the rate gives it."""
    if not table.has_cpu_time or math.isclose(
        row.size / row.time_us / 1e3,
        row.algbw,
        rel_tol=1e-3,
        abs_tol=0.005 if row.algbw > 0 else 0,
    ):
        return row.time_us
    return float(f"{row.size / row.algbw / 1e3:.6g}") if row.algbw >= _LEAST_RATE_GBS else None


def _measurement(
    row: ResultRow, cell: Cell, config: Config, time_us: float, table: Table
) -> Measurement:
    worst = max(
        (math.inf if math.isnan(e) else e for e in row.errors if e is not None), default=0.0
    )
    if table.has_deviation:
        allowed = _TOLERANCE.get(row.dtype, 0) * max(cell.ranks - 1, 1)
        detail = f"off by {worst:g}" if worst > allowed and table.out_of_bounds != 0 else ""
    else:
        detail = f"{worst:g} wrong element{'' if worst == 1 else 's'}" if worst else ""
    ordered = sorted(row.samples_us)
    return Measurement(
        cell=cell,
        config=config,
        status=Status.WRONG if detail else Status.OK,
        detail=detail,
        time_us=time_us,
        p25_us=ordered[len(ordered) // 4] if ordered else None,
        p75_us=ordered[len(ordered) * 3 // 4] if ordered else None,
        in_place_us=None if table.has_cpu_time else row.in_place_us,
        n_samples=len(ordered) or 1,
        raw={"max_us": list(row.samples_us)} if ordered else None,
        phase=Phase.IMPORTED,
    )


def _add_notes(run: BenchmarkRun, table: Table, rows: list[ResultRow]) -> None:
    if table.out_of_bounds and all(m.status is Status.OK for m in run.measurements):
        run.failure = run.failure or f"Out of bounds values : {table.out_of_bounds} FAILED"
    if len(table.members()) < len(table.devices):
        run.notes.append(SPLIT_NOTE)
    if len({(row.dtype, row.redop) for row in rows}) > 1:
        run.notes.append("its rows of different types or reductions count as repeats of a size.")
    if table.has_cpu_time:
        lost = len(rows) - len(run.measurements)
        run.notes.append(
            "it has CPU times (-C 1), so times were worked out from the bandwidth"
            + (f", which is too low for that in {plural(lost, 'row')}." if lost else ".")
        )
