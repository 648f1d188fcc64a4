"""A comparison's results as data: what `--json` prints and a bundle keeps."""

from collections.abc import Sequence
from typing import Any

from autotune.comparison.job import Outcome, Trial
from autotune.comparison.paired_runs import CONFIDENCE
from autotune.comparison.variations import Scaling, scaling


def throughputs(trial: Trial, outcomes: Sequence[Outcome]) -> list[tuple[Scaling, Scaling]]:
    """For each setting, without the profile and with it."""

    def rate(outcome: Outcome, value: float) -> float:
        return value if trial.metric.higher_is_better else (outcome.setting.batch or 1) / value

    settings = [outcome.setting for outcome in outcomes]
    default = [rate(outcome, outcome.change.default) for outcome in outcomes]
    tuned = [rate(outcome, outcome.change.tuned) for outcome in outcomes]
    both = (scaling(settings, rates, default[0]) for rates in (default, tuned))
    return list(zip(*both, strict=True))


def results_document(trial: Trial, outcomes: Sequence[Outcome]) -> dict[str, Any]:
    return {
        "metric": trial.metric.pattern.pattern if trial.metric.pattern else "wall_s",
        "higher_is_better": trial.metric.higher_is_better,
        "confidence": CONFIDENCE,
        "results": [
            _result(outcome, *rates)
            for outcome, rates in zip(outcomes, throughputs(trial, outcomes), strict=True)
        ],
    }


def _result(outcome: Outcome, default: Scaling, tuned: Scaling) -> dict[str, Any]:
    change, firing = outcome.change, outcome.firing
    return {
        "setting": dict(outcome.setting.values),
        "verdict": outcome.verdict,
        "default": change.default,
        "tuned": change.tuned,
        "speedup": change.speedup,
        "low": change.low,
        "high": change.high,
        "pairs": [{"default": p.default.value, "tuned": p.tuned.value} for p in outcome.pairs],
        "throughput": {"default": default.throughput, "tuned": tuned.throughput},
        "scaling_efficiency": {"default": default.efficiency, "tuned": tuned.efficiency},
        "rules": {
            "fired": firing.fired,
            "method": firing.method,
            "detail": firing.detail,
            "hits": [
                {"rule": str(rule), "config": dict(rule.config), "calls": calls}
                for rule, calls in firing.hits.items()
            ],
        },
        "launch_settings": outcome.launch_settings,
    }
