"""`autotune bench`."""

import logging
import signal
from collections.abc import Sequence
from typing import TYPE_CHECKING

import typer

from autotune.cli.diagnose import print_findings
from autotune.cli.options import (
    BackendOption,
    BudgetOption,
    CheckOption,
    ClusterOption,
    CollectivesOption,
    NodeCountsOption,
    NoReportOption,
    OutOption,
    RankCountsOption,
    ReplayOption,
    ShareGpuOption,
    SizesOption,
    SpecArgument,
    write_run_report,
)
from autotune.cli.origin import run_or_submit
from autotune.cli.output import print_table
from autotune.core.bandwidth import algorithm_gbs, bus_gbs
from autotune.core.errors import AutotuneError
from autotune.core.units import format_size, format_time_us

if TYPE_CHECKING:
    from autotune.core.measurement import Measurement

_LOG = logging.getLogger(__name__)


def bench(
    spec: SpecArgument = None,
    cluster: ClusterOption = None,
    backend: BackendOption = None,
    replay: ReplayOption = None,
    collectives: CollectivesOption = None,
    sizes: SizesOption = None,
    ranks: RankCountsOption = None,
    nodes: NodeCountsOption = None,
    budget: BudgetOption = None,
    share_gpu: ShareGpuOption = False,
    check: CheckOption = False,
    no_report: NoReportOption = False,
    out: OutOption = None,
) -> None:
    if (ended := run_or_submit("bench", dict(locals()))) is None:
        return
    from autotune.health.diagnosis import diagnose

    folder, stop = ended
    record, measurements = folder.read_record(), folder.read_measurements(with_raw=True)
    if findings := diagnose(record, measurements):
        _print_times(measurements)
        print_findings(record, findings)
    for note in record.notes:
        if note.startswith("The budget "):
            _LOG.warning("%s", note)
    print(f"\nRun:    {folder.path}")
    if not no_report:
        print(f"Report: {write_run_report(folder.path)}")
    if stop.reason in ("SIGINT", "SIGTERM"):
        raise typer.Exit(128 + signal.Signals[stop.reason])
    if not stop.reason and not any(m.time_us for m in measurements):
        remedy = "See what failed, above." if findings else "Give a larger --budget."
        raise AutotuneError(f"nothing could be measured. {remedy}")
    if check and any(finding.is_alarm for finding in findings):
        raise typer.Exit(1)


def _print_times(measurements: Sequence["Measurement"]) -> None:
    from autotune.health.diagnosis.curves import default_timings, pooled_curves
    from autotune.health.diagnosis.tails import tails

    by_cell = tails(measurements)
    header = [
        "Size",
        "Time",
        "Alg GB/s",
        "Bus GB/s",
        *["P95", "P99", "Jitter", "Calls"] * bool(by_cell),
    ]
    for curve in pooled_curves(default_timings(measurements)):
        rows = []
        for size, time_us in curve.median_us.items():
            cell = curve.cell(size)
            rates = (f"{rate(cell, time_us):.3f}" for rate in (algorithm_gbs, bus_gbs))
            rows.append([format_size(size), format_time_us(time_us), *rates])
            if tail := by_cell.get(cell):
                rows[-1] += [format_time_us(us) if us else "" for us in (tail.p95_us, tail.p99_us)]
                rows[-1] += [f"{tail.jitter:.0%}", f"{tail.n:,}"]
        print(curve)
        print_table(header, rows, right=header)
        print()
