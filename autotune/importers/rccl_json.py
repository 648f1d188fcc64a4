"""The records that rccl-tests writes with `-Z json`: one on each line, or all in an array."""

import math
import re
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel

from autotune.core.bandwidth import bus_factor
from autotune.core.cell import MAX_RANKS, parse_collective
from autotune.core.errors import InputError
from autotune.core.units import MAX_BYTES
from autotune.importers.lines import quoted
from autotune.importers.model import SPLIT_NOTE, BenchmarkRun, Hints, LogReader, each_run
from autotune.importers.nccl_collective import ResultRow, fits_ratio
from autotune.importers.nccl_table import Table, to_run

_RECORD = re.compile(r"\{[^{}]*\}")
_Count = Annotated[int, Field(ge=1, le=MAX_RANKS)]
_Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class _Record(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, str_strip_whitespace=True)

    name: str
    nodes: _Count = 1
    ranks: _Count | None = None
    """MPI's processes. A build without MPI writes only `gpus`."""
    gpus_per_rank: _Count = 1
    gpus: _Count | None = None
    size: Annotated[int, Field(ge=0, le=MAX_BYTES)]
    type: str = ""
    redop: str = "none"
    in_place: bool
    time: Annotated[float, Field(gt=0, allow_inf_nan=False)]
    alg_bw: _Amount
    bus_bw: _Amount
    wrong: _Amount | Literal["N/A"] = "N/A"

    def test(self) -> tuple[object, ...]:
        return self.name.lower(), self.nodes, self.ranks, self.gpus_per_rank, self.gpus


def _recognises(text: str) -> bool:
    return '"algBw"' in text and '"inPlace"' in text


def _read(text: str, path: Path, hints: Hints) -> Iterator[BenchmarkRun | InputError]:
    records, damaged, line, place = [], [], 1, 0
    for found in _RECORD.finditer(text):
        line, place = line + text.count("\n", place, found.start()), found.start()
        try:
            records.append((line, _Record.model_validate_json(found[0])))
        except ValidationError:
            damaged.append(line)
    if not records:
        raise InputError(f"{path} has no whole record of rccl-tests. Use the text output.")
    tests: dict[int, Table] = {}
    for _, group in groupby(records, lambda entry: entry[1].test()):
        lines, own = zip(*group, strict=True)
        # An array that was saved on one line has several tests there.
        tests[max(lines[0], max(tests, default=0) + 1)] = last = _table(list(own))
    last.damaged, rest = damaged, text.rpartition("}")[2]
    if "{" in rest or (text.lstrip().startswith("[") and "]" not in rest):
        last.failure = "the file stops before its last record"
    return each_run(path, tests, _run, hints)


def _table(records: list[_Record]) -> Table:
    first = records[0]
    table = Table(library="rccl", program=first.name)
    table.ranks = first.ranks * first.gpus_per_rank if first.ranks else first.gpus
    table.nodes = first.nodes if first.ranks else 1
    only_in_place = all(record.in_place for record in records)
    if only_in_place:
        table.notes.append("it has only in-place times, so those were taken.")
    for record in records:
        wrong = None if record.wrong == "N/A" else record.wrong
        if only_in_place or not record.in_place:
            table.rows.append(
                ResultRow(
                    size=record.size,
                    elements=0,
                    dtype=record.type,
                    redop=record.redop,
                    root=-1,
                    time_us=record.time,
                    algbw=record.alg_bw,
                    busbw=record.bus_bw,
                    errors=(wrong,),
                )
            )
        elif table.rows and (row := table.rows[-1]).size == record.size:
            table.rows[-1] = row._replace(in_place_us=record.time, errors=(*row.errors, wrong))
    # With -C 1 the time is that of enqueuing, and no field says so.
    largest = max(table.rows, key=lambda row: row.size)
    rate = largest.size / largest.time_us / 1e3
    table.has_cpu_time = not math.isclose(rate, largest.algbw, rel_tol=0.01, abs_tol=0.01)
    if first.ranks and first.nodes == 1 and first.ranks > 1:
        # The writer divides the job's processes by the communicator's, and calls that `nodes`.
        table.nodes = None
    return table


def _run(table: Table, hints: Hints) -> BenchmarkRun:
    try:
        collective = parse_collective(table.program)
    except InputError:
        name = quoted(table.program[:60])
        raise InputError(f'"{name}" is no collective that autotune knows.') from None
    if table.ranks and table.nodes and (group := table.ranks // table.nodes):
        whole, split = (
            fits_ratio(table.rows, bus_factor(collective, n)) for n in (table.ranks, group)
        )
        if split and not whole:
            table.ranks, table.nodes = group, None
            table.notes.append(SPLIT_NOTE)
    return to_run(table, hints)


READER = LogReader("rccl-tests JSON", _recognises, _read, is_whole_file=True)
