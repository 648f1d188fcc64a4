"""Made-up runs of a machine whose calls take a latency plus their bytes over a bandwidth."""

import math
import random

from autotune.core.bandwidth import bus_factor
from autotune.core.cell import Cell
from autotune.core.config import DEFAULT
from autotune.core.measurement import Measurement, Phase
from autotune.core.system import System
from autotune.health.diagnosis import diagnose
from autotune.runs.record import Record, RunKind, Source

SIZES = tuple(2**power for power in range(3, 31))


def healthy_us(cell, latency_us=10.0, bus_gbs=20.0):
    moving_us = cell.bytes * bus_factor(cell.collective, cell.ranks) / bus_gbs / 1e3
    return latency_us * math.log2(cell.ranks) + moving_us


class MadeUpRun:
    def __init__(self, seed=0, noise=0.03, kind="import", backend="nccl", **system):
        self.random, self.noise = random.Random(seed), noise
        self.measurements = []
        self.record = Record(
            started="2025-01-01T00:00:00+00:00",
            kind=RunKind(kind),
            spec={},
            system=System(name="made up", backend=backend, fingerprint={"library": "x"}, **system),
            cells=[],
            finished=True,
        )

    def add(
        self,
        nodes=2,
        ranks=None,
        *,
        collective="allreduce",
        hosts=(),
        sizes=SIZES,
        time_us=healthy_us,
        slowed=lambda size: 1,
        samples=None,
        columns=2,
    ):
        """One log, or one launch. `samples` gives the calls' times as multiples of the usual."""
        self.record.launches += 1
        source = f"{self.record.launches}.log" if self.record.kind == "import" else ""
        if source:
            self.record.sources.append(Source(name=source, file=source, hosts=tuple(hosts)))
        for size in sizes:
            cell = Cell(collective=collective, nodes=nodes, ranks=ranks or nodes, bytes=size)
            usual_us = time_us(cell) * slowed(size) * self.random.lognormvariate(0, self.noise)
            self.measurements.append(
                Measurement(
                    cell=cell,
                    config=DEFAULT,
                    time_us=usual_us,
                    in_place_us=usual_us if source and columns > 1 else None,
                    raw={"max_us": [usual_us * each for each in samples()]} if samples else None,
                    source=source,
                    launch=self.record.launches,
                    phase=Phase.IMPORTED if source else Phase.CONFIRM,
                )
            )
        return self

    def alarms(self, **options):
        return [f for f in diagnose(self.record, self.measurements, **options) if f.is_alarm]

    def finding(self, kind, **options):
        (found,) = (
            f for f in diagnose(self.record, self.measurements, **options) if f.kind == kind
        )
        return found
