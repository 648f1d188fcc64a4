"""`autotune tune`."""

import signal
from pathlib import Path
from typing import Annotated

import typer

from autotune.cli.options import (
    HOW,
    NCCL,
    WHAT,
    BackendOption,
    BudgetOption,
    ClusterOption,
    CollectivesOption,
    DeviceOption,
    NodeCountsOption,
    NoReportOption,
    OutOption,
    RankCountsOption,
    ReplayOption,
    ShareGpuOption,
    SizesOption,
    SpecArgument,
    flag,
    option,
)
from autotune.cli.origin import run_or_submit
from autotune.cli.output import console
from autotune.core.errors import AutotuneError


def tune(
    spec: SpecArgument = None,
    cluster: ClusterOption = None,
    out: OutOption = None,
    no_report: NoReportOption = False,
    backend: BackendOption = None,
    replay: ReplayOption = None,
    collectives: CollectivesOption = None,
    sizes: SizesOption = None,
    ranks: RankCountsOption = None,
    nodes: NodeCountsOption = None,
    workload: Annotated[
        list[Path] | None, option("FILE...", "Tune what these traces send.", WHAT)
    ] = None,
    under_load: Annotated[
        bool, flag("--under-load", "Time beside concurrent compute.", WHAT)
    ] = False,
    space: Annotated[Path | None, option("FILE", "Your own search space.", WHAT)] = None,
    assume_commutative: Annotated[
        bool, flag("--assume-commutative", "Allow algorithms that need it.", WHAT)
    ] = False,
    assume_matching_counts: Annotated[
        bool, flag("--assume-matching-counts", "Allow gather and scatter rules.", WHAT)
    ] = False,
    keep_reductions: Annotated[
        bool, flag("--keep-reductions", "Leave reducing collectives alone.", WHAT)
    ] = False,
    budget: BudgetOption = None,
    strategy: Annotated[
        str | None, option("NAME", "model, tpe, random or exhaustive.", HOW)
    ] = None,
    knobs: Annotated[str | None, option("A,B", "Search only these knobs.", HOW)] = None,
    start_from: Annotated[
        Path | None,
        typer.Option(
            "--from", metavar="DIR", help="Start from an earlier run.", rich_help_panel=HOW
        ),
    ] = None,
    allow_slower: Annotated[
        bool, flag("--allow-slower", "Let launch knobs slow some cells.", HOW)
    ] = False,
    margin: Annotated[str | None, option("SHARE", "The least gain. Default: 3%.", HOW)] = None,
    seed: Annotated[str | None, option("N", "Default: 0.", HOW)] = None,
    keep: Annotated[
        str | None, option("LEVEL", "Raw data: full, statistics, minimal, summary, none.", HOW)
    ] = None,
    dtype: Annotated[str | None, option("TYPE", "Default: float32.", NCCL)] = None,
    max_channels: Annotated[str | None, option("N", "Cap the SMs that rules take.", NCCL)] = None,
    shapes: Annotated[str | None, option("A,B", "job, node, rail. Default: job.", NCCL)] = None,
    share_gpu: ShareGpuOption = False,
    device: DeviceOption = None,
) -> None:
    if (ended := run_or_submit("tune", dict(locals()))) is None:
        return
    from autotune.report.terminal import print_summary
    from autotune.report.view.summarise import summarise

    folder, stop = ended
    summary = summarise(folder)
    print_summary(summary, console())
    print(f"\nProfile: {folder.profile_path}")
    if not no_report:
        from autotune.report.html import write_report

        write_report(summary, folder.report_path)
        print(f"Report:  {folder.report_path}")
    folder.discard_measurements()
    if stop.reason in ("SIGINT", "SIGTERM"):
        raise typer.Exit(128 + signal.Signals[stop.reason])
    if not stop.reason and not any(cell.default_us for cell in summary.cells):
        remedy = "See what failed, above." if summary.faults else "Give a larger --budget."
        raise AutotuneError(f"nothing could be measured. {remedy}")
