"""`autotune tune`."""

import signal
import time
from pathlib import Path
from typing import Annotated

import typer

from autotune.cli.options import flag, new_run_folder, option, spec_from, stopped_by_signals
from autotune.cli.origin import arguments_for, noting_origin, submit_to_queue
from autotune.cli.output import console
from autotune.core.errors import AutotuneError


_REPORT_S = 1.5


_WHAT, _HOW, _NCCL = "What to tune", "How to search", "NCCL"


def tune(
    spec: Annotated[Path | None, typer.Argument(help="A spec file. Options override it.")] = None,
    cluster: Annotated[Path | None, option("FILE", "How to launch. Default: here.")] = None,
    out: Annotated[Path | None, option("DIR", "The run folder. Default: runs/<time>.")] = None,
    no_report: Annotated[bool, flag("--no-report", "Write no report.html.")] = False,
    backend: Annotated[
        str | None, option("NAME", "nccl, openmpi or mpich. Default: what is found.", _WHAT)
    ] = None,
    replay: Annotated[Path | None, option("CSV", "Answer from a landscape.", _WHAT)] = None,
    collectives: Annotated[str | None, option("A,B", "Default: all.", _WHAT)] = None,
    sizes: Annotated[str | None, option("SIZES", "32B:16MiB or 1KiB,3MiB.", _WHAT)] = None,
    ranks: Annotated[str | None, option("N,N", "Ranks in all.", _WHAT)] = None,
    nodes: Annotated[str | None, option("N,N", "Node counts.", _WHAT)] = None,
    workload: Annotated[
        list[Path] | None, option("FILE...", "Tune what these traces send.", _WHAT)
    ] = None,
    under_load: Annotated[
        bool, flag("--under-load", "Time beside concurrent compute.", _WHAT)
    ] = False,
    space: Annotated[Path | None, option("FILE", "Your own search space.", _WHAT)] = None,
    assume_commutative: Annotated[
        bool, flag("--assume-commutative", "Allow algorithms that need it.", _WHAT)
    ] = False,
    assume_matching_counts: Annotated[
        bool, flag("--assume-matching-counts", "Allow gather and scatter rules.", _WHAT)
    ] = False,
    keep_reductions: Annotated[
        bool, flag("--keep-reductions", "Leave reducing collectives alone.", _WHAT)
    ] = False,
    budget: Annotated[str | None, option("TIME", "90s, 10m or 2h. Default: 60s.", _HOW)] = None,
    strategy: Annotated[
        str | None, option("NAME", "model, tpe, random or exhaustive.", _HOW)
    ] = None,
    knobs: Annotated[str | None, option("A,B", "Search only these knobs.", _HOW)] = None,
    start_from: Annotated[
        Path | None,
        typer.Option(
            "--from", metavar="DIR", help="Start from an earlier run.", rich_help_panel=_HOW
        ),
    ] = None,
    allow_slower: Annotated[
        bool, flag("--allow-slower", "Let launch knobs slow some cells.", _HOW)
    ] = False,
    margin: Annotated[str | None, option("SHARE", "The least gain. Default: 3%.", _HOW)] = None,
    seed: Annotated[str | None, option("N", "Default: 0.", _HOW)] = None,
    keep: Annotated[
        str | None, option("LEVEL", "Raw data: full, statistics, minimal, summary, none.", _HOW)
    ] = None,
    dtype: Annotated[str | None, option("TYPE", "Default: float32.", _NCCL)] = None,
    max_channels: Annotated[str | None, option("N", "Cap the SMs that rules take.", _NCCL)] = None,
    shapes: Annotated[str | None, option("A,B", "job, node, rail. Default: job.", _NCCL)] = None,
    share_gpu: Annotated[bool, flag("--share-gpu", "All ranks on one GPU.", _NCCL)] = False,
    device: Annotated[
        str | None, option("NAME", "gpu, or cpu to rehearse on gloo.", _NCCL)
    ] = None,
) -> None:
    """Measure, search and confirm, then write a profile and a report."""
    options = dict(locals())
    started = time.monotonic()
    chosen = spec_from(options)
    from autotune.analysis.summarise import summarise
    from autotune.cli.progress import show_progress
    from autotune.launchers.cluster import load_cluster
    from autotune.report.terminal import print_summary
    from autotune.store.folder import RunFolder
    from autotune.tuning.job import run_job
    from autotune.tuning.session import Stop
    from autotune.tuning.submission import needs_submission

    folder = RunFolder(out or new_run_folder())
    site, arguments = load_cluster(cluster), arguments_for("tune", options | {"out": folder.path})
    if needs_submission(chosen, site, folder.path):
        submit_to_queue(chosen, site, folder.path, arguments)
        return
    stop = Stop()
    with stopped_by_signals(stop), show_progress(simulated=bool(chosen.replay)) as on_progress:
        run_job(
            chosen,
            site,
            folder.path,
            stop=stop,
            on_progress=noting_origin(on_progress, folder.path, arguments),
            outside_s=time.monotonic() - started + _REPORT_S * (not no_report),
        )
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
