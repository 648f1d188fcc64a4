"""Landscapes: a table of recorded times for each configuration in each cell."""

import statistics
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from autotune.core.cell import MAX_RANKS, Cell, Scale, parse_collective
from autotune.core.config import DEFAULT, Config
from autotune.core.errors import InputError, about
from autotune.core.files import read_text
from autotune.core.grouping import grouped
from autotune.core.labels import parse_label
from autotune.core.measurement import Measurement, Phase, Status
from autotune.core.table import TableRow, read_rows, write_rows

REQUIRED_COLUMNS = ("collective", "nodes", "ranks", "bytes", "config", "time_us")
COLUMNS = ("system", "library", *REQUIRED_COLUMNS, "n_samples", "time_p25_us", "time_p75_us")
_MAX_FILE_BYTES = 64 * 2**20


@dataclass(frozen=True, kw_only=True, slots=True)
class Timing:
    time_us: float
    n_samples: int | None = None
    p25_us: float | None = None
    p75_us: float | None = None


Times = Mapping[Cell, Mapping[Config, Timing]]


@dataclass(frozen=True, kw_only=True, slots=True)
class Recorded:
    """One row of a landscape."""

    cell: Cell
    config: Config
    timing: Timing
    repeat: int = 1
    launch: str = ""
    """Rows with one value were recorded in one launch."""
    is_wrong: bool = False
    place: str = field(default="", compare=False)


@dataclass(frozen=True, kw_only=True)
class Landscape:
    system: str
    library: str
    times: Times
    rows: Sequence[Recorded] = field(default=(), compare=False)
    """What `times` was made from, if that was a file or an import."""

    @classmethod
    def of_rows(cls, rows: Sequence[Recorded], system: str, library: str) -> "Landscape":
        """Take the median of repeats, and leave out any pair that ever had wrong data."""
        groups = grouped(rows, lambda row: (row.cell, row.config))
        times: dict[Cell, dict[Config, Timing]] = defaultdict(dict)
        for (cell, config), group in groups.items():
            if not any(row.is_wrong for row in group):
                times[cell][config] = _median([row.timing for row in group])
        return cls(system=system, library=library, times=dict(times), rows=rows)

    def launches(self, scale: Scale) -> list["Landscape"]:
        """Each recorded launch that has rows at a scale. A row that names none is in all."""
        valid = (row for row in self.rows if row.config in self.times.get(row.cell, ()))
        groups = grouped((row for row in valid if row.cell.scale == scale), lambda row: row.launch)
        shared = groups.pop("", [])
        return [
            self.of_rows(groups[name] + shared, self.system, self.library)
            for name in sorted(groups)
        ] or [self]

    def to_csv(self) -> str:
        """Write the table. `repeat`, `launch` and `status` appear only if a row needs them."""
        rows = self.rows or [
            Recorded(cell=cell, config=config, timing=timing)
            for cell, by_config in self.times.items()
            for config, timing in by_config.items()
        ]
        needed = {
            "repeat": any(r.repeat > 1 for r in rows),
            "launch": any(r.launch for r in rows),
            "status": any(r.is_wrong for r in rows),
        }
        columns = [*COLUMNS, *filter(needed.get, needed)]
        ordered = sorted(rows, key=lambda r: (r.cell, bool(r.config), str(r.config)))
        fields = ({"system": self.system, "library": self.library} | _fields(r) for r in ordered)
        return write_rows(columns, ([each[name] for name in columns] for each in fields))


def _fields(row: Recorded) -> dict[str, object]:
    timing = row.timing
    times = {"time_us": timing.time_us, "time_p25_us": timing.p25_us, "time_p75_us": timing.p75_us}
    return {
        **asdict(row.cell),
        **{name: time_us and float(f"{time_us:.12g}") for name, time_us in times.items()},
        "config": str(row.config),
        "n_samples": timing.n_samples,
        "repeat": row.repeat,
        "launch": row.launch,
        "status": Status.WRONG if row.is_wrong else Status.OK,
    }


def _median(timings: Sequence[Timing]) -> Timing:
    def median(values: Iterable[float | None]) -> float | None:
        given = [value for value in values if value]
        return statistics.median(given) if given else None

    if len(timings) == 1:
        return timings[0]
    return Timing(
        time_us=statistics.median(timing.time_us for timing in timings),
        n_samples=sum(timing.n_samples or 0 for timing in timings) or None,
        p25_us=median(timing.p25_us for timing in timings),
        p75_us=median(timing.p75_us for timing in timings),
    )


@about("replay")
def load_landscape(path: Path) -> Landscape:
    """Read a landscape, refusing repeated rows unless `repeat` or `launch` tells them apart."""
    landscape = read_landscape(read_text(path, "landscape", _MAX_FILE_BYTES), path)
    seen = set()
    for row in landscape.rows:
        if (row.cell, row.config, row.repeat, row.launch) in seen:
            raise InputError(
                f"{row.place} repeats {row.config} for {row.cell}. Keep one of the rows."
            )
        seen.add((row.cell, row.config, row.repeat, row.launch))
    return landscape


def read_landscape(text: str, path: Path) -> Landscape:
    rows, origin = [], None
    for row in read_rows(text, path, REQUIRED_COLUMNS):
        cell, config = _pair(row)
        this_origin = (row.text("system") or path.stem, row.text("library") or "unknown")
        origin = origin or this_origin
        if origin != this_origin and _folded(origin) != _folded(this_origin):
            raise InputError(
                f'{row.place} is of "{", ".join(this_origin)}", but earlier rows are of '
                f'"{", ".join(origin)}". Give each system and library its own file.'
            )
        timing = Timing(
            time_us=row.positive("time_us"),
            n_samples=row.whole("n_samples", 0) if _is_given(row, "n_samples") else None,
            p25_us=row.positive("time_p25_us") if _is_given(row, "time_p25_us") else None,
            p75_us=row.positive("time_p75_us") if _is_given(row, "time_p75_us") else None,
        )
        rows.append(
            Recorded(
                cell=cell,
                config=config,
                timing=timing,
                repeat=row.whole("repeat", 0) if _is_given(row, "repeat") else 1,
                launch=row.text("launch").lower(),
                is_wrong=row.text("status").lower() == Status.WRONG,
                place=row.place,
            )
        )
    if origin is None:
        raise InputError(f"{path} has a header but no rows. Add the recorded times.")
    return Landscape.of_rows(rows, *origin)


def _folded(names: Iterable[str]) -> list[str]:
    return [unicodedata.normalize("NFKC", name).casefold() for name in names]


def _is_given(row: TableRow, column: str) -> bool:
    return row.text(column).lower() not in ("", "-", "na", "n/a", "#n/a", "nan", "null", "none")


def _pair(row: TableRow) -> tuple[Cell, Config]:
    collective = row.parsed(parse_collective, row.text("collective"))
    config = row.parsed(parse_label, row.text("config"))
    nodes = row.whole("nodes", 1, MAX_RANKS)
    ranks, size = row.whole("ranks", nodes, MAX_RANKS), row.whole("bytes")
    return Cell(collective=collective, nodes=nodes, ranks=ranks, bytes=size), config


def landscape_of(measurements: Iterable[Measurement], system: str, library: str) -> Landscape:
    """Reduce a run's measurements to one time for each cell and configuration.

    Launches differ far more than configurations do, so each time is first scaled by its own
    launch's default to the level of the cell's median default. Imported times are kept as
    they are: their launch numbers only count repeats.
    """
    measurements = [m for m in measurements if m.time_us]
    if all(m.phase is Phase.IMPORTED for m in measurements):
        return Landscape.of_rows(list(map(_row, measurements)), system, library)
    times = {}
    for cell, own in grouped(measurements, lambda m: m.cell).items():
        by_config = grouped(own, lambda m: m.config)
        defaults = {m.launch: m.time_us for m in by_config.get(DEFAULT, []) if m.time_us}
        typical = statistics.median(defaults.values()) if defaults else 1.0
        factors = {launch: typical / time_us for launch, time_us in defaults.items()}
        times[cell] = {
            config: _median([_timing(m, factors.get(m.launch, 1) if config else 1) for m in group])
            for config, group in by_config.items()
        }
    return Landscape(system=system, library=library, times=times)


def launches_of(measurements: Iterable[Measurement], system: str, library: str) -> Landscape:
    """Keep each launch's own times, so that a replay has the run's real noise."""
    rows = [
        replace(_row(m), repeat=1, launch=str(m.launch))
        for m in measurements
        if m.time_us and not m.control
    ]
    return Landscape.of_rows(rows, system, library)


def _row(m: Measurement) -> Recorded:
    wrong = m.status is Status.WRONG
    return Recorded(
        cell=m.cell, config=m.config, timing=_timing(m), repeat=m.launch, is_wrong=wrong
    )


def _timing(m: Measurement, factor: float = 1) -> Timing:
    time, p25, p75 = (us and us * factor for us in (m.time_us, m.p25_us, m.p75_us))
    return Timing(time_us=time or 0.0, n_samples=m.n_samples or None, p25_us=p25, p75_us=p75)
