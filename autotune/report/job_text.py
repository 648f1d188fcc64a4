"""The words and tables about a job that the terminal and the page share."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

from autotune.core.errors import plural
from autotune.core.units import format_size, format_time_us
from autotune.whatif.efficiency import Efficiency
from autotune.whatif.explanation import Explanation
from autotune.whatif.timelines import Unknown
from autotune.whatif.timing import Copies, StepTime, Straggler, Waiting
from autotune.whatif.volume import CallVolume

_Value = TypeVar("_Value")
UNKNOWN = "?"
_OVERLAP = "of communication runs beside compute"
_IMBALANCE = "the most compute on a rank over the least"
_SM_SHARE = "held while a communication kernel runs"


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
    has_steps = not isinstance(job.step, StepTime) or job.step.count

    def part(share: float, time_us: float) -> tuple[str, str]:
        return percent(
            share
        ), f"of {'a step' if has_steps else 'the trace'}: {format_time_us(time_us)}"

    comm = job.communication
    return [
        _fact("Step time" if has_steps else "Traced time", job.step, _step),
        _fact("Communication", comm, lambda c: part(c.share, c.time_us)),
        _fact("Overlap", comm, lambda c: (percent(c.overlap), _OVERLAP)),
        _fact("Exposed communication", comm, lambda c: part(c.exposed_share, c.exposed_us)),
        _fact("Waiting for late ranks", job.waiting, _waiting),
        _fact("Load imbalance", job.load_imbalance, lambda ratio: (f"{ratio:.2f}x", _IMBALANCE)),
        _fact("Straggler", job.straggler, _straggler),
        _fact("SM share", job.sm_share, lambda share: (percent(share), _SM_SHARE)),
        _fact("Memory copies", job.copies, _copies),
        _fact("MFU", job.efficiency, _mfu),
        _fact("Roofline", job.efficiency, _roofline),
    ]


def grouped_gaps(all_facts: list[Fact]) -> dict[str, str]:
    """The figures that are missing, listed together where they share a reason."""
    names: dict[str, list[str]] = {}
    for fact in all_facts:
        if fact.value is None:
            name = fact.name if fact.name[:2].isupper() else fact.name.lower()  # Keeps acronyms.
            names.setdefault(fact.detail, []).append(name)
    return {", ".join(listed): reason for reason, listed in names.items()}


def _fact(
    name: str, value: _Value | Unknown, describe: Callable[[_Value], tuple[str, str]]
) -> Fact:
    if isinstance(value, Unknown):
        return Fact(name, None, value.reason)
    return Fact(name, *describe(value))


def _step(step: StepTime) -> tuple[str, str]:
    detail = f"mean of {plural(step.count, 'step')}" if step.count else "no steps are marked"
    if step.host_time_us and abs(step.host_time_us / step.time_us - 1) > 0.02:
        detail += f" on the device; the host's marks give {format_time_us(step.host_time_us)}"
    return format_time_us(step.time_us), detail


def _waiting(each: Waiting) -> tuple[str, str]:
    return format_time_us(
        each.waiting_us
    ), f"against {format_time_us(each.transfer_us)} of transfer"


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
    return Listing(header, [_row(each) for each in job.collectives])


def calls(job: Explanation, limit: int) -> Listing:
    """The calls that take the most time, in the order of their sizes."""
    heaviest = {id(each) for each in sorted(job.calls, key=lambda each: -each.share)[:limit]}
    header = ("Collective", "Ranks", "Size", *collectives(job).header[2:])
    return Listing(header, [_row(c, size(c.bytes)) for c in job.calls if id(c) in heaviest])


def share_heading(job: Explanation) -> str:
    return "Share" if all(each.time_us for each in job.calls) else "Share (guess)"


def _row(volume: CallVolume, *size_column: str) -> tuple[str, ...]:
    return (
        volume.collective or UNKNOWN,
        known(volume.ranks),
        *size_column,
        f"{volume.count:,}",
        size(volume.volume_bytes),
        UNKNOWN if volume.time_us is None else format_time_us(volume.time_us),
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
