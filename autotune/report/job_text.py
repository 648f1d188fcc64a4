"""The words and tables about a job that the terminal and the page share."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

from autotune.core.errors import plural
from autotune.core.units import format_size, format_time_us
from autotune.whatif.efficiency import Efficiency
from autotune.whatif.explanation import Explanation
from autotune.whatif.timing import Copies, Step, Straggler
from autotune.whatif.unknown import Unknown
from autotune.whatif.volume import Traffic

_Value = TypeVar("_Value")
UNKNOWN = "?"


class Fact(NamedTuple):
    name: str
    value: str | None
    detail: str
    """What the value means, or why there is none."""


class Listing(NamedTuple):
    header: tuple[str, ...]
    rows: list[tuple[str, ...]]
    """The first column is words, and the others are numbers."""


def subject(job: Explanation) -> str:
    parts = [f"{plural(len(job.files), 'file')} ({', '.join(job.formats)})"]
    if job.world_size:
        parts.append(f"a job of {plural(job.world_size, 'rank')}")
    return ", ".join([*parts, job.device] if job.device else parts)


def facts(job: Explanation) -> list[Fact]:
    time = format_time_us
    span = "the trace" if isinstance(job.step, Step) and not job.step.count else "a step"
    return [
        _fact("Traced time" if span == "the trace" else "Step time", job.step, _step),
        _fact(
            "Communication",
            job.communication,
            lambda each: (percent(each.share), f"of {span}: {time(each.time_us)}"),
        ),
        _fact(
            "Overlap",
            job.communication,
            lambda each: (percent(each.overlap), "of communication runs beside compute"),
        ),
        _fact(
            "Exposed communication",
            job.communication,
            lambda each: (percent(each.exposed_share), f"of {span}: {time(each.exposed_us)}"),
        ),
        _fact(
            "Waiting for late ranks",
            job.waiting,
            lambda each: (time(each.waiting_us), f"against {time(each.transfer_us)} of transfer"),
        ),
        _fact(
            "Load imbalance",
            job.load_imbalance,
            lambda ratio: (f"{ratio:.2f}x", "the most compute on a rank over the least"),
        ),
        _fact("Straggler", job.straggler, _straggler),
        _fact(
            "SM share",
            job.sm_share,
            lambda share: (percent(share), "held while a communication kernel runs"),
        ),
        _fact("Memory copies", job.copies, _copies),
        _fact("MFU", job.efficiency, _mfu),
        _fact("Roofline", job.efficiency, _roofline),
    ]


def grouped_gaps(all_facts: list[Fact]) -> dict[str, str]:
    """The figures that are missing, listed together where they share a reason."""
    names: dict[str, list[str]] = {}
    for fact in all_facts:
        if fact.value is None:
            is_acronym = fact.name[:2].isupper()
            names.setdefault(fact.detail, []).append(
                fact.name if is_acronym else fact.name.lower()
            )
    return {", ".join(listed): reason for reason, listed in names.items()}


def _fact(
    name: str, value: _Value | Unknown, describe: Callable[[_Value], tuple[str, str]]
) -> Fact:
    if isinstance(value, Unknown):
        return Fact(name, None, value.reason)
    return Fact(name, *describe(value))


def _step(step: Step) -> tuple[str, str]:
    detail = f"mean of {plural(step.count, 'step')}" if step.count else "no steps are marked"
    if step.host_time_us and abs(step.host_time_us / step.time_us - 1) > 0.02:
        detail += f" on the device; the host's marks give {format_time_us(step.host_time_us)}"
    return format_time_us(step.time_us), detail


def _straggler(straggler: Straggler) -> tuple[str, str]:
    if straggler.rank is None:
        return "none", "the ranks wait about equally"
    return f"rank {straggler.rank}", f"the others wait {format_time_us(straggler.lead_us)} longer"


def _copies(copies: Copies) -> tuple[str, str]:
    rate = f", at {_rate(copies.gb_per_s)} GB/s" if copies.gb_per_s else ""
    return format_time_us(copies.time_us), f"{format_time_us(copies.exposed_us)} exposed{rate}"


def _mfu(each: Efficiency) -> tuple[str, str]:
    detail = f"{_rate(each.tflops)} of {_rate(each.peak_tflops)} TFLOP/s on each {each.device}"
    return percent(each.mfu), detail


def _roofline(each: Efficiency) -> tuple[str, str]:
    return f"{each.bound}-bound", (
        f"an estimated {_rate(each.flops_per_byte)} FLOP per byte; "
        f"the ridge is at {_rate(each.ridge_flops_per_byte)}"
    )


def collectives(job: Explanation) -> Listing:
    header = ("Collective", "Ranks", "Calls", "Volume", "Time", share_heading(job), "Bus GB/s")
    return Listing(header, [_row(each, known(each.ranks)) for each in job.collectives])


def calls(job: Explanation, limit: int) -> Listing:
    """The calls that take the most time, in the order of their sizes."""
    heaviest = {id(each) for each in sorted(job.calls, key=lambda each: -each.share)[:limit]}
    header = ("Collective", "Ranks", "Size", *collectives(job).header[2:])
    rows = [
        _row(each, known(each.ranks), size(each.bytes))
        for each in job.calls
        if id(each) in heaviest
    ]
    return Listing(header, rows)


def share_heading(job: Explanation) -> str:
    return "Share" if all(each.time_us for each in job.calls) else "Share (guess)"


def _row(traffic: Traffic, *identity: str) -> tuple[str, ...]:
    return (
        traffic.collective or UNKNOWN,
        *identity,
        f"{traffic.count:,}",
        size(traffic.volume_bytes),
        UNKNOWN if traffic.time_us is None else format_time_us(traffic.time_us),
        percent(traffic.share),
        UNKNOWN if traffic.bus_gb_per_s is None else _rate(traffic.bus_gb_per_s),
    )


def known(number: int | None) -> str:
    return UNKNOWN if number is None else f"{number:,}"


def size(size_bytes: int | None) -> str:
    return UNKNOWN if size_bytes is None else format_size(size_bytes)


def percent(share: float) -> str:
    return "<0.1%" if 1e-9 < share < 0.0005 else f"{share:.1%}"


def _rate(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else "<0.01" if value < 0.01 else f"{value:.3g}"
