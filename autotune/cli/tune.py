"""`autotune tune`."""

import shlex
import signal
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from autotune.cli.output import console
from autotune.core.errors import AutotuneError, plural
from autotune.core.units import format_duration

if TYPE_CHECKING:
    from autotune.core.spec import Spec
    from autotune.launchers.cluster import Cluster
    from autotune.tuning.session import Progress, Stop

_REPORT_S = 1.5


def _option(metavar: str, text: str, panel: str | None = None) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel=panel, show_default=False)


def _flag(name: str, text: str, panel: str | None = None) -> Any:
    return typer.Option(name, help=text, rich_help_panel=panel)


_WHAT, _HOW, _NCCL = "What to tune", "How to search", "NCCL"


def tune(
    spec: Annotated[Path | None, typer.Argument(help="A spec file. Options override it.")] = None,
    cluster: Annotated[Path | None, _option("FILE", "How to launch. Default: here.")] = None,
    out: Annotated[Path | None, _option("DIR", "The run folder. Default: runs/<time>.")] = None,
    no_report: Annotated[bool, _flag("--no-report", "Write no report.html.")] = False,
    backend: Annotated[
        str | None, _option("NAME", "nccl, openmpi or mpich. Default: what is found.", _WHAT)
    ] = None,
    replay: Annotated[Path | None, _option("CSV", "Answer from a landscape.", _WHAT)] = None,
    collectives: Annotated[str | None, _option("A,B", "Default: all.", _WHAT)] = None,
    sizes: Annotated[str | None, _option("SIZES", "32B:16MiB or 1KiB,3MiB.", _WHAT)] = None,
    ranks: Annotated[str | None, _option("N,N", "Ranks in all.", _WHAT)] = None,
    nodes: Annotated[str | None, _option("N,N", "Node counts.", _WHAT)] = None,
    workload: Annotated[
        list[Path] | None, _option("FILE...", "Tune what these traces send.", _WHAT)
    ] = None,
    under_load: Annotated[
        bool, _flag("--under-load", "Time beside concurrent compute.", _WHAT)
    ] = False,
    space: Annotated[Path | None, _option("FILE", "Your own search space.", _WHAT)] = None,
    assume_commutative: Annotated[
        bool, _flag("--assume-commutative", "Allow algorithms that need it.", _WHAT)
    ] = False,
    assume_matching_counts: Annotated[
        bool, _flag("--assume-matching-counts", "Allow gather and scatter rules.", _WHAT)
    ] = False,
    keep_reductions: Annotated[
        bool, _flag("--keep-reductions", "Leave reducing collectives alone.", _WHAT)
    ] = False,
    budget: Annotated[str | None, _option("TIME", "90s, 10m or 2h. Default: 60s.", _HOW)] = None,
    strategy: Annotated[
        str | None, _option("NAME", "model, tpe, random or exhaustive.", _HOW)
    ] = None,
    knobs: Annotated[str | None, _option("A,B", "Search only these knobs.", _HOW)] = None,
    start_from: Annotated[
        Path | None,
        typer.Option(
            "--from", metavar="DIR", help="Start from an earlier run.", rich_help_panel=_HOW
        ),
    ] = None,
    allow_slower: Annotated[
        bool, _flag("--allow-slower", "Let launch knobs slow some cells.", _HOW)
    ] = False,
    margin: Annotated[str | None, _option("SHARE", "The least gain. Default: 3%.", _HOW)] = None,
    seed: Annotated[str | None, _option("N", "Default: 0.", _HOW)] = None,
    keep: Annotated[
        str | None, _option("LEVEL", "Raw data: full, statistics, minimal, summary, none.", _HOW)
    ] = None,
    dtype: Annotated[str | None, _option("TYPE", "Default: float32.", _NCCL)] = None,
    max_channels: Annotated[
        str | None, _option("N", "Cap the SMs that rules take.", _NCCL)
    ] = None,
    shapes: Annotated[str | None, _option("A,B", "job, node, rail. Default: job.", _NCCL)] = None,
    share_gpu: Annotated[bool, _flag("--share-gpu", "All ranks on one GPU.", _NCCL)] = False,
    device: Annotated[
        str | None, _option("NAME", "gpu, or cpu to rehearse on gloo.", _NCCL)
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

    folder = RunFolder(out or Path("runs", datetime.now().strftime("%Y-%m-%d-%H%M%S")))
    site, arguments = load_cluster(cluster), _arguments(options | {"out": folder.path})
    if needs_submission(chosen, site, folder.path):
        _submit(chosen, site, folder.path, arguments)
        return
    stop = Stop()
    with _stopped_by_signals(stop), show_progress(simulated=bool(chosen.replay)) as on_progress:
        run_job(
            chosen,
            site,
            folder.path,
            stop=stop,
            on_progress=_noting_origin(on_progress, folder.path, arguments),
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


def spec_from(options: Mapping[str, Any]) -> "Spec":
    """The spec that the options of `tune` describe."""
    from autotune.core.spec import Spec, build_spec

    given = {k: v for k, v in options.items() if k in Spec.model_fields and v not in (None, False)}
    return build_spec(options["spec"], given, lambda key: f"--{key.replace('_', '-')}")


def _arguments(options: Mapping[str, Any]) -> list[str]:
    """The command line that gives `tune` these options again."""
    words = ["tune"]
    for key, given in options.items():
        flag = "--from" if key == "start_from" else f"--{key.replace('_', '-')}"
        for value in given if isinstance(given, list) else [given]:
            if key != "spec" and value is not None and value is not False:
                words += [flag] if value is True else [flag, str(value)]
    return [*words, "--", str(options["spec"])] if options["spec"] else words


def _submit(spec: "Spec", cluster: "Cluster", out: Path, arguments: list[str]) -> None:
    from autotune.tuning.submission import submit

    job = submit(spec, cluster, out, arguments)
    size = f"{plural(job.nodes, 'node')} for at most {format_duration(job.limit_s)}"
    print(f"Submitted job {job.job_id}: {size}, from {job.script}")
    print(f"Follow it with: autotune status {shlex.quote(str(out))}")


def _noting_origin(
    on_progress: Callable[["Progress"], None], out: Path, arguments: list[str]
) -> Callable[["Progress"], None]:
    """By the first progress the folder is ours, so `status` can be told how to continue it."""
    from autotune.tuning.status import note_origin, own_job_id

    @cache
    def note_once() -> None:
        with suppress(OSError):
            note_origin(out, ["autotune", *arguments], own_job_id())

    def report(progress: "Progress") -> None:
        note_once()
        on_progress(progress)

    return report


@contextmanager
def _stopped_by_signals(stop: "Stop") -> Iterator[None]:
    def request(number: int, _: object) -> None:
        stop.reason = signal.Signals(number).name

    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)
    before = {number: signal.signal(number, request) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
