"""`autotune compare`: the real job, with and without a profile."""

import signal
import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from autotune.cli import options as shared
from autotune.cli.compare_in_job import compare_in_job
from autotune.cli.options import flag, on_stop_signals, option
from autotune.cli.output import print_table
from autotune.comparison.across_starts import compare_starts
from autotune.comparison.in_job.job import LEAST_STEPS, Design
from autotune.comparison.results import FIGURE_COLUMNS
from autotune.core.errors import InputError
from autotune.core.json_output import print_json
from autotune.profile.document import load_profile

_IN_JOB = "In one start of a torch job"
_ONLY_IN_JOB = ("steps", "prune", "stop")
_EITHER_WAY = ("profile", "command", "nodes", "as_json", "in_job")


def compare(
    context: typer.Context,
    profile: shared.ProfileArgument,
    command: Annotated[
        list[str], typer.Argument(metavar="-- COMMAND", help="The job, with its launcher.")
    ],
    pairs: Annotated[
        int, typer.Option(min=2, max=1000, metavar="N", help="Pairs of runs for each setting.")
    ] = 6,
    metric: Annotated[
        str | None, option("REGEX", "Average its first group's matches, not wall time.")
    ] = None,
    higher_is_better: Annotated[
        bool, flag("--higher-is-better", "The metric is a throughput.")
    ] = False,
    warmup: Annotated[
        int | None, option("N", "Matches of --metric to leave out first (default: a quarter).")
    ] = None,
    vary: Annotated[
        list[str] | None, option("NAME=A,B", "Repeat with each value in place of {NAME}.")
    ] = None,
    timeout: Annotated[str, typer.Option(metavar="TIME", help="The limit for one run.")] = "1h",
    nodes: Annotated[
        int | None, shared.count_option("The job's nodes, if the command hides them.")
    ] = None,
    bundle: Annotated[
        Path | None, option("DIR", "Save trace, card, launch script, profile and results.")
    ] = None,
    card: Annotated[Path | None, option("FILE", "The workload card for --bundle.")] = None,
    as_json: shared.JsonOption = False,
    in_job: Annotated[
        bool, flag("--in-job", "Switch NCCL rules between the steps of one run.", _IN_JOB)
    ] = False,
    steps: Annotated[
        int,
        typer.Option(
            min=LEAST_STEPS,
            max=1_000_000,
            metavar="N",
            help="The job's steps to use.",
            rich_help_panel=_IN_JOB,
        ),
    ] = Design.steps,
    prune: Annotated[
        Path | None, option("FILE", "Write the best arm as a profile.", _IN_JOB)
    ] = None,
    stop: Annotated[bool, flag("--stop", "End the job after those steps.", _IN_JOB)] = False,
) -> None:
    _check_options(context, in_job)
    if in_job:
        design, loaded = Design(steps=steps), load_profile(profile)
        compare_in_job(
            loaded, command, design, prune=prune, stop=stop, nodes=nodes, as_json=as_json
        )
        return
    with on_stop_signals(_exit):
        comparison = compare_starts(
            load_profile(profile),
            command,
            pairs=pairs,
            metric=metric,
            higher_is_better=higher_is_better,
            warmup=warmup,
            vary=vary or [],
            timeout=timeout,
            nodes=nodes,
            bundle=bundle,
            card=card,
            say=partial(print, file=sys.stderr),
        )
    if as_json:
        print_json(comparison.document())
    elif vary:
        print_table(*comparison.table(), right=FIGURE_COLUMNS)
        print(*comparison.table_notes(), sep="\n")
    else:
        print(*comparison.sentences(), sep="\n")


def _check_options(context: typer.Context, in_job: bool) -> None:
    """Refuse an option of the other kind of comparison."""
    for name in context.params:
        source = context.get_parameter_source(name)
        if name in _EITHER_WAY or not source or source.name == "DEFAULT":
            continue
        if in_job != (name in _ONLY_IN_JOB):
            problem = "is not for --in-job" if in_job else "needs --in-job"
            raise InputError(f"{shared.option_name(name)} {problem}.", "Drop it.")


def _exit(number: int, _: object) -> None:
    """Exit on the first stop signal. Ignore the next, which would leave the job running."""
    for each in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(each, signal.SIG_IGN)
    raise SystemExit(128 + number)
