"""`autotune bench`."""

import logging
from collections.abc import Mapping, Sequence

import typer

from autotune.cli import options as shared
from autotune.cli.diagnose import print_findings
from autotune.cli.measuring import run_or_submit
from autotune.cli.output import print_table
from autotune.core.bandwidth import algorithm_gbs, bus_gbs
from autotune.core.cell import Cell
from autotune.core.measurement import Measurement
from autotune.core.units import format_size, format_time_us
from autotune.health.bench import run_bench
from autotune.health.diagnosis.curves import default_timings, pooled_curves
from autotune.health.diagnosis.tails import Tail
from autotune.report.view.summary import Summary
from autotune.runs.folder import RunFolder
from autotune.runs.record import NoteKind, RunKind

_LOG = logging.getLogger(__name__)


def bench(
    spec: shared.SpecArgument = None,
    cluster: shared.ClusterOption = None,
    backend: shared.BackendOption = None,
    replay: shared.ReplayOption = None,
    collectives: shared.CollectivesOption = None,
    sizes: shared.SizesOption = None,
    ranks: shared.RankCountsOption = None,
    nodes: shared.NodeCountsOption = None,
    budget: shared.BudgetOption = None,
    share_gpu: shared.ShareGpuOption = False,
    check: shared.CheckOption = False,
    no_report: shared.NoReportOption = False,
    out: shared.OutOption = None,
    as_json: shared.JsonOption = False,
) -> None:
    """Prints the default's times, bandwidth and diagnosis, and writes a report but no profile.

    It makes five launches at each scale and aims at 1,000 calls in each cell, the cheapest cells
    first. It ends when it has those, or at the budget. It is submitted, stopped and continued as
    tune is, and refuses a folder that another command wrote.
    """
    options = dict(locals())

    def show(summary: Summary) -> None:
        folder = RunFolder(summary.folder)
        record = folder.read_record()
        if summary.findings:
            _print_times(folder.read_measurements(), summary.tails)
            print_findings(record, summary.findings)
        for note in record.notes:
            if note.kind is NoteKind.BUDGET:
                _LOG.warning("%s", note.text)
        print(f"\nRun:    {folder.path}")
        if not no_report:
            print(f"Report: {folder.report_path}")

    summary = run_or_submit(RunKind.BENCH, options, run_bench, show)
    if check and summary and summary.alarms:
        raise typer.Exit(1)


def _print_times(measurements: Sequence[Measurement], by_cell: Mapping[Cell, Tail]) -> None:
    header = ["Size", "Time", "Alg GB/s", "Bus GB/s"]
    header += ["P95", "P99", "Jitter", "Calls"] if by_cell else []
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
