"""The step time that a job would have with a profile, or on another network."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from operator import attrgetter

from autotune.core.errors import InputError
from autotune.core.units import format_size, format_time_us
from autotune.whatif.replay import Transfer, replay, unchanged
from autotune.whatif.schedule import Schedule, schedule_of
from autotune.whatif.speedups import Effect, Speedups
from autotune.workloads.model import Call, Operation, Workload
from autotune.workloads.uncollected import uncollected
from autotune.workloads.weights import call_weights, guessed_latency_us

# A call this small is taken to be all latency.
_SMALL_BYTES = 16 * 1024
# Launching a kernel or waking a stream takes up to about this long.
_ORDINARY_DELAY_US = 50.0
_MAX_FACTOR = 1e6


@dataclass(frozen=True, kw_only=True)
class ProjectedCall:
    collective: str
    ranks: int | None
    bytes: int | None
    nodes: int | None
    count: int
    share: float
    speedup: float | None
    is_covered: bool
    basis: str


@dataclass(frozen=True, kw_only=True)
class Projection:
    label: str = "projection"
    has_steps: bool
    """Without steps, the times are those of the whole trace."""
    traced_step_us: float
    replayed_step_us: float
    """With nothing changed."""
    unexplained_us: float
    """What delays that no known dependency explains add to a step. They are kept as traced."""
    projected_step_us: float
    projected_range_us: tuple[float, float]
    """With every gain at the top of its interval, and at the bottom."""
    speedup: float
    bandwidth: float
    latency: float
    calls: list[ProjectedCall]
    covered_share: float | None
    """Of the calls' time, how much a measurement speaks for. None without a profile."""
    notes: list[str]


@uncollected()
def project(
    workload: Workload,
    speedups: Speedups | None = None,
    *,
    bandwidth: float = 1.0,
    latency: float = 1.0,
) -> Projection:
    check_factors(bandwidth, latency)
    schedule = schedule_of(workload)
    if schedule is None:
        raise InputError(
            f"{workload.traces[0].source} has no timeline, so no step can be replayed. "
            "Capture one with: autotune trace -- COMMAND"
        )
    weights = call_weights(workload)
    effects = {call: speedups.effect(call) for call in weights} if speedups else {}
    latencies = _latencies_us(schedule)

    def changed(figure: str) -> Transfer:
        factors: dict[Call | None, float] = {
            call: attrgetter(figure)(each.gain) for call, each in effects.items() if each.gain
        }

        def transfer(operation: Operation, transfer_us: float) -> float:
            ranks = operation.call.ranks if operation.call else None
            fixed = min(transfer_us, latencies.get(ranks) or guessed_latency_us(ranks))
            scaled = fixed * latency + (transfer_us - fixed) / bandwidth
            return scaled / factors.get(operation.call, 1.0)

        return transfer

    replayed = replay(schedule, unchanged)
    explained = replay(schedule, unchanged, max_delay_us=_ORDINARY_DELAY_US)
    projected = best = worst = replay(schedule, changed("speedup"))
    if any(effect.gain for effect in effects.values()):
        best, worst = replay(schedule, changed("high")), replay(schedule, changed("low"))
    notes = [*_trace_notes(workload, schedule), *(speedups.notes if speedups else ())]
    if speedups:
        notes += _library_notes(schedule, speedups)
    if (bandwidth, latency) != (1, 1):
        notes += _latency_notes(workload, latencies)
    covered = sum(weights[call] for call, effect in effects.items() if effect.is_covered)
    return Projection(
        has_steps=schedule.has_steps,
        traced_step_us=schedule.step_us,
        replayed_step_us=replayed,
        unexplained_us=max(replayed - explained, 0.0),
        projected_step_us=projected,
        projected_range_us=(best, worst),
        speedup=replayed / projected if projected > 0 else 1.0,
        bandwidth=bandwidth,
        latency=latency,
        calls=[
            _projected(call, workload.calls[call].count, weights[call], effects[call])
            for call in sorted(effects, key=lambda call: -weights[call])
        ],
        covered_share=covered if speedups else None,
        notes=notes,
    )


def check_factors(bandwidth: float, latency: float) -> None:
    for name, factor, least in (
        ("bandwidth", bandwidth, 1 / _MAX_FACTOR),
        ("latency", latency, 0),
    ):
        if not least <= factor <= _MAX_FACTOR:
            raise InputError(
                f"--{name} is {factor:g}. Give a factor: 2 doubles the {name}, and 0.5 halves it."
            )


def _projected(call: Call, count: int, share: float, effect: Effect) -> ProjectedCall:
    return ProjectedCall(
        collective=call.collective,
        ranks=call.ranks,
        bytes=call.bytes,
        nodes=call.nodes,
        count=count,
        share=share,
        speedup=effect.gain.speedup if effect.gain else None,
        is_covered=effect.is_covered,
        basis=effect.basis,
    )


def _latencies_us(schedule: Schedule) -> dict[int | None, float]:
    """By group size, the quickest transfer of a small call."""
    latencies: dict[int | None, float] = {}
    for timeline in schedule.timelines:
        for position, item in timeline.communication():
            call = item.operation.call
            if call and call.bytes is not None and call.bytes <= _SMALL_BYTES:
                known = latencies.get(call.ranks, math.inf)
                latencies[call.ranks] = min(known, timeline.transfer_us(position))
    return latencies


def _latency_notes(workload: Workload, latencies: dict[int | None, float]) -> Iterator[str]:
    for ranks in sorted({call.ranks for call in workload.calls}, key=lambda ranks: ranks or 0):
        where = f"On {ranks} ranks" if ranks else "In groups of unknown size"
        time = format_time_us(latencies.get(ranks) or guessed_latency_us(ranks))
        source = (
            "the quickest call of" if latencies.get(ranks) else "a guess, for want of a call of"
        )
        yield (
            f"{where}, {time} of each transfer counts as latency ({source} "
            f"{format_size(_SMALL_BYTES)} or less), and the rest as bandwidth."
        )


def _trace_notes(workload: Workload, schedule: Schedule) -> Iterator[str]:
    yield from dict.fromkeys(note for trace in workload.traces for note in trace.notes)
    yield from schedule.notes
    if schedule.unmatched:
        yield (
            "Waiting for late ranks is scaled as if it were transfer, which overstates any "
            f"change: {schedule.unmatched.reason}."
        )


def _library_notes(schedule: Schedule, speedups: Speedups) -> Iterator[str]:
    kernels = (item.operation.name for _, item in schedule.timelines[0].communication())
    if speedups.profile.backend != "nccl" and any("nccl" in name for name in kernels):
        yield (
            f"The job uses NCCL, but the profile is for {speedups.profile.backend}. "
            "These gains would not reach it."
        )
