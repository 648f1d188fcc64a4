"""The step time that a job would have with a profile, or on another network.

It assumes that the trace was taken without the profile on the system that was tuned, and that a
call speeds up in the job by the ratio that was measured. Compute keeps its speed.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from operator import attrgetter

from autotune.core.errors import InputError
from autotune.core.library import LIBRARIES, traits_of
from autotune.core.units import format_size, format_time_us
from autotune.whatif.potential import WORTHWHILE_SHARE, tuning_potential
from autotune.whatif.simulation import Transfer, simulate, unchanged
from autotune.whatif.speedups import Speedups
from autotune.whatif.timelines import TracedJob, traced_job
from autotune.whatif.timing import rank_timing
from autotune.workloads.gc_disabled import gc_disabled
from autotune.workloads.model import Call, TracedOp, Workload
from autotune.workloads.weights import call_weights, guessed_latency_us

# A call this small is taken to be all latency.
_SMALL_BYTES = 16 * 1024
# Launching a kernel or waking a stream takes up to about this long.
_ORDINARY_DELAY_US = 50.0
_MIN_FACTOR, _MAX_FACTOR = 1e-6, 1e6


@dataclass(frozen=True)
class ProjectedCall:
    """Its first four fields are those of a `Call`."""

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
    """The simulated step with nothing changed."""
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
    """Of the calls' time, the share that measurements cover. None without a profile."""
    notes: list[str]


@gc_disabled()
def project(
    workload: Workload,
    speedups: Speedups | None = None,
    *,
    bandwidth: float = 1.0,
    latency: float = 1.0,
) -> Projection:
    check_factors(bandwidth, latency)
    job = traced_job(workload)
    if job is None:
        raise InputError(
            f"{workload.traces[0].source} has no timeline, so no step can be simulated. "
            "Capture one with: autotune trace -- COMMAND"
        )
    weights = call_weights(workload)
    effects = {call: speedups.effect(call) for call in weights} if speedups else {}
    latencies = _latencies_us(job)

    def changed(figure: str) -> Transfer:
        factors: dict[Call | None, float] = {
            call: attrgetter(figure)(each.gain) for call, each in effects.items() if each.gain
        }

        def transfer(operation: TracedOp, transfer_us: float) -> float:
            ranks = operation.call.ranks if operation.call else None
            fixed = min(transfer_us, latencies.get(ranks) or guessed_latency_us(ranks))
            scaled = fixed * latency + (transfer_us - fixed) / bandwidth
            return scaled / factors.get(operation.call, 1.0)

        return transfer

    simulated = simulate(job, unchanged)
    explained = simulate(job, unchanged, max_delay_us=_ORDINARY_DELAY_US)
    projected = best = worst = simulate(job, changed("speedup"))
    if any(effect.gain for effect in effects.values()):
        best, worst = simulate(job, changed("high")), simulate(job, changed("low"))
    notes = list(_trace_notes(workload, job))
    if speedups:
        notes += [*speedups.notes, *_library_notes(job, speedups.profile.backend)]
    if (bandwidth, latency) != (1, 1):
        notes += _latency_notes(workload, latencies)
    if 0 <= simulated - projected < WORTHWHILE_SHARE * simulated:
        verdict = tuning_potential(workload, job, list(map(rank_timing, job.timelines)))
        if verdict.can_help is None:  # Last, so that it stands next to the conclusion.
            notes.append(f"This is inconclusive. {verdict.reason}")
    calls = [
        ProjectedCall(
            *call[:4],
            count=workload.calls[call].count,
            share=weights[call],
            speedup=effect.gain.speedup if effect.gain else None,
            is_covered=effect.is_covered,
            basis=effect.basis,
        )
        for call, effect in effects.items()
    ]
    return Projection(
        has_steps=job.has_steps,
        traced_step_us=job.step_us,
        replayed_step_us=simulated,
        unexplained_us=max(simulated - explained, 0.0),
        projected_step_us=projected,
        projected_range_us=(best, worst),
        speedup=simulated / projected if projected > 0 else 1.0,
        bandwidth=bandwidth,
        latency=latency,
        calls=sorted(calls, key=lambda call: -call.share),
        covered_share=sum(c.share for c in calls if c.is_covered) if speedups else None,
        notes=notes,
    )


def check_factors(bandwidth: float, latency: float) -> None:
    for name, factor, least in (("bandwidth", bandwidth, _MIN_FACTOR), ("latency", latency, 0)):
        if not least <= factor <= _MAX_FACTOR:
            raise InputError(
                f"--{name} is {factor:g}. Give a factor: 2 doubles the {name}, and 0.5 halves it."
            )


def _latencies_us(job: TracedJob) -> dict[int | None, float]:
    """By group size, the quickest transfer of a small call."""
    latencies: dict[int | None, float] = {}
    for item, transfer_us in job.communication():
        call = item.operation.call
        if call and call.bytes is not None and call.bytes <= _SMALL_BYTES:
            latencies[call.ranks] = min(latencies.get(call.ranks, math.inf), transfer_us)
    return latencies


def _latency_notes(workload: Workload, latencies: dict[int | None, float]) -> Iterator[str]:
    for ranks in sorted({call.ranks for call in workload.calls}, key=lambda ranks: ranks or 0):
        where = f"On {ranks} ranks" if ranks else "In groups of unknown size"
        time = format_time_us(latencies.get(ranks) or guessed_latency_us(ranks))
        source = "the quickest call of" if latencies.get(ranks) else "a guess, with no call of"
        yield (
            f"{where}, {time} of each transfer counts as latency ({source} "
            f"{format_size(_SMALL_BYTES)} or less), and the rest as bandwidth."
        )


def _trace_notes(workload: Workload, job: TracedJob) -> Iterator[str]:
    yield from dict.fromkeys(note for trace in workload.traces for note in trace.notes)
    yield from job.notes
    if job.unmatched:
        yield (
            "Waiting for late ranks is scaled as if it were transfer, which overstates any "
            f"change: {job.unmatched.reason}."
        )


def _library_notes(job: TracedJob, backend: str) -> Iterator[str]:
    """Warn of a profile for another library than the job's."""
    kernels = {item.operation.name for _, item in job.timelines[0].communication()}
    if job.timelines[0].trace.runs_on_host and backend in LIBRARIES and traits_of(backend).on_gpus:
        yield (
            "The job's collectives ran on the host, as those of MPI and gloo do, but the profile "
            f"is for {traits_of(backend).title}. These gains would not reach it."
        )
    for library in (name for name in LIBRARIES if traits_of(name).on_gpus):
        if library != backend and any(library in name for name in kernels):
            yield (
                f"The job uses {traits_of(library).title}, but the profile is for {backend}. "
                "These gains would not reach it."
            )
