"""Everything that `autotune workload` says about a job."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from autotune.whatif import timing
from autotune.whatif.efficiency import Efficiency, efficiency
from autotune.whatif.groups import GroupVolume, group_volumes
from autotune.whatif.potential import TuningPotential, tuning_potential
from autotune.whatif.timelines import NO_TIMELINE, TracedJob, Unknown, traced_job
from autotune.whatif.volume import (
    CallVolume,
    LibraryChoice,
    OtherCall,
    SizeClass,
    Volume,
    library_choices,
)
from autotune.workloads.card import Card
from autotune.workloads.gc_disabled import gc_disabled
from autotune.workloads.model import Assumption, RankTrace, Workload


@dataclass(frozen=True, kw_only=True)
class Explanation:
    calls: list[CallVolume]
    collectives: list[CallVolume]
    groups: list[GroupVolume]
    other_calls: list[OtherCall]
    choices: list[LibraryChoice]
    sizes: list[SizeClass]
    files: list[str]
    formats: list[str]
    world_size: int | None
    device: str | None
    ranks: list[timing.RankTiming]
    step: timing.StepTime | Unknown
    communication: timing.Communication | Unknown
    waiting: timing.Waiting | Unknown
    load_imbalance: float | Unknown
    straggler: timing.Straggler | Unknown
    sm_share: float | Unknown
    copies: timing.Copies | Unknown
    efficiency: Efficiency | Unknown
    assumptions: dict[str, Assumption]
    notes: list[str]
    verdict: TuningPotential

    def as_json(self) -> dict[str, Any]:
        """What cannot be computed is null, and `unknown` says why."""
        reasons = {
            name: value.reason for name, value in vars(self).items() if isinstance(value, Unknown)
        }
        return asdict(self) | dict.fromkeys(reasons) | {"unknown": reasons}


@gc_disabled()
def explain(workload: Workload, card: Card | None = None) -> Explanation:
    job = traced_job(workload)
    ranks = [timing.rank_timing(timeline) for timeline in job.timelines] if job else []
    volume, traces = Volume(workload, job.communication() if job else ()), workload.traces
    device = next((trace.device for trace in traces if trace.device), None)
    world_size = next((trace.world_size for trace in traces if trace.world_size), None)
    return Explanation(
        calls=volume.calls(),
        collectives=volume.collectives(),
        groups=group_volumes(workload, job),
        other_calls=[OtherCall(name, *usage) for name, usage in workload.other_calls.items()],
        choices=library_choices(workload),
        sizes=volume.sizes(),
        files=list(dict.fromkeys(str(trace.source) for trace in traces)),
        formats=list(dict.fromkeys(trace.format for trace in traces)),
        world_size=world_size,
        device=device,
        ranks=ranks,
        step=timing.step(job, ranks) if job else NO_TIMELINE,
        communication=timing.communication(ranks) if job else NO_TIMELINE,
        waiting=timing.waiting(job, ranks) if job else NO_TIMELINE,
        load_imbalance=timing.load_imbalance(ranks) if job else NO_TIMELINE,
        straggler=timing.straggler(job, ranks) if job else NO_TIMELINE,
        sm_share=timing.sm_share(job) if job else NO_TIMELINE,
        copies=timing.copies(job, ranks) if job else NO_TIMELINE,
        efficiency=_efficiency(card, job, device, world_size) if job else NO_TIMELINE,
        assumptions=_assumptions(traces),
        notes=[*workload.notes, *(job.notes if job else ()), *(card.notes if card else ())],
        verdict=tuning_potential(workload, job, ranks),
    )


def _assumptions(traces: Sequence[RankTrace]) -> dict[str, Assumption]:
    """The worst of each, since the files may be of several jobs."""
    unseen = Assumption(None, "some of the files do not say")
    return {
        key: min(
            (trace.assumptions.get(key, unseen) for trace in traces),
            key=lambda each: (False, None, True).index(each.met),
        )
        for key in dict.fromkeys(key for trace in traces for key in trace.assumptions)
    }


def _efficiency(
    card: Card | None, job: TracedJob, device: str | None, world_size: int | None
) -> Efficiency | Unknown:
    if card is None:
        return Unknown("give a workload card with --card")
    if not job.has_steps:
        return Unknown("the trace marks no steps. Profile with a schedule, and call its step()")
    return efficiency(card, job.step_us, device, world_size)
