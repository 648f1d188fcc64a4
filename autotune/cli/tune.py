"""`autotune tune`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from autotune.cli import options as shared
from autotune.cli.options import HOW, NCCL, WHAT, flag, option
from autotune.cli.output import console
from autotune.runs.folder import RunFolder
from autotune.runs.record import RunKind

if TYPE_CHECKING:
    from autotune.report.view.summary import Summary


def tune(
    spec: shared.SpecArgument = None,
    cluster: shared.ClusterOption = None,
    out: shared.OutOption = None,
    no_report: shared.NoReportOption = False,
    as_json: shared.JsonOption = False,
    backend: shared.BackendOption = None,
    replay: shared.ReplayOption = None,
    launch_cost: Annotated[
        str | None, option("TIME", "What a replayed launch is charged.", WHAT)
    ] = None,
    collectives: shared.CollectivesOption = None,
    sizes: shared.SizesOption = None,
    ranks: shared.RankCountsOption = None,
    nodes: shared.NodeCountsOption = None,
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
    assume_matching_types: Annotated[
        bool, flag("--assume-matching-types", "Allow rules that need one datatype.", WHAT)
    ] = False,
    assume_builtin_ops: Annotated[
        bool, flag("--assume-builtin-ops", "Allow settings that need MPI's own ops.", WHAT)
    ] = False,
    keep_reductions: Annotated[
        bool, flag("--keep-reductions", "Leave reducing collectives alone.", WHAT)
    ] = False,
    budget: shared.BudgetOption = None,
    sampler: Annotated[
        str | None, option("NAME", "model, tpe, random, exhaustive, gp, nsgaii or qmc.", HOW)
    ] = None,
    strategy: Annotated[str | None, option("NAME", "The same as --sampler.", HOW)] = None,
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
    one_at_a_time: Annotated[
        bool, flag("--one-at-a-time", "Run no launches side by side.", HOW)
    ] = False,
    margin: Annotated[str | None, option("SHARE", "The least gain. Default: 3%.", HOW)] = None,
    seed: Annotated[str | None, option("N", "Default: 0.", HOW)] = None,
    keep: Annotated[
        str | None, option("LEVEL", "Raw data: full, statistics, minimal, summary, none.", HOW)
    ] = None,
    dtype: Annotated[str | None, option("TYPE", "Default: float32.", NCCL)] = None,
    max_channels: Annotated[str | None, option("N", "Cap the SMs that rules take.", NCCL)] = None,
    shapes: Annotated[str | None, option("A,B", "job, node, rail. Default: job.", NCCL)] = None,
    share_gpu: shared.ShareGpuOption = False,
    device: shared.DeviceOption = None,
) -> None:
    options = dict(locals())
    # These take seconds to import, which `--help` should not wait for.
    from autotune.cli.measuring import run_or_submit
    from autotune.report.terminal import print_summary
    from autotune.tuning.job import run_tuning

    def show(summary: "Summary") -> None:
        print_summary(summary, console())
        print(f"\nProfile: {summary.profile.path}")
        if not no_report:
            print(f"Report:  {RunFolder(summary.folder).report_path}")

    run_or_submit(RunKind.TUNE, options, run_tuning, show)
