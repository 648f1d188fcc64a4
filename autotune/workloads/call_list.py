"""The hand-written list of calls, in YAML, JSON or CSV."""

import difflib
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import yaml

from autotune.core.cell import AVERAGE_OF, AVERAGED, MAX_RANKS, parse_collective, plain
from autotune.core.dtypes import dtype_name
from autotune.core.errors import InputError, not_known
from autotune.core.files import decode
from autotune.core.table import TableRow, read_rows
from autotune.core.units import number_readings, parse_size
from autotune.core.userfile import parse_yaml
from autotune.workloads.model import (
    UNEVEN,
    Call,
    RankTrace,
    Usage,
    Workload,
    bare_name,
    is_untunable,
    sum_usage,
)
from autotune.workloads.unpacking import NoWorkloadError, WorkloadFile

FORMAT = "list"
KIND = "workload list"
_FIELDS = (
    *("collective", "ranks", "bytes", "size", "count"),
    *("nodes", "time", "time_us", "dtype", "reduction"),
)
_COUNTING = ("ranks", "nodes", "count", "bytes", "size")
_POINT_TO_POINT = re.compile(r"i?([bsr]?send|recv)|i?sendrecvreplace")
_UNKNOWN = "unknown"
_EXAMPLE = "- {collective: allreduce, ranks: 8, size: 25MiB, count: 100}"
_MICROSECONDS = {"ns": 1e-3, "us": 1, "\u00b5s": 1, "\u03bcs": 1, "ms": 1e3, "s": 1e6}
_YAML_KEY = re.compile(
    rb"""(?im)^(?:[^#\n]{0,200}[{,]|[- \t\xc2\xa0]*) *["']?(calls|collective)["']? *:"""
)
_CSV_HEADER = re.compile(
    rb"""(?im)(?:^#?|[,;\t|\r])[ "\xc2\xa0]*collective[ "\xc2\xa0]*(?:[,;\t|\r]|$)"""
)


def recognises(head: bytes) -> bool:
    start = head[:16384]
    if b"\0" in start or (start.lstrip().startswith(b"{") and b"calls" not in start.lower()):
        return False
    return bool(_YAML_KEY.search(start) or _CSV_HEADER.search(start))


def read(source: WorkloadFile) -> list[RankTrace]:
    data, path = source.stream.read(), source.path
    if _YAML_KEY.search(data[:16384]):
        rows = list(_yaml_rows(decode(data), path))
    else:
        rows = _with_one_mark(list(read_rows(decode(data), path, ("collective", "count"))))
    if not rows:
        raise NoWorkloadError(f"{path} lists no calls. Add one for each kind of call.")
    calls, others = [], []
    for row in rows:
        _check_names(row)
        if is_untunable(name := row.text("collective")):
            others.append((re.sub(r"^mpi_", "", name.lower()), _usage(row)))
        else:
            calls.append((_call(row), _usage(row)))
    return [
        RankTrace(
            source=path, format=FORMAT, calls=sum_usage(calls), other_calls=sum_usage(others)
        )
    ]


def _with_one_mark(rows: list[TableRow]) -> list[TableRow]:
    """Read `1.200` by one convention in every column: the one that all the numbers allow."""
    proofs: dict[str, str] = {}
    doubtful = None
    for row in rows:
        for field in (*_COUNTING, "time", "time_us"):
            text = row.text(field)
            number = re.sub(r"\s*[^\W\d]+$", "", text)
            readings = number_readings(number)
            if len(set(readings.values())) > 1:
                doubtful = doubtful or (row, field)
            is_whole = field in _COUNTING and number == text
            marks = [mark for mark, value in readings.items() if value.isdecimal() or not is_whole]
            if len(marks) == 1:
                proofs.setdefault(marks[0], f'{field} "{text}"')
    if len(proofs) > 1 and doubtful:
        row, field = doubtful
        raise InputError(
            f'{row.place}: {field} "{row.text(field)}" is in doubt, since the file mixes decimal '
            f"marks: {proofs['.']} needs a point, and {proofs[',']} a comma.",
            "Use one mark, and none between thousands.",
        )
    if len(proofs) != 1:
        return rows
    (mark,) = proofs
    return [replace(row, decimal_mark=lambda _: mark) for row in rows]


def _yaml_rows(text: str, path: Path) -> Iterator[TableRow]:
    entries, node = parse_yaml(text, path, KIND)
    if isinstance(node, yaml.MappingNode):
        found = [(entries[k.value], v) for k, v in node.value if k.value.lower() == "calls"]
        entries, node = found[0] if found else (None, None)
    if not isinstance(node, yaml.SequenceNode):
        raise NoWorkloadError(f'{path} has no list of calls. Under "calls:", write: {_EXAMPLE}')
    for entry, entry_node in zip(entries, node.value, strict=True):
        place = f"{path}, line {entry_node.start_mark.line + 1}"
        if not isinstance(entry, dict):
            raise InputError(f"{place} is not a call. Write it like: {_EXAMPLE}")
        fields = {
            re.sub(r"[\s-]", "_", key.strip().lower()): _UNKNOWN if value is None else str(value)
            for key, value in entry.items()
        }
        yield TableRow(place, fields, partial(_yaml_decimal_mark, fields))


def _yaml_decimal_mark(fields: dict[str, str], name: str) -> str:
    """YAML's mark is ".", but a time or a size typed as `1,500 ms` may mean one and a half."""
    return "" if name.startswith(("time", "size")) and "," in fields[name] else "."


def _call(row: TableRow) -> Call:
    ranks = row.whole("ranks", most=MAX_RANKS) if _is_given(row, "ranks") else None
    nodes = row.whole("nodes", most=ranks or MAX_RANKS) if _is_given(row, "nodes") else None
    dtype = dtype_name(row.text("dtype"))
    if _is_given(row, "dtype") and not dtype:
        raise row.error("dtype", "one of torch's types, such as bfloat16")
    name = row.text("collective")
    is_uneven = bare_name(name) in UNEVEN
    if _POINT_TO_POINT.fullmatch(bare_name(name)):
        name = "sendrecv"
    collective = row.parsed(parse_collective, name[:-1] if is_uneven else name)
    reduction = _reduction(row, collective)
    return Call(plain(collective), ranks, _size(row), nodes, dtype, is_uneven, reduction)


def _usage(row: TableRow) -> Usage:
    count, time_us = row.whole("count"), _time_us(row)
    return Usage(count, None if time_us is None else time_us * count)


def _reduction(row: TableRow, collective: str) -> str | None:
    implied = "avg" if collective in AVERAGED else None
    if not _is_given(row, "reduction"):
        return implied
    if (given := row.text("reduction").lower()) not in ("avg", implied or "sum"):
        raise row.error("reduction", implied or "sum or avg")
    return given if plain(collective) in AVERAGE_OF else None


def _is_given(row: TableRow, field: str) -> bool:
    return row.text(field).lower() not in ("", _UNKNOWN)


def _check_names(row: TableRow) -> None:
    """Refuse missing, conflicting and misspelt fields. Others, such as a comment, may stay."""
    absent = [field for field in _FIELDS if field not in row.fields]
    for name in row.fields:
        is_other = name not in (*_FIELDS, "note", "notes")
        if is_other and difflib.get_close_matches(name, absent, cutoff=0.8):
            raise InputError(f"{row.place}: {not_known('field', name, absent)}")
    for field in ("collective", "count"):
        if not _is_given(row, field):
            raise InputError(f'{row.place}: "{field}" is missing. Add it.')
    for one, other in (("bytes", "size"), ("time", "time_us")):
        if _is_given(row, one) and _is_given(row, other):
            raise InputError(f'{row.place} gives both "{one}" and "{other}". Keep one.')


def _size(row: TableRow) -> int | None:
    field = "size" if _is_given(row, "size") or not row.text("bytes") else "bytes"
    text = row.text(field)
    if not text:
        raise InputError(f'{row.place} has no size. Give the whole buffer as "bytes" or "size".')
    if not _is_given(row, field):
        return None
    if not (unit := re.search(r"(?i)[a-z]*[bkmgts]$", text)):
        return row.whole(field, least=0)
    if re.search("[.,]", text):
        text = f"{row.positive(field, unit[0])}{unit[0]}"
    return row.parsed(parse_size, text)


def _time_us(row: TableRow) -> float | None:
    if _is_given(row, "time_us"):
        return row.positive("time_us")
    if not _is_given(row, "time"):
        return None
    text = row.text("time")
    for unit, factor in _MICROSECONDS.items():
        if text.lower().endswith(unit):
            return row.positive("time", text[-len(unit) :]) * factor
    raise row.error("time", "one call's time with its unit, such as 350us or 1.2ms")


def write_list(workload: Workload) -> str:
    """The workload's calls as YAML that reads back the same."""
    lines = ["# bytes: the whole buffer. count: one rank's calls. time_us: one call.", "calls:"]
    for call, usage in workload.calls.items():
        fields = {
            "ranks": call.ranks or _UNKNOWN,
            "nodes": call.nodes or _UNKNOWN,
            "bytes": _UNKNOWN if call.bytes is None else call.bytes,
            "count": usage.count,
            "dtype": dtype_name(call.dtype or ""),
            "reduction": call.reduction,
        }
        lines.append(_line(call.name, fields, usage))
    for name, usage in workload.other_calls.items():
        if is_untunable(name):  # Any other would be refused as a misspelling.
            lines.append(_line("_".join(name.split()), {"count": usage.count}, usage))
    return "\n".join(lines) + "\n"


def _line(name: str, fields: Mapping[str, object], usage: Usage) -> str:
    time_us = f"{usage.time_us / usage.count:.9g}" if usage.time_us else None
    given = {"collective": name, **fields, "time_us": time_us}
    pairs = (f"{key}: {value}" for key, value in given.items() if value is not None)
    return f"  - {{{', '.join(pairs)}}}"
