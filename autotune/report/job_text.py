"""The words and tables about a job that the terminal and the page share."""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from autotune.core.errors import plural
from autotune.core.units import format_size, format_time_us
from autotune.whatif.efficiency import Efficiency
from autotune.whatif.explanation import Explanation
from autotune.whatif.groups import GroupVolume
from autotune.whatif.timelines import Unknown
from autotune.whatif.timing import Copies, StepTime, Straggler, Waiting
from autotune.whatif.volume import CallVolume

_Value = TypeVar("_Value")
_Words = tuple[str, str]
"""A figure, and what it means."""
UNKNOWN = "?"
_OVERLAP = "of communication runs beside compute"
_IMBALANCE = "the most compute on a rank over the least"
_SM_SHARE = "held while a communication kernel runs"


class Fact(NamedTuple):
    name: str
    value: str
    detail: str


class Listing(NamedTuple):
    header: tuple[str, ...]
    rows: list[tuple[str, ...]]
    word_columns: int = 1
    """How many columns hold words, before those of numbers."""


def subject(job: Explanation) -> str:
    parts = [f"{plural(len(job.files), 'file')} ({', '.join(job.formats)})"]
    if job.world_size:
        parts.append(f"a job of {plural(job.world_size, 'rank')}")
    return ", ".join([*parts, job.device] if job.device else parts)


def facts_and_notes(job: Explanation) -> tuple[list[Fact], list[str]]:
    """The figures that are known, and notes that start with why the others are not."""
    facts: list[Fact] = []
    missing: dict[str, list[str]] = defaultdict(list)
    has_steps = not isinstance(job.step, StepTime) or job.step.count
    span = "a step" if has_steps else "the trace"

    def add(name: str, value: _Value | Unknown, describe: Callable[[_Value], _Words]) -> None:
        if isinstance(value, Unknown):
            missing[value.reason].append(name if name[:2].isupper() else name.lower())  # Acronyms.
        else:
            facts.append(Fact(name, *describe(value)))

    def part(share: float, time_us: float) -> _Words:
        return percent(share), f"of {span}: {format_time_us(time_us)}"

    add("Step time" if has_steps else "Traced time", job.step, _step)
    add("Communication", job.communication, lambda c: part(c.share, c.time_us))
    add("Overlap", job.communication, lambda c: (percent(c.overlap), _OVERLAP))
    add("Exposed communication", job.communication, lambda c: part(c.exposed_share, c.exposed_us))
    add("Waiting for late ranks", job.waiting, _waiting)
    add("Load imbalance", job.load_imbalance, lambda ratio: (f"{ratio:.2f}x", _IMBALANCE))
    add("Straggler", job.straggler, _straggler)
    add("SM share", job.sm_share, lambda share: (percent(share), _SM_SHARE))
    add("Memory copies", job.copies, _copies)
    add("MFU", job.efficiency, _mfu)
    add("Roofline", job.efficiency, _roofline)
    gaps = [f"Unknown ({', '.join(names)}): {reason}." for reason, names in missing.items()]
    return facts, [*gaps, *job.notes]


def assumptions(job: Explanation) -> list[Fact]:
    answers = {True: "met", False: "not met", None: "cannot tell"}
    return [
        Fact(f"--{key.replace('_', '-')}", answers[each.met], each.reason)
        for key, each in job.assumptions.items()
    ]


def _step(step: StepTime) -> _Words:
    detail = f"mean of {plural(step.count, 'step')}" if step.count else "no steps are marked"
    if step.host_time_us and abs(step.host_time_us / step.time_us - 1) > 0.02:
        detail += f" on the device; the host's marks give {format_time_us(step.host_time_us)}"
    return format_time_us(step.time_us), detail


def _waiting(each: Waiting) -> _Words:
    transfer = format_time_us(each.transfer_us)
    return format_time_us(each.waiting_us), f"against {transfer} of transfer"


def _straggler(straggler: Straggler) -> _Words:
    if straggler.rank is None:
        return "none", "the ranks wait about equally"
    return f"rank {straggler.rank}", f"the others wait {format_time_us(straggler.lead_us)} longer"


def _copies(copies: Copies) -> _Words:
    rate = f", at {_rate(copies.gb_per_s)} GB/s" if copies.gb_per_s else ""
    return format_time_us(copies.time_us), f"{format_time_us(copies.exposed_us)} exposed{rate}"


def _mfu(each: Efficiency) -> _Words:
    detail = f"{_rate(each.tflops)} of {_rate(each.peak_tflops)} TFLOP/s on each {each.device}"
    return percent(each.mfu), detail


def _roofline(each: Efficiency) -> _Words:
    return f"{each.bound}-bound", (
        f"an estimated {_rate(each.flops_per_byte)} FLOP per byte; "
        f"the ridge is at {_rate(each.ridge_flops_per_byte)}"
    )


def collectives(job: Explanation) -> Listing:
    header = ("Collective", "Ranks", "Calls", "Volume", "Time", share_heading(job), "Bus GB/s")
    return Listing(header, [_row(each) for each in job.collectives])


def calls(job: Explanation, limit: int) -> Listing:
    """The calls that take the most time, in the order of their sizes."""
    heaviest = {id(each) for each in sorted(job.calls, key=lambda each: -each.share)[:limit]}
    header = ("Collective", "Ranks", "Size", *collectives(job).header[2:])
    return Listing(header, [_row(c, size(c.bytes)) for c in job.calls if id(c) in heaviest])


def choices(job: Explanation, limit: int) -> Listing:
    """What NCCL ran the calls with that `calls` lists."""
    heaviest = sorted(job.calls, key=lambda each: -each.share)[:limit]
    listed = {(each.collective, each.ranks, each.bytes) for each in heaviest}
    rows: list[tuple[str, ...]] = [
        (
            *(each.collective, known(each.ranks), known(each.nodes), size(each.bytes)),
            *(each.algorithm, each.protocol, known(each.channels), percent(each.share)),
        )
        for each in job.choices
        if (each.collective, each.ranks, each.bytes) in listed
    ]
    header = ("Collective", "Ranks", "Nodes", "Size", "Algorithm", "Protocol", "Channels")
    return Listing((*header, "Of its calls"), rows)


def groups(job: Explanation) -> Listing:
    """Each group's collectives, if there is more than one group."""
    rows = [
        ("" if index else _group_label(group), *_row(each))
        for group in (job.groups if len(job.groups) > 1 else ())
        for index, each in enumerate(group.collectives)
    ]
    return Listing(("Group", *collectives(job).header), rows, word_columns=2)


def _group_label(group: GroupVolume) -> str:
    if group.role:
        return f"{group.role}-parallel ({group.name})"
    if group.name:
        return "whole job" if group.name == "default_pg" else group.name
    if not (members := group.members):
        return "unnamed" if group.is_recorded else "not recorded"
    shown = members if len(members) <= 4 else (*members[:2], "...", members[-1])
    return f"ranks {', '.join(map(str, shown))}"


def other_calls(job: Explanation) -> Listing:
    rows = [(c.name, f"{c.count:,}", _time(c.time_us)) for c in job.other_calls]
    return Listing(("Call", "Calls", "Time"), list(rows))


def _time(time_us: float | None) -> str:
    return UNKNOWN if time_us is None else format_time_us(time_us)


def share_heading(job: Explanation) -> str:
    return "Share" if all(each.time_us for each in job.calls) else "Share (guess)"


def _row(volume: CallVolume, *size_column: str) -> tuple[str, ...]:
    return (
        volume.collective or UNKNOWN,
        known(volume.ranks),
        *size_column,
        f"{volume.count:,}",
        size(volume.volume_bytes),
        _time(volume.time_us),
        percent(volume.share),
        UNKNOWN if volume.bus_gb_per_s is None else _rate(volume.bus_gb_per_s),
    )


def known(number: int | None) -> str:
    return UNKNOWN if number is None else f"{number:,}"


def size(size_bytes: int | None) -> str:
    return UNKNOWN if size_bytes is None else format_size(size_bytes)


def percent(share: float) -> str:
    return "<0.1%" if 1e-9 < share < 0.0005 else f"{share:.1%}"


def _rate(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else "<0.01" if value < 0.01 else f"{value:.3g}"
