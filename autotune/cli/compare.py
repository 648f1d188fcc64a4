"""`autotune compare`: the real job, with and without a profile."""

import json
import signal
import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from autotune.cli import options as shared
from autotune.cli.options import flag, on_stop_signals, option
from autotune.cli.output import print_table
from autotune.comparison.across_starts import compare_starts
from autotune.comparison.results import FIGURE_COLUMNS
from autotune.profile.document import load_profile


def compare(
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
) -> None:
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
        print(json.dumps(comparison.document(), indent=2))
    elif vary:
        print_table(*comparison.table(), right=FIGURE_COLUMNS)
        print(*comparison.table_notes(), sep="\n")
    else:
        print(*comparison.sentences(), sep="\n")


def _exit(number: int, _: object) -> None:
    """Exit on the first stop signal. Ignore the next, which would leave the job running."""
    for each in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(each, signal.SIG_IGN)
    raise SystemExit(128 + number)
