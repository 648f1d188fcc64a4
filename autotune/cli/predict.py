"""`autotune predict`."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from autotune.cli.options import JsonOption, RunArgument, flag
from autotune.cli.output import print_table
from autotune.core.cell import MAX_RANKS, parse_collective
from autotune.core.errors import InputError
from autotune.core.json_output import print_json
from autotune.core.system import CAVEATS
from autotune.core.units import parse_size
from autotune.prediction import forecast as prediction
from autotune.prediction.forecast import PredictedChoice
from autotune.runs.folder import RunFolder

_SHOWN = 5


def predict(
    path: RunArgument,
    collective: Annotated[str, typer.Argument(metavar="COLLECTIVE", help="Such as allreduce.")],
    size: Annotated[str, typer.Argument(metavar="SIZE", help="The whole buffer, such as 64KiB.")],
    ranks: Annotated[int, typer.Option(min=2, max=MAX_RANKS, metavar="N", help="Ranks in all.")],
    nodes: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Default: laid out as in the run.")
    ] = None,
    as_json: JsonOption = False,
    add_rule: Annotated[
        bool, flag("--add-rule", "Copy the profile to --out, with a predicted rule.")
    ] = False,
    out: Annotated[
        Path | None, typer.Option(metavar="NEW_PROFILE", help="A file that does not exist yet.")
    ] = None,
) -> None:
    """This fits the cost model to a run's measurements, and ranks the configurations that the run
    timed.

    The intervals are wide, so use it to choose a configuration and not to quote a time. A
    prediction becomes a rule only with --add-rule, in a new profile. That rule is marked as
    predicted until verify --prune has confirmed it.
    """
    if add_rule != (out is not None):
        raise InputError("--add-rule and --out NEW_PROFILE go together. Give both or neither.")
    name, size_bytes = parse_collective(collective), parse_size(size)

    forecast = prediction.predict(RunFolder(path), name, size_bytes, ranks=ranks, nodes=nodes)
    rule = prediction.save_with_rule(forecast, out) if out else None
    hazard = prediction.hazard(forecast)
    if as_json:
        added = rule and {"min_bytes": rule.min_bytes, "max_bytes": rule.max_bytes}
        extras = {"hazard": hazard, "added_rule": added and added | {"profile": str(out)}}
        print_json(_document(forecast) | extras)
    else:
        _print(forecast)
        if rule:
            print(f"Wrote {out}, with a predicted rule for {rule}.")
    if forecast.extrapolations:
        reasons = " ".join(forecast.extrapolations)
        print(
            f"warning: this extrapolates far, so trust neither choice nor interval. {reasons}",
            file=sys.stderr,
        )
    if hazard:
        print(f"warning: {hazard}", file=sys.stderr)


def _document(forecast: PredictedChoice) -> dict[str, Any]:
    rule = forecast.rule
    return {
        **asdict(forecast.cell),
        "predicted": True,
        "config": dict(forecast.config),
        **(asdict(forecast.gain) if forecast.gain else {"speedup": 1.0, "low": 1.0, "high": 1.0}),
        "alternatives": [{"config": dict(c), **asdict(gain)} for c, gain in forecast.ranking],
        "was_measured": forecast.was_measured,
        "profile_config": dict(rule.config) if rule else {},
        "extrapolations": forecast.extrapolations,
        "env": dict(forecast.profile.env),
        "labels": forecast.profile.labels,
    }


def _print(forecast: PredictedChoice) -> None:
    gain, rule = forecast.gain, forecast.rule
    print(f"{forecast.cell}: {forecast.config.label()} (predicted)")
    if gain:
        print(
            f"Predicted {gain.speedup:.2f}x as fast as the default (95% interval {gain.low:.2f} "
            f"to {gain.high:.2f}).{' It may also be slower.' if gain.low < 1 else ''}"
        )
    elif forecast.ranking:
        print("No alternative is predicted to beat the default by a margin worth having.")
    else:
        print("None of the measured alternatives can run here.")
    if forecast.was_measured:
        print("This cell was in fact measured, so go by the profile and not by the prediction.")
    if rule:
        evidence = rule.gain or rule.predicted or ("bridged" if rule.bridge else "unconfirmed")
        print(f"The profile's rule here is {rule.config.label()}: {evidence}.")
    elif forecast.was_measured:
        print("The profile keeps the default here.")
    if forecast.ranking:
        print()
        print_table(
            ("alternative", "predicted speedup", "95% interval"),
            (
                (config.label(), f"{each.speedup:.2f}x", f"{each.low:.2f} to {each.high:.2f}")
                for config, each in forecast.ranking[:_SHOWN]
            ),
            right=("predicted speedup",),
        )
        print()
    if env := forecast.profile.env:
        settings = " ".join(f"{name}={value}" for name, value in env.items())
        print(f"All times, the default's too, are under the profile's {settings}.")
    for label in forecast.profile.labels:
        print(CAVEATS.get(label, label))
