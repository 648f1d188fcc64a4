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
from autotune.comparison.bundle import save_bundle
from autotune.comparison.job import Experiment
from autotune.comparison.results import FIGURE_COLUMNS, Comparison
from autotune.comparison.runs import parse_metric
from autotune.comparison.variations import variants_of
from autotune.core.errors import InputError
from autotune.core.files import check_is_new
from autotune.core.units import parse_duration_s
from autotune.profile.document import load_profile
from autotune.workloads.card import Card, load_card


def compare(
    profile: shared.ProfileArgument,
    command: Annotated[
        list[str], typer.Argument(metavar="-- COMMAND", help="The job, with its launcher.")
    ],
    pairs: Annotated[
        int, typer.Option(min=2, max=1000, metavar="N", help="Pairs of runs for each setting.")
    ] = 6,
    metric: Annotated[
        str | None, option("REGEX", "Read its first group's last match, not wall time.")
    ] = None,
    higher_is_better: Annotated[
        bool, flag("--higher-is-better", "The metric is a throughput.")
    ] = False,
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
    if card and not bundle:
        raise InputError("--card is only for a bundle. Add --bundle DIR, or drop it.")
    if bundle:
        check_is_new(bundle, "--bundle")
    own_card = load_card(card) if card else Card()
    experiment = Experiment(
        profile=load_profile(profile),
        variants=variants_of(command, vary or []),
        metric=parse_metric(metric, higher_is_better),
        pairs=pairs,
        limit_s=parse_duration_s(timeout),
        nodes=nodes,
        keep_traces=bundle is not None,
    )
    with on_stop_signals(_exit), experiment.run(partial(print, file=sys.stderr)) as results:
        comparison = Comparison(experiment, results)
        if as_json:
            print(json.dumps(comparison.document(), indent=2))
        elif vary:
            print_table(*comparison.table(), right=FIGURE_COLUMNS)
            print(*comparison.table_notes(), sep="\n")
        else:
            print(*comparison.sentences(), sep="\n")
        sys.stdout.flush()
        if bundle:
            save_bundle(bundle, comparison, own_card)
            print(f"Saved the bundle in {bundle}.", file=sys.stderr)


def _exit(number: int, _: object) -> None:
    """Exit on the first stop signal. Ignore the next, which would leave the job running."""
    for each in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(each, signal.SIG_IGN)
    raise SystemExit(128 + number)
