"""How far the default's slowest calls lie from its usual ones."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import NamedTuple

import numpy as np
import scipy

from autotune.core.cell import Cell
from autotune.core.errors import plural
from autotune.core.measurement import Measurement
from autotune.core.units import format_time_us
from autotune.health.diagnosis.curves import Machine, default_timings
from autotune.health.findings import Finding, first_lines, first_names

# With fewer, a percentile would be little more than the slowest call.
SAMPLES_FOR_P50, SAMPLES_FOR_P95, SAMPLES_FOR_P99 = 10, 40, 200
# A slow call takes this many times its launch's median, and longer than an interrupt explains.
# On CPUs that interrupt stops the rank itself.
_SLOW_FACTOR, _SLOW_BY_US, _SLOW_BY_US_ON_CPUS = 3.0, 20.0, 100.0
# The scheduler of an idle machine delays up to this share of calls.
_USUAL_SHARE = 0.01
# The chance that it passes for a heavy tail, split among the cells (Bonferroni).
_FALSE_ALARM = 0.005
_SLOW_QUARTILE = 2.0


@dataclass(frozen=True, kw_only=True)
class Tail:
    p50_us: float
    p95_us: float | None
    p99_us: float | None
    jitter: float
    """The interquartile range as a share of the median."""
    n: int

    def percentiles(self) -> str:
        times = {"P50": self.p50_us, "P95": self.p95_us, "P99": self.p99_us}
        return ", ".join(f"{name} {format_time_us(us)}" for name, us in times.items() if us)

    def __str__(self) -> str:
        return f"{self.percentiles()}, jitter {self.jitter:.0%}"


class _HeavyTail(NamedTuple):
    slow_share: float
    evidence: str


def tails(measurements: Iterable[Measurement]) -> dict[Cell, Tail]:
    """The default's percentiles over all launches, in each cell with enough per-call samples."""
    samples: dict[Cell, list[float]] = defaultdict(list)
    for m in default_timings(measurements):
        samples[m.cell] += _samples(m)
    return {c: _tail(samples[c]) for c in sorted(samples) if len(samples[c]) >= SAMPLES_FOR_P50}


def heavy_tails(timings: Sequence[Measurement], machine: Machine) -> Iterator[Finding]:
    groups: dict[tuple[Cell, str], list[Measurement]] = defaultdict(list)
    for m in timings:
        if (m.raw or m.p75_us) and not machine.is_oversubscribed(m.cell.scale):
            groups[m.cell, m.source if m.raw else ""].append(m)

    def heavy(
        keys: Iterable[tuple[Cell, str]], by_us: float
    ) -> dict[tuple[Cell, str], _HeavyTail]:
        return {
            key: found
            for key in keys
            if (found := _by_samples(groups[key], len(groups), by_us) or _by_quartile(groups[key]))
        }

    seen = heavy(groups, _SLOW_BY_US)
    again = (key for key in seen if not machine.is_live or _launches(groups[key]) > 1)
    if sure := heavy(again, _SLOW_BY_US_ON_CPUS if machine.in_host_memory else _SLOW_BY_US):
        yield _finding(sure)
    elif once := {key: found for key, found in seen.items() if _launches(groups[key]) == 1}:
        yield _finding(once).unconfirmed()


def _launches(group: Sequence[Measurement]) -> int:
    return len({m.launch for m in group})


def _finding(by_place: Mapping[tuple[Cell, str], _HeavyTail]) -> Finding:
    heavy = sorted(by_place.items(), key=lambda entry: -entry[1].slow_share)
    cells = [cell for (cell, _), _ in heavy]
    cases = [asdict(c) | {"source": s, "slow_share": h.slow_share} for (c, s), h in heavy]
    return Finding(
        kind="tail_latency",
        message=f"{first_names(cell.collective for cell in cells)}: some calls take far longer "
        f"than the rest, in {plural(len(set(cells)), 'cell')}. Every rank waits for each of them.",
        evidence=first_lines([f"{cell}: {found.evidence}." for (cell, _), found in heavy]),
        advice="Look for other work on the nodes, ranks that are not bound to cores, and "
        "congestion or retransmits in the network. Then measure again on idle nodes.",
        details={"cases": cases},
    )


def tail_descriptions(timings: Sequence[Measurement]) -> Iterator[Finding]:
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


def _by_samples(group: Sequence[Measurement], cells: int, slow_by_us: float) -> _HeavyTail | None:
    """Count the calls far above their own launch's median, since launches differ in level."""
    slow, calls = Counter[int](), Counter[int]()
    samples: list[float] = []
    for m in group:
        if own := sorted(_samples(m)):
            median_us = own[(len(own) - 1) // 2]
            limit_us = max(_SLOW_FACTOR * median_us, median_us + slow_by_us)
            slow[m.launch] += sum(time_us >= limit_us for time_us in own)
            calls[m.launch] += len(own)
            samples += own
    count = slow.total()
    if 2 * sum(map(bool, slow.values())) <= len(slow) or len(samples) < SAMPLES_FOR_P50:
        return None
    if len(slow) > 1:  # One disturbed launch must not decide.
        worst = max(slow, key=lambda launch: slow[launch] - _USUAL_SHARE * calls[launch])
        del slow[worst], calls[worst]
    if scipy.special.bdtrc(slow.total() - 1, calls.total(), _USUAL_SHARE) > _FALSE_ALARM / cells:
        return None
    log = f" in {group[0].source}" if group[0].source else ""
    return _HeavyTail(
        slow_share=count / len(samples),
        evidence=f"{count:,} of {len(samples):,} calls{log} took {_SLOW_FACTOR:g} times the "
        f"median or more ({_tail(samples)})",
    )


def _by_quartile(group: Sequence[Measurement]) -> _HeavyTail | None:
    """Judge by the upper quartile in every launch, where there are no samples."""
    if _launches(group) < 2 or any(map(_samples, group)):
        return None
    m = min(group, key=lambda m: (m.p75_us or 0) / (m.time_us or 1))
    median_us, p75_us = m.time_us or 0.0, m.p75_us or 0.0
    limit_us = max(_SLOW_QUARTILE * median_us, median_us + _SLOW_BY_US)
    if p75_us < limit_us or 0 < m.n_samples < SAMPLES_FOR_P50:
        return None
    return _HeavyTail(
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
