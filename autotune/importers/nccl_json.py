"""The file that nccl-tests writes with -J. Its `env` may hold secrets, so none of it is kept."""

import json
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field, ValidationError
from pydantic_core import from_json

from autotune.core.errors import InputError, plural
from autotune.core.units import MAX_BYTES
from autotune.importers.lines import quoted
from autotune.importers.model import BenchmarkRun, Hints, LogReader, each_run
from autotune.importers.nccl_collective import ResultRow, as_time
from autotune.importers.nccl_table import KNOBS, Device, Table, to_run, version_of

_Count = Annotated[int, Field(ge=0, le=MAX_BYTES)]
_Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]
_Time = Annotated[float, Field(gt=0, allow_inf_nan=False)]
_MOST_GPUS_PER_PROCESS = 64
_LAST_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*+\\?|[\w.+-]*\s*')


class _Half(BaseModel):
    time: _Amount = 0
    cpu_time: _Amount = 0
    alg_bw: _Amount
    bus_bw: _Amount
    nwrong: float | None = None


class _Iterations(BaseModel):
    skipped_iterations: _Count = 0
    times_us: list[_Time] = Field(default_factory=list)
    per_process_max_times_us: list[list[_Time]] = Field(default_factory=list)


class _Result(BaseModel):
    size: _Count
    count: _Count = 0
    type: str = ""
    redop: str = "none"
    root: int = -1
    out_of_place: _Half
    in_place: dict[str, Any] | None = None
    out_of_place_per_iter: Any = None


class _Device(BaseModel):
    rank: _Count
    group: int = 0
    hostname: str
    device_info: str = ""


class _Settings(BaseModel):
    nthreads: Annotated[int, Field(ge=1, le=_MOST_GPUS_PER_PROCESS)] = 1
    ngpus: Annotated[int, Field(ge=1, le=_MOST_GPUS_PER_PROCESS)] = 1
    devices: list[_Device] = Field(default_factory=list)


class _Bounds(BaseModel):
    count: _Count = 0


class _Document(BaseModel):
    args: list[str] = Field(default_factory=list)
    nccl_version: int | str = 0
    config: _Settings = _Settings()
    results: list[Any] = Field(default_factory=list)
    out_of_bounds: _Bounds | None = None
    errors: list[Any] = Field(default_factory=list)


def _recognises(text: str) -> bool:
    keys = ('"nccl_version"', '"out_of_place"')
    return text.lstrip().startswith("{") and any(key in text for key in keys)


def _read(text: str, path: Path, hints: Hints) -> Iterator[BenchmarkRun | InputError]:
    return each_run(path, {1: text}, _run, hints)


def _parse(text: str) -> tuple[Any, bool]:
    """The data, and whether it is complete. A run that dies leaves its brackets open."""
    try:
        return from_json(text), True
    except ValueError as error:
        if not _is_cut_short(text):
            raise InputError(f"it is not valid JSON: {error}. Use the text output.") from None
    try:
        return from_json(text, allow_partial=True), False
    except ValueError:
        raise InputError("its JSON is cut short. Use the text output.") from None


def _is_cut_short(text: str) -> bool:
    """Whether the JSON is sound up to its last token. A partial parse would skip other damage."""
    try:
        json.loads(text)
    except json.JSONDecodeError as error:
        return bool(_LAST_TOKEN.fullmatch(text, error.pos))
    except (ValueError, RecursionError):
        pass
    return False


def _run(text: str, hints: Hints) -> BenchmarkRun:
    data, is_complete = _parse(text)
    if not is_complete and "results" not in data:
        data.pop("config", None)  # Half a list of devices would give the wrong ranks.
    try:
        document = _Document.model_validate(data)
    except ValidationError as error:
        key = ".".join(map(str, error.errors()[0]["loc"]))
        raise InputError(f'"{key}" is not as nccl-tests writes it. Use the text output.') from None
    version = str(document.nccl_version)
    table = Table(
        version=version_of(int(version)) if version.isdecimal() and 4 <= len(version) <= 6 else "",
        program=document.args[0] if document.args else "",
        devices=_devices(document.config),
        out_of_bounds=document.out_of_bounds.count if document.out_of_bounds else None,
        failure=next((quoted(e) for e in document.errors if isinstance(e, str) and e.strip()), ""),
    )
    results = document.results
    if not is_complete and not document.out_of_bounds:
        table.failure = "the file stops before the test's summary"
        # The last result may end in the middle of a number.
        results = results[:-1] + [r for r in results[-1:] if "actual_iterations" in str(r)]
    table.rows = [row for result in results if (row := _row(result, table))]
    if damaged := len(results) - len(table.rows):
        table.notes.append(f"left out {plural(damaged, 'result')} with no out-of-place time.")
    env = data.get("env")
    names = {str(entry).partition("=")[0] for entry in env} if isinstance(env, list | dict) else ()
    if hints.config is None and (forcing := [name for name in KNOBS if name in names]):
        table.notes.append(
            f"it ran with {forcing[0]} set, but counts as the default. Give --config."
        )
    return to_run(table, hints)


def _devices(settings: _Settings) -> dict[int, Device]:
    """List every device by rank. Most versions write only the first device of each process."""
    each = settings.nthreads * settings.ngpus
    return {
        rank: Device(device.group, quoted(device.hostname), quoted(device.device_info))
        for device in settings.devices
        if device.rank % each == 0
        for rank in range(device.rank, device.rank + each)
    }


def _row(data: Any, table: Table) -> ResultRow | None:
    try:
        result = _Result.model_validate(data)
    except ValidationError:
        return None
    half = result.out_of_place
    if result.size and not (half.time or half.cpu_time):
        return None
    table.has_cpu_time |= bool(half.cpu_time)
    in_place = (result.in_place or {}).get("nwrong", math.nan)
    is_given = in_place is None or (isinstance(in_place, int | float) and 0 <= in_place < 1e30)
    return ResultRow(
        size=result.size,
        elements=result.count,
        dtype=result.type.strip().lower(),
        redop=result.redop.strip().lower(),
        root=result.root,
        time_us=half.time or half.cpu_time,
        algbw=half.alg_bw,
        busbw=half.bus_bw,
        errors=(half.nwrong, in_place) if is_given else (half.nwrong,),
        samples_us=_samples_us(result.out_of_place_per_iter),
        in_place_us=as_time((result.in_place or {}).get("time")),
    )


def _samples_us(data: Any) -> list[float]:
    try:
        found = _Iterations.model_validate(data or {})
    except ValidationError:
        return []
    slowest = list(map(max, zip(*found.per_process_max_times_us, strict=False)))
    return (slowest or found.times_us)[found.skipped_iterations :]


READER = LogReader("nccl-tests JSON", _recognises, _read, is_whole_file=True)
