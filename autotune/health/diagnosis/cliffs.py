"""Find sizes whose time is far above the trend of the other sizes."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

from autotune.core.errors import plural
from autotune.core.grouping import grouped
from autotune.core.units import format_size, format_time_us
from autotune.health.diagnosis.curves import Curve, Machine
from autotune.health.findings import Finding, first_lines, first_names

# Times the expected time: where bandwidth falls too, and where it does not.
_STEP, _STEP_WITHOUT_FALL = 1.75, 3.0
# On a noisy curve, a step must be this many of its median second differences, up to a limit.
_BENDS, _STEP_WHEN_NOISY, _BENDS_NEEDED = 4, 2.5, 6
_SLOWER_THAN_LARGER = 2.0
_DECLINE = 2.0
_LEAST_LOSS_US = 5.0
_NEARLY_ALL = 0.8
# Buffers of this size start to outgrow a core's cache, and memory is up to this much slower.
_CACHE_BYTES, _CACHE_STEP = 2**18, 5.0


@dataclass(frozen=True, kw_only=True)
class Cliff:
    bytes: int
    beside_bytes: int
    """The size that shows what the time should have been."""
    factor: float


def cliff_findings(curves: Sequence[Curve], machine: Machine) -> Iterator[Finding]:
    alarms: dict[str, list[tuple[Curve, Cliff]]] = defaultdict(list)
    cached, unrepeated = [], []
    by_series = grouped(curves, lambda curve: curve.series)
    on_any_hosts = cache(lambda series: [x for c in by_series[series] for x in c.launches()])
    for curve in curves:
        if machine.is_oversubscribed(curve.scale):
            continue
        cliffs = cliffs_in(curve.median_us)
        confirmed = cliffs_in(curve.fastest_us) if cliffs else {}
        for cliff in (cliffs[size] for size in cliffs if size in confirmed):
            timings = [m for m in curve.timings if m.cell.bytes == cliff.bytes]
            if _is_cache(curve, cliff, machine):
                cached.append((curve, cliff))
            elif _is_in_both_columns(curve, cliff) or any(
                _repeats(curve, cliff, launches)
                for launches in (curve.launches(), on_any_hosts(curve.series))
            ):
                alarms[curve.collective].append((curve, cliff))
            elif len({m.launch for m in timings}) == 1 and not timings[0].in_place_us:
                unrepeated.append((curve, cliff))
    names_logs = len(by_series) < len(curves)
    yield from (_finding(found, machine, names_logs) for found in alarms.values())
    if unrepeated:
        yield _finding(unrepeated, machine, names_logs).unconfirmed()
    if cached:
        yield Finding(
            kind="cache",
            message=f"Inside a node, {first_names(curve.collective for curve, _ in cached)} "
            "lost bandwidth at large sizes, as is usual once buffers outgrow the CPU's caches.",
            evidence=first_lines([_line(*entry, False) for entry in cached]),
            tuning_advice="A segmented algorithm may soften it, and tuning tries those.",
            is_alarm=False,
            details={"cases": _cases(cached)},
        )


def _finding(found: list[tuple[Curve, Cliff]], machine: Machine, names_logs: bool) -> Finding:
    found = sorted(found, key=lambda entry: -entry[1].factor)
    curve, worst = found[0]
    command = machine.tune_command(curve, f"{max(worst.bytes // 4, 4)}:{worst.bytes}:2")
    own = sum(other.collective == curve.collective for other, _ in found)
    count = "a cliff" if own == 1 else f"{plural(own, 'cliff')}, the worst"
    return Finding(
        kind="cliff",
        message=f"{curve.collective} has {count} at {format_size(worst.bytes)}, where it takes "
        f"{worst.factor:.1f} times as long as the other sizes suggest.",
        evidence=first_lines([_line(*entry, names_logs) for entry in found]),
        advice="The library may switch algorithm or protocol at a bad size. Congestion or a "
        "lack of memory can do it too.",
        tuning_advice=command and f"Try other settings: `{command}`.",
        details={"collective": curve.collective, "bytes": worst.bytes, "cases": _cases(found)},
    )


def _shows(times_us: Mapping[int, float], curve: Curve, cliff: Cliff) -> bool:
    """Whether these times get halfway, as a factor, from the curve's trend to its cliff."""
    size, beside, usual_us = cliff.bytes, cliff.beside_bytes, curve.median_us
    growth = times_us.get(size, 0) / times_us.get(beside, usual_us[beside])
    return growth >= usual_us[size] / usual_us[beside] / math.sqrt(cliff.factor)


def _is_in_both_columns(curve: Curve, cliff: Cliff) -> bool:
    in_place = ((m.cell.bytes, m.in_place_us) for m in curve.timings if m.in_place_us)
    return _shows(dict(sorted(in_place, reverse=True)), curve, cliff)  # Each size's fastest.


def _repeats(curve: Curve, cliff: Cliff, launches: Sequence[Mapping[int, float]]) -> bool:
    """Whether it shows in two launches, and in nearly all."""
    timed = [launch for launch in launches if cliff.bytes in launch]
    shown = [launch for launch in timed if _shows(launch, curve, cliff)]
    # Launches differ in level, so of those that did not time both sizes it takes three.
    is_enough = len(shown) > 2 or sum(cliff.beside_bytes in launch for launch in shown) == 2
    return is_enough and len(shown) >= _NEARLY_ALL * len(timed)


def cliffs_in(times_us: Mapping[int, float]) -> dict[int, Cliff]:
    """At most one for each size. `times_us` is in order of size."""

    def costly(*found: Cliff) -> dict[int, Cliff]:
        return {
            c.bytes: c for c in found if times_us[c.bytes] * (1 - 1 / c.factor) >= _LEAST_LOSS_US
        }

    return costly(*_peaks(times_us), *_steps(times_us)) or costly(*_decline(times_us))


def _steps(times_us: Mapping[int, float]) -> Iterator[Cliff]:
    """Find jumps in time that are steeper than at the neighbouring sizes."""
    steps = list(pairwise(times_us))
    powers = [math.log(times_us[b] / times_us[a]) / math.log1p((b - a) / a) for a, b in steps]
    least = _least_step([math.log(times_us[b] / times_us[a]) for a, b in steps])
    for index, (small, large) in enumerate(steps):
        before = powers[index - 1] if index else 0.0
        after = powers[index + 1] if index + 1 < len(steps) else 1.0
        growth = times_us[large] / times_us[small]
        factor = growth / (large / small) ** min(max(before, after, 0.0), 1.0)
        if factor >= (least if growth > large / small else _STEP_WITHOUT_FALL):
            yield Cliff(bytes=large, beside_bytes=small, factor=factor)


def _least_step(log_growths: Sequence[float]) -> float:
    bends = [abs(after - before) for before, after in pairwise(log_growths)]
    if len(bends) < _BENDS_NEEDED:
        return _STEP
    return max(_STEP, math.exp(min(_BENDS * statistics.median(bends), math.log(_STEP_WHEN_NOISY))))


def _peaks(times_us: Mapping[int, float]) -> Iterator[Cliff]:
    """Find sizes that are slower than the next. The first is skipped, as it may be warm-up."""
    for small, large in pairwise(list(times_us)[1:]):
        if (factor := times_us[small] / times_us[large]) >= _SLOWER_THAN_LARGER:
            yield Cliff(bytes=small, beside_bytes=large, factor=factor)


def _decline(times_us: Mapping[int, float]) -> Iterator[Cliff]:
    """Find bandwidth that is lost gradually, over several sizes."""
    rates = {size: size / time_us for size, time_us in times_us.items()}
    best, last = max(rates, key=rates.__getitem__), max(rates)
    if (factor := rates[best] / rates[last]) >= _DECLINE:
        yield Cliff(bytes=last, beside_bytes=best, factor=factor)


def _is_cache(curve: Curve, cliff: Cliff, machine: Machine) -> bool:
    return (
        machine.in_host_memory
        and curve.scale.nodes == 1
        and cliff.bytes >= max(_CACHE_BYTES, cliff.beside_bytes)
        and cliff.factor < _CACHE_STEP
    )


def _line(curve: Curve, cliff: Cliff, names_logs: bool) -> str:
    here, beside = (
        f"{format_time_us(curve.median_us[size])} at {format_size(size)}"
        for size in (cliff.bytes, cliff.beside_bytes)
    )
    logs = f" ({first_names(curve.sources, 1)})" if names_logs and curve.sources else ""
    return f"{curve}: {here}, against {beside}{logs}."


def _cases(found: Sequence[tuple[Curve, Cliff]]) -> list[dict[str, object]]:
    return [
        curve.place()
        | {
            "bytes": cliff.bytes,
            "time_us": curve.median_us[cliff.bytes],
            "beside_bytes": cliff.beside_bytes,
            "beside_us": curve.median_us[cliff.beside_bytes],
            "factor": cliff.factor,
            "sources": list(curve.sources),
        }
        for curve, cliff in found
    ]
