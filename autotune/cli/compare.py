"""`autotune compare`: the real job, with and without a profile."""

import json
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from autotune.cli.options import JsonOption, ProfileArgument, flag
from autotune.cli.output import print_table
from autotune.comparison import job
from autotune.comparison.bundle import save_bundle
from autotune.comparison.job import Outcome, Trial
from autotune.comparison.results import results_document, throughputs
from autotune.comparison.runs import parse_metric
from autotune.comparison.variations import settings_of
from autotune.core.errors import InputError, plural
from autotune.core.files import check_is_new
from autotune.core.units import parse_duration_s
from autotune.profile.document import load_profile
from autotune.workloads.card import Card, load_card

_ANSWERS = {True: "yes", False: "no", None: "not known"}


def compare(
    profile: ProfileArgument,
    command: Annotated[
        list[str], typer.Argument(metavar="-- COMMAND", help="The job, with its launcher.")
    ],
    pairs: Annotated[
        int, typer.Option(min=2, max=1000, metavar="N", help="Pairs of runs for each setting.")
    ] = 6,
    metric: Annotated[
        str | None,
        typer.Option(metavar="REGEX", help="Read its first group's last match, not wall time."),
    ] = None,
    higher_is_better: Annotated[
        bool, flag("--higher-is-better", "The metric is a throughput.")
    ] = False,
    vary: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=A,B", help="Repeat with each value in place of {NAME}."),
    ] = None,
    timeout: Annotated[str, typer.Option(metavar="TIME", help="The limit for one run.")] = "1h",
    nodes: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="The job's nodes, if the command hides them."),
    ] = None,
    bundle: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Save trace, card, launch script, profile and results."),
    ] = None,
    card: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The workload card for --bundle.")
    ] = None,
    as_json: JsonOption = False,
) -> None:

    if card and not bundle:
        raise InputError("--card is only for a bundle. Add --bundle DIR, or drop it.")
    if bundle:
        check_is_new(bundle, "--bundle")
    own_card = load_card(card) if card else Card()
    trial = job.Trial(
        profile=load_profile(profile),
        settings=settings_of(command, vary or []),
        metric=parse_metric(metric, higher_is_better),
        pairs=pairs,
        limit_s=parse_duration_s(timeout),
        nodes=nodes,
        keep_traces=bundle is not None,
    )
    with _stopping_once(), job.shared_scratch(trial.profile) as scratch:
        outcomes = job.compare(trial, scratch, lambda line: print(line, file=sys.stderr))
        if as_json:
            print(json.dumps(results_document(trial, outcomes), indent=2))
        elif vary:
            _print_settings(trial, outcomes)
        else:
            _print_one(trial, outcomes[0])
        sys.stdout.flush()
        if bundle:
            save_bundle(bundle, trial, outcomes, own_card)
            print(f"Saved the bundle in {bundle}.", file=sys.stderr)


@contextmanager
def _stopping_once() -> Iterator[None]:
    """A second Ctrl-C must not interrupt the ending of the job's processes."""
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

    def stop(number: int, _: object) -> None:
        for each in numbers:
            signal.signal(each, signal.SIG_IGN)
        raise SystemExit(128 + number)

    # Under nohup a hang-up is ignored, and stays so.
    heeded = [n for n in numbers if n != signal.SIGHUP or signal.getsignal(n) != signal.SIG_IGN]
    before = {number: signal.signal(number, stop) for number in heeded}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _figure(trial: Trial, value: float) -> str:
    digits = f"{value:,.0f}" if 1000 <= value < 1e15 else f"{value:#.4g}"
    return digits if trial.metric.pattern else f"{digits} s"


def _ratio(value: float) -> str:
    return f"{value:.3f}" if value < 1000 else f"{value:.2g}"


def _interval(outcome: Outcome) -> str:
    return f"{_ratio(outcome.change.low)} to {_ratio(outcome.change.high)}"


def _print_one(trial: Trial, outcome: Outcome) -> None:
    change = outcome.change
    speed = (
        f"{_ratio(change.speedup)}x the default's speed "
        f"(95% interval {_interval(outcome)}, {plural(trial.pairs, 'pair')})"
    )
    if outcome.verdict == "no difference shown":
        print(f"No difference is shown: {speed}.")
    else:
        print(f"The job is {outcome.verdict} with the profile: {speed}.")
    print(
        f"{'Metric' if trial.metric.pattern else 'Wall time'}: {_figure(trial, change.default)} "
        f"without the profile, {_figure(trial, change.tuned)} with it "
        f"({change.tuned / change.default - 1:+.1%})."
    )
    _print_effects(outcome, "")


def _print_effects(outcome: Outcome, indent: str) -> None:
    firing = outcome.firing
    print(f"{indent}Rules fired: {_ANSWERS[firing.fired]}; {firing.detail}.")
    for rule, calls in firing.hits.items():
        print(f"{indent}  {rule}: {rule.config.label()}, {plural(calls, 'call')}")
    applied = " ".join(f"{name}={value}" for name, value in outcome.launch_settings.items())
    print(f"{indent}Launch settings applied: {applied or 'none'}.")
    if firing.fired is False and not applied and outcome.change.low > 1:
        print(f"{indent}Nothing in the profile explains a gain, so take it for noise.")


def _print_settings(trial: Trial, outcomes: Sequence[Outcome]) -> None:

    rates = throughputs(trial, outcomes)
    has_scale = any(default.efficiency for default, _ in rates)
    figures = ["default", "profile", "speedup", "95% interval", "throughput"]
    figures += ["scaling"] * has_scale
    rows = [
        [
            *outcome.setting.values.values(),
            _figure(trial, outcome.change.default),
            _figure(trial, outcome.change.tuned),
            f"{_ratio(outcome.change.speedup)}x",
            _interval(outcome),
            f"{default.throughput:.2f} / {tuned.throughput:.2f}",
            *([f"{default.efficiency:.0%} / {tuned.efficiency:.0%}"] if has_scale else []),
            outcome.verdict,
        ]
        for outcome, (default, tuned) in zip(outcomes, rates, strict=True)
    ]
    print_table([*outcomes[0].setting.values, *figures, "result"], rows, right=figures)
    if trial.metric.higher_is_better:
        rate = "the metric"
    else:
        rate = "the batch over the time" if outcomes[0].setting.batch else "one over the time"
    print(f"\n{plural(trial.pairs, 'pair')} each. The intervals hold together at 95%.")
    print(f"Throughput (default / profile) is {rate}, relative to the first default.")
    if has_scale:
        print("Scaling is throughput for each rank, relative to the smallest scale.")
        if not trial.metric.higher_is_better:
            print("It takes the whole job's work to be the same at every scale.")
    for outcome in outcomes:
        print(f"\n{outcome.setting}")
        _print_effects(outcome, "  ")
