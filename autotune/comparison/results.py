"""A comparison's results as JSON data, sentences and a table."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

from autotune.comparison.job import Experiment, VariantResult
from autotune.comparison.paired_runs import CONFIDENCE
from autotune.core.errors import plural

_ANSWERS = {True: "yes", False: "no", None: "not known"}
FIGURE_COLUMNS = ("default", "profile", "speedup", "95% interval", "throughput", "scaling")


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
            "doubt": result.doubt,
            **asdict(result.change),
            "pairs": [_by_arm([reading.value for reading in pair]) for pair in result.runs.pairs],
            "failed_runs": [failure._asdict() for failure in result.runs.failures],
            "throughput": _by_arm(self.throughput(result)),
            "scaling_efficiency": _by_arm(efficiency or [None, None]),
            "rules": {
                "fired": firing.fired,
                "method": firing.method,
                "detail": firing.detail,
                "hits": [
                    {
                        "rule": str(rule),
                        "config": dict(rule.config),
                        "calls": calls,
                        "bridged": bool(rule.bridge),
                    }
                    for rule, calls in firing.hits.items()
                ],
            },
            "launch_settings": result.launch_settings,
        }

    def sentences(self) -> Iterator[str]:
        """The result of a comparison with one variant."""
        (result,) = self.results
        change = result.change
        speed = (
            f"{_ratio(change.speedup)}x the default's speed "
            f"(95% interval {_interval(result)}, {plural(len(result.runs.pairs), 'pair')})"
        )
        if result.doubt:
            yield f"The result is inconclusive: {speed}."
        elif result.verdict == "no difference shown":
            yield f"No difference is shown: {speed}."
        else:
            yield f"The job is {result.verdict} with the profile: {speed}."
        default, tuned = self._figure(change.default), self._figure(change.tuned)
        name = "Metric" if self.experiment.metric.pattern else "Wall time"
        percent = f"{change.tuned / change.default - 1:+.1%}"
        yield f"{name}: {default} without the profile, {tuned} with it ({percent})."
        yield from _effects(result)

    def table(self) -> tuple[list[str], list[list[str]]]:
        """A header, and a row for each variant."""
        rows = []
        for result in self.results:
            change, efficiency = result.change, self.scaling_efficiency(result)
            row = [self._figure(change.default), self._figure(change.tuned)]
            row += [f"{_ratio(change.speedup)}x", _interval(result)]
            row.append("{:.2f} / {:.2f}".format(*self.throughput(result)))
            if efficiency:
                row.append("{:.0%} / {:.0%}".format(*efficiency))
            rows.append([*result.variant.values.values(), *row, result.verdict])
        return [*self.results[0].variant.values, *FIGURE_COLUMNS[: len(row)], "result"], rows

    def table_notes(self) -> Iterator[str]:
        if self.experiment.metric.higher_is_better:
            rate = "the metric"
        elif self.results[0].variant.batch:
            rate = "the batch over the time"
        else:
            rate = "one over the time"
        pairs = plural(self.experiment.pairs, "pair")
        yield f"\n{pairs} each. The intervals hold together at 95%."
        yield f"Throughput (default / profile) is {rate}, relative to the first default."
        if self.scaling_efficiency(self.results[0]):
            yield "Scaling is throughput for each rank, relative to the smallest scale."
            if not self.experiment.metric.higher_is_better:
                yield "It takes the whole job's work to be the same at every scale."
        for result in self.results:
            yield f"\n{result.variant}"
            yield from (f"  {line}" for line in _effects(result))

    def _figure(self, value: float) -> str:
        digits = f"{value:,.0f}" if 1000 <= value < 1e15 else f"{value:#.4g}"
        return digits if self.experiment.metric.pattern else f"{digits} s"


def _by_arm(values: Sequence[float | None]) -> dict[str, float | None]:
    return dict(zip(("default", "tuned"), values, strict=True))


def _ratio(value: float) -> str:
    """Three decimals, or as many more as it takes to show on which side of 1 it lies."""
    digits = next((n for n in range(3, 9) if round(value, n) != 1), 3)
    return f"{value:.{digits}f}" if value < 1000 else f"{value:.2g}"


def _interval(result: VariantResult) -> str:
    return f"{_ratio(result.change.low)} to {_ratio(result.change.high)}"


def _effects(result: VariantResult) -> Iterator[str]:
    firing, runs = result.firing, result.runs
    if result.doubt:
        yield f"It is not to be trusted: {result.doubt}."
    if runs.failures:
        yield f"{runs.tally()} They are not in the figures."
        if runs.failed("tuned") > runs.failed("default"):
            yield "Rule out the profile as the cause before you use it."
    answer = "probably" if firing.fired and firing.method == "trace" else _ANSWERS[firing.fired]
    yield f"Rules fired: {answer}; {firing.detail}."
    for rule, calls in firing.hits.items():
        yield f"  {rule}: {rule.label()}, {plural(calls, 'call')}"
    applied = " ".join(f"{name}={value}" for name, value in result.launch_settings.items())
    yield f"Launch knobs applied: {applied or 'none'}."
