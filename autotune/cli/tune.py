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
        bool, flag("--under-load", "Time each call beside compute of about the same length.", WHAT)
    ] = False,
    space: Annotated[Path | None, option("FILE", "Your own search space.", WHAT)] = None,
    assume_commutative: Annotated[
        bool, flag("--assume-commutative", "Promise that every MPI_Op is commutative.", WHAT)
    ] = False,
    assume_matching_counts: Annotated[
        bool,
        flag("--assume-matching-counts", "Promise that all ranks pass the true send count.", WHAT),
    ] = False,
    assume_matching_types: Annotated[
        bool, flag("--assume-matching-types", "Promise one datatype on all sides of a call.", WHAT)
    ] = False,
    assume_builtin_ops: Annotated[
        bool, flag("--assume-builtin-ops", "Promise to use only MPI's own operations.", WHAT)
    ] = False,
    keep_reductions: Annotated[
        bool, flag("--keep-reductions", "Keep the order of floating-point sums.", WHAT)
    ] = False,
    budget: shared.BudgetOption = None,
    sampler: Annotated[
        str | None,
        option("NAME", "model (the default), tpe, random, exhaustive, gp, nsgaii or qmc.", HOW),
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
    margin: Annotated[
        str | None, option("SHARE", "The least gain worth a rule. Default: 3%.", HOW)
    ] = None,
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
    """With no arguments, this tunes the local machine for 60 s. On a Slurm login node it submits a
    job.

    Repeat the command to continue a run, even after kill -9 or a full disk. A larger --budget lets
    a finished run search on. Under Slurm, the budget is cut to fit the time limit. A folder is
    refused if it holds a different run, was measured on other hardware or libraries, or is in use.

    Ctrl-C, SIGTERM, SIGUSR1, a lost terminal or a closed pipe end the ranks and save what is
    confirmed. The exit status is then 128 plus the signal's number, but 0 after SIGUSR1. Under
    nohup, the run goes on.

    A range of --nodes or --ranks asks for a profile that serves every count in it. It skips rank
    counts that do not spread evenly over their nodes. With --workload, these options give the
    sizes that the job will run at.

    --replay adds seeded log-normal noise (sigma 0.03) to the recorded times, on top of the
    recorded noise if the file has a launch column. Each measurement charges five calls, or at
    least 20 ms, to a simulated clock, which the budget then limits. --collectives, --sizes,
    --ranks and --nodes select among the file's cells. With --launch-cost, launches that fit side
    by side on the largest node count are charged as the slowest of them.

    --shapes node times the ranks of one node. --shapes rail times one group for each local rank
    across the nodes, all at once. --share-gpu makes each rank pose as a node, over loopback
    sockets and a private MPS daemon, so it says nothing of a real fabric. CUDA_VISIBLE_DEVICES
    chooses the GPU.
    """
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
