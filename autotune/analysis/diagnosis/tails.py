"""How far the default's slowest calls lie from its usual ones."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from autotune.core.cell import Cell
from autotune.core.measurement import Measurement, Status

# A percentile is given once five samples are expected beyond it.
SAMPLES_FOR_P50, SAMPLES_FOR_P95, SAMPLES_FOR_P99 = 10, 100, 500


@dataclass(frozen=True, kw_only=True)
class Tail:
    p50_us: float
    p95_us: float | None
    p99_us: float | None
    jitter: float
    """The interquartile range as a share of the median."""
    n: int


def tails(measurements: Iterable[Measurement]) -> dict[Cell, Tail]:
    """The default's percentiles in each cell that has per-call samples."""
    samples: dict[Cell, list[float]] = defaultdict(list)
    for m in measurements:
        if m.status is Status.OK and m.raw and not m.config and not m.env:
            samples[m.cell] += m.raw.get("max_us", [])
    found = {}
    for cell, times in sorted(samples.items()):
        if len(times) >= SAMPLES_FOR_P50:
            p25, p50, p75, p95, p99 = np.percentile(times, [25, 50, 75, 95, 99]).tolist()
            found[cell] = Tail(
                p50_us=p50,
                p95_us=p95 if len(times) >= SAMPLES_FOR_P95 else None,
                p99_us=p99 if len(times) >= SAMPLES_FOR_P99 else None,
                jitter=(p75 - p25) / p50 if p50 else 0.0,
                n=len(times),
            )
    return found
