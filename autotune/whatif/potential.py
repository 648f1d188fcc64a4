"""The most that tuning could save, or why it cannot help."""

from dataclasses import dataclass
from statistics import fmean

from autotune.core.units import format_time_us
from autotune.whatif.simulation import simulate
from autotune.whatif.timelines import TracedJob
from autotune.whatif.timing import RankTiming
from autotune.workloads.model import TracedOp, Workload

WORTHWHILE_SHARE = 0.01
_SAMPLED = "Events were sampled, so what waits for communication is not in the trace."
_UNTIMED = (
    "The input says what is sent, which is enough for `autotune tune --workload`, "
    "but not when. `autotune trace -- COMMAND` records a timeline for torch and MPI jobs."
)


@dataclass(frozen=True, kw_only=True)
class TuningPotential:
    can_help: bool | None
    headline: str
    reason: str
    max_saving_us: float | None = None
    max_saving_share: float | None = None


def tuning_potential(
    workload: Workload, job: TracedJob | None, ranks: list[RankTiming]
) -> TuningPotential:
    is_timed = any(rank.communication_us for rank in ranks)
    if not workload.calls and (workload.other_calls or not is_timed):
        return TuningPotential(
            can_help=False,
            headline="Tuning cannot help what was recorded",
            reason="The input holds no collectives that can be tuned.",
        )
    if job is None or not is_timed or any(each.trace.is_sampled for each in job.timelines):
        return _inconclusive(_SAMPLED if is_timed else _UNTIMED)

    def untunable_us(operation: TracedOp, transfer_us: float) -> float:
        is_kept = operation.bypasses_library or operation.name in workload.other_calls
        return transfer_us if is_kept else 0.0

    saving_us = max(job.step_us - simulate(job, untunable_us), 0.0)
    share = saving_us / job.step_us
    span = "a step" if job.has_steps else "the traced time"
    caveat = _host_caveat(job, ranks, saving_us)
    if share < WORTHWHILE_SHARE:
        if caveat:
            return _inconclusive(f"As traced, faster transfers would not shorten {span}. {caveat}")
        if any(usage.time_us is None for usage in workload.calls.values()):
            return _inconclusive(
                "The timed calls leave no room for a gain, but some have no time."
            )
        headline = "Tuning cannot help this job"
        reason = (
            f"{_why_no_gain(workload, job, ranks)} If every tunable transfer took no time, "
            f"{span} would shrink by less than {WORTHWHILE_SHARE:.0%}."
        )
    else:
        headline = f"Tuning could save at most {share:.1%} of {span}"
        if caveat and job.has_steps:
            headline += " as profiled"
        reason = (
            f"That is {format_time_us(saving_us)} of {format_time_us(job.step_us)}, "
            "projected by simulating the trace with every transfer taking no time. "
            "Real gains are a part of that."
        )
        if job.unmatched:
            reason += " It includes waiting for late ranks, which tuning does not remove."
    return TuningPotential(
        can_help=share >= WORTHWHILE_SHARE,
        headline=headline,
        reason=f"{reason} {caveat}".strip(),
        max_saving_us=saving_us,
        max_saving_share=share,
    )


def _inconclusive(reason: str) -> TuningPotential:
    headline = "Inconclusive: what tuning could save is unknown"
    return TuningPotential(can_help=None, headline=headline, reason=reason)


def _host_caveat(job: TracedJob, ranks: list[RankTiming], saving_us: float) -> str:
    """Warn where the profiled host is the bottleneck, since the real job may gain more."""
    exposed = fmean(rank.exposed_us - (rank.exposed_waiting_us or 0.0) for rank in ranks)
    kernels = [item.operation for _, item in job.timelines[0].communication()]
    if (
        exposed < max(1.5 * saving_us, 2 * WORTHWHILE_SHARE * job.step_us)
        or any(each.blocks_host or each.bypasses_library for each in kernels)
        or all(each.issued_us is None for each in kernels)
    ):
        return ""
    return (
        "The limit here is how fast the host launches work, and profiling slows the host. With a "
        f"faster host, tuning could save up to the exposed transfer, {exposed / job.step_us:.1%}. "
        "`autotune compare` measures the job without a profiler."
    )


def _why_no_gain(workload: Workload, job: TracedJob, ranks: list[RankTiming]) -> str:
    time_us = {True: 0.0, False: 0.0}
    for item, _ in job.communication():
        time_us[item.operation.bypasses_library] += item.duration_us
    total = fmean(rank.communication_us for rank in ranks)
    exposed = fmean(rank.exposed_us for rank in ranks)
    if time_us[True] > time_us[False]:
        return "It communicates mostly through the framework's own kernels, not the library's."
    if total < 2 * WORTHWHILE_SHARE * job.step_us:
        return "It hardly communicates."
    if exposed < max(2 * WORTHWHILE_SHARE * job.step_us, total / 4):
        return "Its communication is hidden behind compute."
    if fmean(rank.exposed_waiting_us or 0.0 for rank in ranks) > exposed / 2:
        return "Its exposed communication is mostly waiting for late ranks."
    if sum(usage.time_us or 0.0 for usage in workload.other_calls.values()) > sum(
        usage.time_us or 0.0 for usage in workload.calls.values()
    ):
        return "It communicates mostly in calls that cannot be tuned."
    return "What follows its communication would not start any sooner."
