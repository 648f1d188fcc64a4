"""How far the default's slowest calls lie from its usual ones."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass

import numpy as np

from autotune.core.cell import Cell
from autotune.core.errors import plural
from autotune.core.measurement import Measurement
from autotune.core.units import format_time_us
from autotune.health.diagnosis.curves import default_timings
from autotune.health.diagnosis.setting import Setting
from autotune.health.diagnosis.wording import first_lines, first_names
from autotune.health.findings import Finding

# With fewer, a percentile would be little more than the slowest call.
SAMPLES_FOR_P50, SAMPLES_FOR_P95, SAMPLES_FOR_P99 = 10, 40, 200
# A slow call takes this many times its launch's median, and longer than an interrupt explains.
_SLOW_FACTOR, _SLOW_BY_US = 3.0, 20.0
_HEAVY_SHARE, _LEAST_SLOW_CALLS = 0.01, 3
_SLOW_QUARTILE = 2.0


@dataclass(frozen=True, kw_only=True)
class Tail:
    p50_us: float
    p95_us: float | None
    p99_us: float | None
    jitter: float
    """The interquartile range as a share of the median."""
    n: int

    def __str__(self) -> str:
        times = {"P50": self.p50_us, "P95": self.p95_us, "P99": self.p99_us}
        known = ", ".join(f"{name} {format_time_us(us)}" for name, us in times.items() if us)
        return f"{known}, jitter {self.jitter:.0%}"


@dataclass(frozen=True, kw_only=True)
class _Heavy:
    cell: Cell
    source: str
    slow_share: float
    evidence: str


def tails(measurements: Iterable[Measurement]) -> dict[Cell, Tail]:
    """The default's percentiles over all launches, in each cell with enough per-call samples."""
    samples: dict[Cell, list[float]] = defaultdict(list)
    for m in default_timings(measurements):
        samples[m.cell] += _samples(m)
    return {c: _tail(samples[c]) for c in sorted(samples) if len(samples[c]) >= SAMPLES_FOR_P50}


def tail_findings(timings: Sequence[Measurement], setting: Setting) -> Iterator[Finding]:
    groups: dict[tuple[Cell, str], list[Measurement]] = defaultdict(list)
    for m in timings:
        if (m.raw or m.p75_us) and not setting.is_oversubscribed(m.cell.scale):
            groups[m.cell, m.source].append(m)
    judged = (
        _by_samples(g) if any(map(_samples, g)) else _by_quartile(g) for g in groups.values()
    )
    if heavy := sorted(filter(None, judged), key=lambda found: -found.slow_share):
        yield Finding(
            kind="tail_latency",
            message=f"{first_names(found.cell.collective for found in heavy)}: some calls take "
            f"far longer than the rest, in {plural(len({h.cell for h in heavy}), 'cell')}. "
            "Every rank waits for each of them.",
            evidence=first_lines([f"{found.cell}: {found.evidence}." for found in heavy]),
            advice="Look for other work on the nodes, ranks that are not bound to cores, and "
            "congestion or retransmits in the network. Then measure again on idle nodes.",
            details={
                "cases": [
                    asdict(h.cell) | {"source": h.source, "slow_share": h.slow_share}
                    for h in heavy
                ]
            },
        )
    if by_cell := tails(timings):
        yield _description(by_cell)


def _samples(m: Measurement) -> list[float]:
    return list(m.raw.get("max_us", ())) if m.raw else []


def _tail(samples: Sequence[float]) -> Tail:
    p25, p50, p75, p95, p99 = np.percentile(samples, [25, 50, 75, 95, 99]).tolist()
    return Tail(
        p50_us=p50,
        p95_us=p95 if len(samples) >= SAMPLES_FOR_P95 else None,
        p99_us=p99 if len(samples) >= SAMPLES_FOR_P99 else None,
        jitter=(p75 - p25) / p50 if p50 else 0.0,
        n=len(samples),
    )


def _by_samples(group: Sequence[Measurement]) -> _Heavy | None:
    """Each call is held against its own launch, since launches differ in level."""
    slow: dict[int, int] = defaultdict(int)
    samples: list[float] = []
    for m in group:
        if own := sorted(_samples(m)):
            median_us = own[(len(own) - 1) // 2]
            limit_us = max(_SLOW_FACTOR * median_us, median_us + _SLOW_BY_US)
            slow[m.launch] += sum(time_us >= limit_us for time_us in own)
            samples += own
    count, chance = sum(slow.values()), _HEAVY_SHARE / 2 * len(samples)
    # Among hundreds of cells, some would pass the share by luck alone.
    least = max(_LEAST_SLOW_CALLS, _HEAVY_SHARE * len(samples), chance + 3 * math.sqrt(chance))
    recurs = 2 * sum(map(bool, slow.values())) > len(slow)
    if count < least or not recurs or len(samples) < SAMPLES_FOR_P50:
        return None
    first = group[0]
    return _Heavy(
        cell=first.cell,
        source=first.source,
        slow_share=count / len(samples),
        evidence=f"{count:,} of {len(samples):,} calls{f' in {first.source}' * bool(first.source)}"
        f" took {_SLOW_FACTOR:g} times the median or more ({_tail(samples)})",
    )


def _by_quartile(group: Sequence[Measurement]) -> _Heavy | None:
    """A landscape, or a run that kept no samples, has only its quartiles to go by."""
    m = min(group, key=lambda m: (m.p75_us or 0) / (m.time_us or 1))
    median_us, p75_us = m.time_us or 0.0, m.p75_us or 0.0
    limit_us = max(_SLOW_QUARTILE * median_us, median_us + _SLOW_BY_US)
    if p75_us < limit_us or 0 < m.n_samples < SAMPLES_FOR_P50:
        return None
    return _Heavy(
        cell=m.cell,
        source=m.source,
        slow_share=0.25,
        evidence=f"a quarter of the calls took {format_time_us(p75_us)} or more, against a median "
        f"of {format_time_us(median_us)}",
    )


def _description(by_cell: dict[Cell, Tail]) -> Finding:
    def stretch(cell: Cell) -> float:
        tail = by_cell[cell]
        return (tail.p99_us or tail.p95_us or tail.p50_us) / (tail.p50_us or 1)

    longest = {cell.collective: cell for cell in sorted(by_cell, key=stretch)}
    jitter = float(np.median([tail.jitter for tail in by_cell.values()]))
    lacking = sum(tail.p99_us is None for tail in by_cell.values())
    return Finding(
        kind="tails",
        message=f"Jitter is {jitter:.0%} in the typical cell. The longest tails are:",
        evidence="\n".join(
            f"{cell}: {by_cell[cell]}, of {plural(by_cell[cell].n, 'call')}."
            for cell in sorted(longest.values())
        ),
        advice=f"P99 needs {SAMPLES_FOR_P99} calls, which {lacking:,} of "
        f"{plural(len(by_cell), 'cell')} did not have. `autotune bench` takes more, as far as "
        "its budget allows."
        if lacking
        else "",
        is_alarm=False,
        details={"cases": [asdict(cell) | asdict(tail) for cell, tail in by_cell.items()]},
    )
