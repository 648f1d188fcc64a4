"""Run a schedule over a library's point-to-point calls. It is for diagnosis, never for rules."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from autotune.worker import data
from autotune.worker.library import Library, TimedCollective, Times, Transport
from autotune.worker.protocol import Arm
from autotune.worker.schedules import SCHEDULES, Step

COMMUNICATION, REDUCTION, DATA_MOVEMENT = "communication", "reduction", "data movement"


class Tags:
    """`with tags("round 1"):` times a region. While they are off, that does nearly nothing."""

    def __init__(self, mark: Callable[[], Any], between_us: Callable[[Any, Any], float]) -> None:
        self._mark, self._between_us = mark, between_us
        self.are_on = False
        self._log: list[tuple[str | None, Any]] = []

    def __call__(self, name: str) -> Tags:
        if self.are_on:
            self._log.append((name, self._mark()))
        return self

    def __enter__(self) -> None:
        """The region began when it was named."""

    def __exit__(self, *_: object) -> None:
        if self.are_on:
            self._log.append((None, self._mark()))

    def collect(self) -> list[dict[str, float]]:
        """For each outermost region since the last time: microseconds by path, itself as ""."""
        outermost: list[dict[str, float]] = []
        entered: list[tuple[str, Any]] = []
        for name, mark in self._log:
            if name is not None:
                outermost += [] if entered else [{}]
                entered.append((name, mark))
                continue
            path = "/".join(label for label, _ in entered[1:])
            elapsed_us = self._between_us(entered.pop()[1], mark)
            outermost[-1][path] = outermost[-1].get(path, 0.0) + elapsed_us
        self._log.clear()
        return outermost


class _Move(NamedTuple):
    """One rank's part in a step. Buffers are views, cut beforehand, or None."""

    name: str
    outgoing: Any
    to: int
    incoming: Any
    source: int
    add_to: Any


class Reference:
    """One algorithm at one size on one rank. The buffers are numpy's or torch's alike."""

    def __init__(self, transport: Transport, collective: str, algorithm: str, size: int) -> None:
        self._transport, self._collective = transport, collective
        self.tags = Tags(transport.mark, transport.between_us)
        rank, ranks = transport.rank, transport.size
        elements = size // transport.element_bytes
        buffers = data.buffers(collective, elements, rank, ranks)
        self._input = transport.array([buffers.send])
        self._expected = transport.array(buffers.expected)
        self._work, self._scratch = transport.empty(elements), transport.empty(elements)
        self._bounds = [elements * block // ranks for block in range(ranks + 1)]
        own_block = self._work[self._bounds[rank] : self._bounds[rank + 1]]
        # The caller's input must survive, so all but a broadcast work on a copy.
        self._copy_in = {"allgather": own_block, "broadcast": None}.get(collective, self._work)
        self._copy_out = own_block if collective == "reduce_scatter" else None
        self._output = self._work if self._copy_out is None else transport.empty(len(own_block))
        if collective == "broadcast" and rank == 0:
            self._work = self._input
        self._phases = [
            (phase, [self._move(f"round {n}", step) for n, step in enumerate(steps, start=1)])
            for phase, steps in groupby(SCHEDULES[collective][algorithm](ranks), lambda s: s.phase)
        ]

    def _move(self, name: str, step: Step) -> _Move:
        def message(ours: Any, theirs: Any) -> tuple[Any, int]:
            for index in np.flatnonzero(ours == self._transport.rank):
                part = self._work[self._bounds[step.start[index]] : self._bounds[step.stop[index]]]
                if len(part):
                    return part, int(theirs[index])
            return None, -1

        outgoing, to = message(step.source, step.target)
        place, source = message(step.target, step.source)
        if step.adds and place is not None:
            return _Move(name, outgoing, to, self._scratch[: len(place)], source, place)
        return _Move(name, outgoing, to, place, source, None)

    def run(self) -> None:
        tags, exchange = self.tags, self._transport.exchange
        with tags(self._collective):
            if self._copy_in is not None:
                with tags("copy in"), tags(DATA_MOVEMENT):
                    self._copy_in[:] = self._input
            for phase, moves in self._phases:
                with tags(phase):
                    for name, outgoing, to, incoming, source, add_to in moves:
                        with tags(name):
                            with tags(COMMUNICATION):
                                exchange(outgoing, to, incoming, source)
                            if add_to is not None:
                                with tags(REDUCTION):
                                    add_to += incoming
            if self._copy_out is not None:
                with tags("copy out"), tags(DATA_MOVEMENT):
                    self._output[:] = self._copy_out

    def is_correct(self) -> bool:
        self._output[:] = data.POISON
        self.run()
        return not len(self._expected) or bool((self._output == self._expected).all())


class WithReferences:
    """A library's collective, which can also be switched to a reference algorithm."""

    def __init__(self, library: Library, own: TimedCollective, collective: str, size: int) -> None:
        self._library, self._own, self._cell = library, own, (collective, size)
        self._transport = library.transport()
        self._references: dict[str, Reference] = {}
        self._tagged_calls: dict[str, list[dict[str, float]]] = {}
        self._selected: str | None = None

    def select(self, arm: Arm) -> None:
        if arm["kind"] != "reference":
            self._selected = None
            self._own.select(arm)
            return
        name = self._selected = arm["algorithm"]
        if name not in self._references:
            collective, size = self._cell
            self._references[name] = Reference(self._transport, collective, name, size)
        self._references[name].tags.are_on = arm["tagged"]

    def is_correct(self) -> bool:
        return (self._references[self._selected] if self._selected else self._own).is_correct()

    def ran(self) -> dict[str, Any]:
        return {} if self._selected else self._own.ran()

    def add_load(self, call_us: float) -> None:
        self._own.add_load(call_us)

    def time_us(self, calls: int, warm_up: bool) -> Times:
        if self._selected is None:
            return self._own.time_us(calls, warm_up)
        reference = self._references[self._selected]
        times_us = self._transport.time_us(reference.run, calls, warm_up)
        self._tagged_calls.setdefault(self._selected, []).extend(reference.tags.collect()[-calls:])
        return times_us

    def regions_us(self, name: str) -> dict[str, float]:
        """On rank 0: the regions of a typical call, as that call's slowest rank saw them."""
        calls = self._tagged_calls[name]
        own_us = np.array([call[""] for call in calls])
        slowest_us = self._library.slowest(own_us)
        ours = np.where(own_us == slowest_us, self._library.rank, -1).astype(np.float64)
        slowest_rank = self._library.slowest(ours)
        third = len(calls) // 3
        typical = np.argsort(slowest_us)[third : len(calls) - third]
        regions: Counter[str] = Counter()
        for index in typical[slowest_rank[typical] == self._library.rank]:
            regions.update(calls[index])
        total: Counter[str] = Counter()
        for part in self._library.gather(regions):
            total.update(part)
        return {path: round(time_us / len(typical), 3) for path, time_us in total.items()}
