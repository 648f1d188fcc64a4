"""What the job sends: by kind of call, by collective and by size."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import TypeVar

from autotune.core.bandwidth import bus_factor
from autotune.core.grouping import grouped
from autotune.whatif.timelines import TimedOp
from autotune.workloads.model import Call, Workload
from autotune.workloads.weights import call_weights

_Value = TypeVar("_Value", bound=Hashable)


@dataclass(frozen=True, kw_only=True)
class CallVolume:
    """One rank's calls over the whole input. None is unknown, or not the same for all of them."""

    collective: str | None
    ranks: int | None
    bytes: int | None
    count: int
    nodes: int | None
    volume_bytes: int | None
    time_us: float | None
    share: float
    """Of communication time, which is a guess where `time_us` is unknown."""
    bus_gb_per_s: float | None


@dataclass(frozen=True, kw_only=True)
class SizeClass:
    min_bytes: int
    max_bytes: int
    count: int
    share: float


@dataclass(frozen=True)
class OtherCall:
    """One rank's calls of a kind that cannot be tuned."""

    name: str
    count: int
    time_us: float | None


@dataclass(frozen=True)
class LibraryChoice:
    collective: str
    ranks: int | None
    bytes: int | None
    nodes: int | None
    algorithm: str
    protocol: str
    channels: int
    share: float
    """Of the recorded calls of this collective, size and scale."""


def library_choices(workload: Workload) -> list[LibraryChoice]:
    """What the library ran the workload's calls with. The record may hold other calls too."""
    ran, wanted = workload.ran, {call[:3] for call in workload.calls}
    cells = grouped(sorted(each for each in ran if each[:3] in wanted), lambda each: each[:4])
    return [
        LibraryChoice(*each, ran[each] / sum(ran[other] for other in alike))
        for alike in cells.values()
        for each in alike
    ]


class Volume:
    def __init__(self, workload: Workload, transfers: Iterable[tuple[TimedOp, float]]) -> None:
        self._usage = workload.calls
        self._weights = call_weights(workload)
        self._transfers_us: dict[Call | None, list[float]] = defaultdict(list)
        for item, transfer_us in transfers:
            self._transfers_us[item.operation.call].append(transfer_us)

    def calls(self) -> list[CallVolume]:
        """One entry for each collective, group size and buffer size."""
        volumes = map(self._volume, grouped(self._weights, lambda call: call[:3]).values())
        return sorted(volumes, key=lambda v: (v.collective or "", v.ranks or 0, v.bytes or 0))

    def collectives(self) -> list[CallVolume]:
        groups = grouped(self._weights, lambda call: (call.collective, call.ranks))
        return sorted(map(self._volume, groups.values()), key=lambda each: -each.share)

    def sizes(self) -> list[SizeClass]:
        """Classes a factor of four wide, from the smallest in use to the largest."""
        groups = grouped(self._weights, _size_class)
        used = [power for power in groups if power is not None]
        return [
            SizeClass(
                min_bytes=4**power if power else 0,
                max_bytes=4 ** (power + 1) - 1,
                count=sum(self._usage[call].count for call in groups.get(power, ())),
                share=sum(self._weights[call] for call in groups.get(power, ())),
            )
            for power in range(min(used, default=0), max(used, default=-1) + 1)
        ]

    def _volume(self, calls: list[Call]) -> CallVolume:
        usages = [self._usage[call] for call in calls]
        is_sized = all(call.bytes is not None for call in calls)
        is_timed = all(usage.time_us is not None for usage in usages)
        volume = sum((call.bytes or 0) * self._usage[call].count for call in calls)
        return CallVolume(
            collective=_common(call.collective for call in calls),
            ranks=_common(call.ranks for call in calls),
            bytes=_common(call.bytes for call in calls),
            count=sum(usage.count for usage in usages),
            nodes=_common(call.nodes for call in calls),
            volume_bytes=volume if is_sized else None,
            time_us=sum(usage.time_us or 0.0 for usage in usages) if is_timed else None,
            share=sum(self._weights[call] for call in calls),
            bus_gb_per_s=self._bus_gb_per_s(calls),
        )

    def _bus_gb_per_s(self, calls: list[Call]) -> float | None:
        moved = time_us = 0.0
        for call in calls:
            count, total_us = self._usage[call]
            if transfers := self._transfers_us.get(call):
                total_us = sum(transfers) / len(transfers) * count
            if call.ranks and call.bytes is not None and total_us:
                moved += call.bytes * count * bus_factor(call.collective, call.ranks)
                time_us += total_us
        return moved / time_us / 1e3 if time_us else None


def _size_class(call: Call) -> int | None:
    return None if call.bytes is None else max(call.bytes.bit_length() - 1, 0) // 2


def _common(values: Iterable[_Value]) -> _Value | None:
    distinct = set(values)
    return distinct.pop() if len(distinct) == 1 else None
