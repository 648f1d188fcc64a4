"""Landscapes: a table of recorded times for each configuration in each cell."""

import statistics
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from autotune.core.cell import MAX_RANKS, Cell, parse_collective
from autotune.core.config import DEFAULT, Config
from autotune.core.errors import InputError
from autotune.core.files import read_text
from autotune.core.measurement import Measurement
from autotune.core.table import Row, read_rows, write_rows

REQUIRED_COLUMNS = ("collective", "nodes", "ranks", "bytes", "config", "time_us")
COLUMNS = ("system", "library", *REQUIRED_COLUMNS, "n_samples", "time_p25_us", "time_p75_us")
_MAX_FILE_BYTES = 64 * 2**20


@dataclass(frozen=True, kw_only=True, slots=True)
class Timing:
    time_us: float
    n_samples: int | None = None
    p25_us: float | None = None
    p75_us: float | None = None


@dataclass(frozen=True, kw_only=True)
class Landscape:
    system: str
    library: str
    times: Mapping[Cell, Mapping[Config, Timing]]

    def to_csv(self) -> str:
        rows = (
            (self.system, self.library, *cell.series, cell.bytes, str(config), *_fields(timing))
            for cell in sorted(self.times)
            for config, timing in sorted(
                self.times[cell].items(), key=lambda kv: (bool(kv[0]), str(kv[0]))
            )
        )
        return write_rows(COLUMNS, rows)


def _fields(timing: Timing) -> tuple[float | None, ...]:
    def rounded(time_us: float | None) -> float | None:
        return time_us and float(f"{time_us:.12g}")

    return (
        rounded(timing.time_us),
        timing.n_samples,
        rounded(timing.p25_us),
        rounded(timing.p75_us),
    )


def load_landscape(path: Path) -> Landscape:
    times: dict[Cell, dict[Config, Timing]] = defaultdict(dict)
    origin = None
    for row in read_rows(read_text(path, "landscape", _MAX_FILE_BYTES), path, REQUIRED_COLUMNS):
        cell, config = _pair(row)
        this_origin = (row.text("system") or path.stem, row.text("library") or "unknown")
        origin = origin or this_origin
        if origin != this_origin and _folded(origin) != _folded(this_origin):
            raise InputError(
                f'{row.place} is of "{", ".join(this_origin)}", but earlier rows are of '
                f'"{", ".join(origin)}". Give each system and library its own file.'
            )
        if config in times[cell]:
            raise InputError(f"{row.place} repeats {config} for {cell}. Keep one of the rows.")
        times[cell][config] = Timing(
            time_us=row.positive("time_us"),
            n_samples=row.whole("n_samples", 0) if _is_given(row, "n_samples") else None,
            p25_us=row.positive("time_p25_us") if _is_given(row, "time_p25_us") else None,
            p75_us=row.positive("time_p75_us") if _is_given(row, "time_p75_us") else None,
        )
    if origin is None:
        raise InputError(f"{path} has a header but no rows. Add the recorded times.")
    return Landscape(system=origin[0], library=origin[1], times=dict(times))


def _folded(names: Iterable[str]) -> list[str]:
    return [unicodedata.normalize("NFKC", name).casefold() for name in names]


def _is_given(row: Row, column: str) -> bool:
    return row.text(column).lower() not in ("", "-", "na", "n/a", "#n/a", "nan", "null", "none")


def _pair(row: Row) -> tuple[Cell, Config]:
    try:
        collective = parse_collective(row.text("collective"))
        config = Config.parse(row.text("config").lower())
    except InputError as error:
        raise InputError(f"{row.place}: {error}") from None
    nodes = row.whole("nodes", 1, MAX_RANKS)
    ranks, size = row.whole("ranks", nodes, MAX_RANKS), row.whole("bytes")
    return Cell(collective=collective, nodes=nodes, ranks=ranks, bytes=size), config


def landscape_of(measurements: Iterable[Measurement], system: str, library: str) -> Landscape:
    """Boil a run's measurements down to one time per pair.

    Launches differ far more than configurations do, so each time is first scaled by its own
    launch's default to the level of the cell's median default.
    """
    by_pair: dict[Cell, dict[Config, list[Measurement]]] = defaultdict(lambda: defaultdict(list))
    for measurement in measurements:
        if measurement.time_us is not None:
            by_pair[measurement.cell][measurement.config].append(measurement)
    times = {}
    for cell, by_config in by_pair.items():
        defaults = {m.launch: m.time_us for m in by_config.get(DEFAULT, []) if m.time_us}
        typical = statistics.median(defaults.values()) if defaults else 1.0
        factors = {launch: typical / time_us for launch, time_us in defaults.items()}
        times[cell] = {
            config: _timing(group, factors if config else {})
            for config, group in by_config.items()
        }
    return Landscape(system=system, library=library, times=times)


def _timing(group: list[Measurement], factors: Mapping[int, float]) -> Timing:
    def median(field: str) -> float | None:
        values = [getattr(m, field) * factors.get(m.launch, 1) for m in group if getattr(m, field)]
        return statistics.median(values) if values else None

    return Timing(
        time_us=median("time_us") or 0.0,
        n_samples=sum(m.n_samples for m in group) or None,
        p25_us=median("p25_us"),
        p75_us=median("p75_us"),
    )
