"""Everything that `autotune workload` says about a job."""

from dataclasses import asdict, dataclass
from typing import Any

from autotune.whatif import timing
from autotune.whatif.efficiency import Efficiency, efficiency
from autotune.whatif.schedule import NO_TIMELINE, Schedule, schedule_of
from autotune.whatif.unknown import Unknown
from autotune.whatif.verdict import Verdict, verdict
from autotune.whatif.volume import SizeClass, Traffic, Volume
from autotune.workloads.card import Card
from autotune.workloads.model import Workload
from autotune.workloads.uncollected import uncollected


@dataclass(frozen=True, kw_only=True)
class Explanation:
    calls: list[Traffic]
    collectives: list[Traffic]
    sizes: list[SizeClass]
    files: list[str]
    formats: list[str]
    world_size: int | None
    device: str | None
    ranks: list[timing.RankTiming]
    step: timing.Step | Unknown
    communication: timing.Communication | Unknown
    waiting: timing.Waiting | Unknown
    load_imbalance: float | Unknown
    straggler: timing.Straggler | Unknown
    sm_share: float | Unknown
    copies: timing.Copies | Unknown
    efficiency: Efficiency | Unknown
    notes: list[str]
    verdict: Verdict

    def as_json(self) -> dict[str, Any]:
        """What cannot be computed is null, and `unknown` says why."""
        reasons = {
            name: value.reason for name, value in vars(self).items() if isinstance(value, Unknown)
        }
        return asdict(self) | dict.fromkeys(reasons) | {"unknown": reasons}


@uncollected()
def explain(workload: Workload, card: Card | None = None) -> Explanation:
    schedule = schedule_of(workload)
    ranks = [timing.rank_timing(timeline) for timeline in schedule.timelines] if schedule else []
    volume, traces = Volume(workload, schedule), workload.traces
    device = next((trace.device for trace in traces if trace.device), None)
    world_size = next((trace.world_size for trace in traces if trace.world_size), None)
    return Explanation(
        calls=volume.calls(),
        collectives=volume.collectives(),
        sizes=volume.sizes(),
        files=list(dict.fromkeys(str(trace.source) for trace in traces)),
        formats=list(dict.fromkeys(trace.format for trace in traces)),
        world_size=world_size,
        device=device,
        ranks=ranks,
        step=timing.step(schedule, ranks) if schedule else NO_TIMELINE,
        communication=timing.communication(ranks) if schedule else NO_TIMELINE,
        waiting=timing.waiting(schedule, ranks) if schedule else NO_TIMELINE,
        load_imbalance=timing.load_imbalance(ranks) if schedule else NO_TIMELINE,
        straggler=timing.straggler(schedule, ranks) if schedule else NO_TIMELINE,
        sm_share=timing.sm_share(schedule) if schedule else NO_TIMELINE,
        copies=timing.copies(schedule, ranks) if schedule else NO_TIMELINE,
        efficiency=_efficiency(card, schedule, device, world_size),
        notes=[*workload.notes, *(schedule.notes if schedule else ())],
        verdict=verdict(workload, schedule, ranks),
    )


def _efficiency(
    card: Card | None, schedule: Schedule | None, device: str | None, world_size: int | None
) -> Efficiency | Unknown:
    if schedule is None:
        return NO_TIMELINE
    if card is None:
        return Unknown("give a workload card with --card")
    if not schedule.has_steps:
        return Unknown("the trace marks no steps. Profile with a schedule, and call its step()")
    return efficiency(card, schedule.step_us, device, world_size)
