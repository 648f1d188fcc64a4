"""Find imported runs that are far slower than others of the same work.

A median of both kinds is a time that no run had, so figures rest on the faster ones alone.
"""

import math
import statistics
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from autotune.core.grouping import grouped
from autotune.core.measurement import Measurement, Status

# Healthy nodes differ more in latency, by the switches between them, than in bandwidth.
_SLOW_WHEN_LARGE, _SLOW_WHEN_SMALL = 1.5, 4.0
_LARGE_BYTES = 2**20
_RUN = attrgetter("source", "cell.collective", "cell.nodes", "cell.ranks", "config", "env")


class SlowRun(NamedTuple):
    timings: list[Measurement]
    slowdown: float
    """The median over its sizes."""
    own: Measurement
    good: Measurement
    """These two are of one size that shows the difference."""


def by_work(measurements: Iterable[Measurement]) -> list[list[list[Measurement]]]:
    """For each collective, scale and label, the timings of each imported run."""
    runs: dict[Hashable, dict[str, list[Measurement]]] = defaultdict(lambda: defaultdict(list))
    timed = [m for m in measurements if m.source and m.time_us and m.status is Status.OK]
    for (source, *work), rows in groupby(timed, _RUN):
        runs[tuple(work)][source] += rows
    return [list(by_source.values()) for by_source in runs.values()]


def slow_among(runs: Sequence[list[Measurement]]) -> list[SlowRun]:
    """Hold runs against their best quarter, since one bad node of three spoils most pairs."""
    if len(runs) < 2 or _are_close(runs):
        return []
    typical = [_typical(run) for run in runs]
    by_size: dict[int, list[Measurement]] = defaultdict(list)
    for run in typical:
        for size, m in run.items():
            by_size[size].append(m)
    good = {
        size: sorted(each, key=_undisturbed_us)[math.ceil(len(each) / 4) - 1]
        for size, each in by_size.items()
        if len(each) > 1
    }
    slow = [found for pair in zip(runs, typical, strict=True) if (found := _judge(*pair, good))]
    # If each is slow at other sizes, the one that is least so stands for them.
    return sorted(slow, key=lambda run: -run.slowdown)[: len(runs) - 1]


def _are_close(runs: Sequence[list[Measurement]]) -> bool:
    """A quick test that spares most imports the rest."""
    times_us: dict[int, list[float]] = defaultdict(list)
    for run in runs:
        for m in run:
            times_us[m.cell.bytes].append(m.time_us or 0.0)
    return all(max(each) < _SLOW_WHEN_LARGE * min(each) for each in times_us.values())


def _undisturbed_us(m: Measurement) -> float:
    """Noise only adds time, and seldom to both columns."""
    return min(m.time_us or math.inf, m.in_place_us or math.inf)


def _typical(timings: Sequence[Measurement]) -> dict[int, Measurement]:
    sizes = grouped(sorted(timings, key=_undisturbed_us), lambda m: m.cell.bytes)
    return {size: each[(len(each) - 1) // 2] for size, each in sizes.items()}


def _judge(
    timings: list[Measurement], own: Mapping[int, Measurement], good: Mapping[int, Measurement]
) -> SlowRun | None:
    for is_large, limit in ((True, _SLOW_WHEN_LARGE), (False, _SLOW_WHEN_SMALL)):
        ratios = {
            size: _undisturbed_us(m) / _undisturbed_us(good[size])
            for size, m in own.items()
            if size in good and (size >= _LARGE_BYTES) == is_large
        }
        if ratios and (slowdown := statistics.median_low(ratios.values())) >= limit:
            size = max(size for size in ratios if ratios[size] >= slowdown)
            return SlowRun(timings, slowdown, own[size], good[size])
    return None


def agreeing(measurements: Sequence[Measurement]) -> tuple[list[Measurement], str]:
    """All but the timings of slow runs, and a sentence that names those, if there are any."""
    slow = [run for runs in by_work(measurements) for run in slow_among(runs)]
    left_out = {id(m) for run in slow for m in run.timings}
    first, *others = dict.fromkeys(run.own.source for run in slow) or [""]
    more = f" and {len(others):,} more" if others else ""
    note = f"The figures leave out {first}{more}, far slower than other runs of the same test."
    return [m for m in measurements if id(m) not in left_out], note if slow else ""
