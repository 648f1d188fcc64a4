"""A comparison's results as data: what `--json` prints and a bundle keeps."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

from autotune.comparison.job import Experiment, VariantResult
from autotune.comparison.paired_runs import CONFIDENCE


class Comparison(NamedTuple):
    experiment: Experiment
    results: Sequence[VariantResult]

    def _rates(self, result: VariantResult) -> tuple[float, ...]:
        values = result.change.default, result.change.tuned
        if self.experiment.metric.higher_is_better:
            return values
        return tuple((result.variant.batch or 1) / value for value in values)

    def throughput(self, result: VariantResult) -> list[float]:
        """Without the profile and with it, relative to the first variant without it."""
        return [rate / self._rates(self.results[0])[0] for rate in self._rates(result)]

    def scaling_efficiency(self, result: VariantResult) -> list[float] | None:
        """Throughput for each rank, relative to the smallest scale with the same other values."""
        alike = [r for r in self.results if r.variant.others == result.variant.others]
        if len(alike) < 2:
            return None
        base = min(alike, key=lambda other: other.variant.size)
        rates = zip(self._rates(result), self._rates(base), strict=True)
        return [rate / least * base.variant.size / result.variant.size for rate, least in rates]

    def document(self) -> dict[str, Any]:
        metric = self.experiment.metric
        return {
            "metric": metric.pattern.pattern if metric.pattern else "wall_s",
            "higher_is_better": metric.higher_is_better,
            "confidence": CONFIDENCE,
            "results": [self._entry(result) for result in self.results],
        }

    def _entry(self, result: VariantResult) -> dict[str, Any]:
        firing, efficiency = result.firing, self.scaling_efficiency(result)
        return {
            "setting": dict(result.variant.values),
            "verdict": result.verdict,
            **asdict(result.change),
            "pairs": [_by_arm([reading.value for reading in pair]) for pair in result.pairs],
            "throughput": _by_arm(self.throughput(result)),
            "scaling_efficiency": _by_arm(efficiency or [None, None]),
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


def _by_arm(values: Sequence[float | None]) -> dict[str, float | None]:
    return dict(zip(("default", "tuned"), values, strict=True))
