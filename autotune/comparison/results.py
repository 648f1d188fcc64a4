"""A comparison's results as data: what `--json` prints and a bundle keeps."""

from collections.abc import Sequence
from typing import Any

from autotune.comparison.job import Experiment, VariantResult
from autotune.comparison.paired_runs import CONFIDENCE
from autotune.comparison.variations import Throughput, scaling


def throughputs(
    experiment: Experiment, results: Sequence[VariantResult]
) -> list[tuple[Throughput, Throughput]]:
    """For each setting, without the profile and with it."""

    def rate(result: VariantResult, value: float) -> float:
        return value if experiment.metric.higher_is_better else (result.variant.batch or 1) / value

    variants = [result.variant for result in results]
    default = [rate(result, result.change.default) for result in results]
    tuned = [rate(result, result.change.tuned) for result in results]
    both = (scaling(variants, rates, default[0]) for rates in (default, tuned))
    return list(zip(*both, strict=True))


def results_document(experiment: Experiment, results: Sequence[VariantResult]) -> dict[str, Any]:
    return {
        "metric": experiment.metric.pattern.pattern if experiment.metric.pattern else "wall_s",
        "higher_is_better": experiment.metric.higher_is_better,
        "confidence": CONFIDENCE,
        "results": [
            _result(result, *rates)
            for result, rates in zip(results, throughputs(experiment, results), strict=True)
        ],
    }


def _result(result: VariantResult, default: Throughput, tuned: Throughput) -> dict[str, Any]:
    change, firing = result.change, result.firing
    return {
        "setting": dict(result.variant.values),
        "verdict": result.verdict,
        "default": change.default,
        "tuned": change.tuned,
        "speedup": change.speedup,
        "low": change.low,
        "high": change.high,
        "pairs": [{"default": p.default.value, "tuned": p.tuned.value} for p in result.pairs],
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
        "launch_settings": result.launch_settings,
    }
