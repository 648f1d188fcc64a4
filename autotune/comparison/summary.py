"""A comparison's results as sentences and a table."""

from collections.abc import Iterator

from autotune.comparison.job import Experiment, VariantResult
from autotune.comparison.results import Comparison
from autotune.core.errors import plural

_ANSWERS = {True: "yes", False: "no", None: "not known"}
FIGURE_COLUMNS = ("default", "profile", "speedup", "95% interval", "throughput", "scaling")


def _figure(experiment: Experiment, value: float) -> str:
    digits = f"{value:,.0f}" if 1000 <= value < 1e15 else f"{value:#.4g}"
    return digits if experiment.metric.pattern else f"{digits} s"


def _ratio(value: float) -> str:
    return f"{value:.3f}" if value < 1000 else f"{value:.2g}"


def _interval(result: VariantResult) -> str:
    return f"{_ratio(result.change.low)} to {_ratio(result.change.high)}"


def sentences(experiment: Experiment, result: VariantResult) -> Iterator[str]:
    """The result of a comparison with one variant."""
    change = result.change
    speed = (
        f"{_ratio(change.speedup)}x the default's speed "
        f"(95% interval {_interval(result)}, {plural(experiment.pairs, 'pair')})"
    )
    if result.verdict == "no difference shown":
        yield f"No difference is shown: {speed}."
    else:
        yield f"The job is {result.verdict} with the profile: {speed}."
    default, tuned = _figure(experiment, change.default), _figure(experiment, change.tuned)
    yield (
        f"{'Metric' if experiment.metric.pattern else 'Wall time'}: {default} without the "
        f"profile, {tuned} with it ({change.tuned / change.default - 1:+.1%})."
    )
    yield from _effects(result)


def _effects(result: VariantResult) -> Iterator[str]:
    firing = result.firing
    yield f"Rules fired: {_ANSWERS[firing.fired]}; {firing.detail}."
    for rule, calls in firing.hits.items():
        yield f"  {rule}: {rule.config.label()}, {plural(calls, 'call')}"
    applied = " ".join(f"{name}={value}" for name, value in result.launch_settings.items())
    yield f"Launch settings applied: {applied or 'none'}."
    if firing.fired is False and not applied and result.change.low > 1:
        yield "Nothing in the profile explains a gain, so take it for noise."


def table(comparison: Comparison) -> tuple[list[str], list[list[str]]]:
    """A header, and a row for each variant."""
    experiment, results = comparison
    rows = []
    for result in results:
        change, efficiency = result.change, comparison.scaling_efficiency(result)
        row = [_figure(experiment, change.default), _figure(experiment, change.tuned)]
        row += [f"{_ratio(change.speedup)}x", _interval(result)]
        row.append("{:.2f} / {:.2f}".format(*comparison.throughput(result)))
        if efficiency:
            row.append("{:.0%} / {:.0%}".format(*efficiency))
        rows.append([*result.variant.values.values(), *row, result.verdict])
    return [*results[0].variant.values, *FIGURE_COLUMNS[: len(row)], "result"], rows


def table_notes(comparison: Comparison) -> Iterator[str]:
    experiment, results = comparison
    if experiment.metric.higher_is_better:
        rate = "the metric"
    else:
        rate = "the batch over the time" if results[0].variant.batch else "one over the time"
    yield f"\n{plural(experiment.pairs, 'pair')} each. The intervals hold together at 95%."
    yield f"Throughput (default / profile) is {rate}, relative to the first default."
    if comparison.scaling_efficiency(results[0]):
        yield "Scaling is throughput for each rank, relative to the smallest scale."
        if not experiment.metric.higher_is_better:
            yield "It takes the whole job's work to be the same at every scale."
    for result in results:
        yield f"\n{result.variant}"
        yield from (f"  {line}" for line in _effects(result))
