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
        str | None, option("REGEX", "Compare the number in its first group, not wall time.")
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
    """Across starts, a run's figure is its wall time, or the mean of the matches of --metric, such
    as 'step time: ([0-9.]+)'. Throughputs get the harmonic mean. The speedup is the geometric mean
    of the pairs' ratios. Whether rules fired is known from the plugin's audit for NCCL. For MPI a
    trace's calls are looked up in the rules, so the answer is at best "probably".

    If a run fails, prints no metric or passes --timeout, its pair is repeated once. Two more
    failures with the profile than without make a gain inconclusive. The same command resumes,
    unless the profile, the job's size, its library variables or a script in the command changed.

    --vary may be repeated, for up to 64 combinations, whose intervals hold together at 95%. A
    value named batch counts towards throughput. A launcher's count, or a value named like ranks,
    nodes or gpus, adds a column for scaling. If each rank brings its own work, use samples a
    second as the metric.

    --bundle writes CCL-Bench's layout and never overwrites: trace/, the card DIR.yaml, run.sh,
    profile.json and results.json, with a folder setting-N for each setting of --vary. Values that
    look like secrets are left out, and run.sh takes them from SECRET_1 and so on.

    With --in-job, the job's output goes to standard error. A variant is an arm only if it changes
    and keeps a tenth of the time of the calls that have a rule. --prune chooses on half of the
    steps, reports on the other half, and leaves out launch knobs.

    --json has results, one for each setting, with setting, verdict, doubt, default, tuned,
    speedup, low, high, pairs, failed_runs, throughput, scaling_efficiency, launch_settings and
    rules (whose fired is true, false or null). With --in-job it has verdict, problem, arms, notes,
    launch_knobs_left_out, seed and pruned.

    The exit status is 0 for any verdict, even "slower". It is 1 if a pair fails twice, or if with
    --in-job the job fails, there is no verdict or --prune writes nothing.
    """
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
