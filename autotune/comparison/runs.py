"""One run of the user's job, and the number that it gives."""

import math
import re
import statistics
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal

from autotune.comparison.paired_runs import Reading
from autotune.core.errors import AutotuneError, InputError
from autotune.core.units import format_duration
from autotune.launchers.process import LaunchProcess

_POLL_S = 0.05
_SHOWN_LINES = 30
_COLOURS = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")
_NUMBER = re.compile(r"\+?([1-9]\d{0,2}(,\d{3})+(\.\d*)?|\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?")


class RunError(AutotuneError):
    def __init__(self, message: str, summary: str = "") -> None:
        super().__init__(message)
        self.summary = summary
        """What went wrong, without any of the job's output."""


class MetricError(RunError):
    """The job ended well, but gave no number."""


@dataclass(frozen=True, kw_only=True)
class Metric:
    pattern: re.Pattern[str] | None = None
    """None stands for wall time."""
    higher_is_better: bool = False
    warmup: int | None = None
    """How many matches to leave out. None stands for a quarter of them, but never the only one."""

    def steady(self, matches: Sequence[str]) -> Sequence[str]:
        quarter = min(math.ceil(len(matches) / 4), len(matches) - 1)
        return matches[quarter if self.warmup is None else self.warmup :]

    def average(self, readings: Sequence[Reading]) -> Reading:
        """One start's figure, which is that of the total time: a median would hide stalls."""
        values = [reading.value for reading in readings]
        mean = statistics.harmonic_mean if self.higher_is_better else statistics.mean
        resolution = statistics.fmean(reading.resolution for reading in readings)
        # Rounding averages out only where the values spread over several printed steps.
        independent = len(values) if len(set(values)) > 2 else 1
        return Reading(mean(values), resolution / math.sqrt(independent))


def parse_metric(text: str | None, higher_is_better: bool, warmup: int | None = None) -> Metric:
    if warmup is not None and (text is None or warmup < 0):
        raise InputError("--warmup counts matches of --metric. Give both, and 0 or more.")
    if text is None:
        if higher_is_better:
            raise InputError("--higher-is-better needs --metric, since less wall time is better.")
        return Metric()
    example = "as in: 'step time: ([0-9.]+)'"
    try:
        pattern = re.compile(text)
    except (re.error, OverflowError, RecursionError) as error:
        raise InputError(
            f"--metric is no regular expression ({error}). Write it {example}"
        ) from None
    if not pattern.groups:
        raise InputError(f"--metric has no group. Put the number in parentheses, {example}")
    return Metric(pattern=pattern, higher_is_better=higher_is_better, warmup=warmup)


def run_once(
    command: Sequence[str], env: Mapping[str, str], metric: Metric, limit_s: float, name: str
) -> Reading:
    """Run the job, and give its wall time in seconds or the metric's mean after the warm-up."""
    start, printed = time.perf_counter(), list[str]()
    next_scan_s = 0.5
    with LaunchProcess(command, env) as process:

        def failure(problem: str, detail: str = "", kind: type[RunError] = RunError) -> RunError:
            lines = list(process.tail)[-_SHOWN_LINES:]
            output = "".join(f"\n  | {line[-500:]}" for line in lines)
            said = f"Its last output:{output}" if lines else "It printed nothing."
            return kind(f"{name} {problem}{detail}. {said}", problem)

        status = None
        while status is None:
            lines = process.read_lines(_POLL_S)
            if lines is None:
                status = process.wait(_POLL_S)
            elapsed_s = time.perf_counter() - start
            for line in _COLOURS.sub("", "\n".join(lines or ())).splitlines():
                process.tail.append(line)
                if metric.pattern:
                    printed += [match[1] for match in metric.pattern.finditer(line) if match[1]]
            if status is None and elapsed_s > limit_s:
                raise failure(f"was stopped after {format_duration(limit_s)}", ". Raise --timeout")
            if elapsed_s > next_scan_s:
                process.note_descendants()
                next_scan_s = 2 * elapsed_s  # Back off: a scan takes time from the job.
        if status:
            how = f"status {status}" if status > 0 else f"signal {-status}"
            raise failure(f"failed with {how}")
        if metric.pattern is None:
            return Reading(elapsed_s)
        if not printed:
            problem = "printed no line that matches --metric"
            raise failure(problem, ". Check the pattern", MetricError)
        readings = []
        for text in metric.steady(printed):
            if not (reading := read_number(text)):
                problem = "gave no number above zero for --metric"
                raise failure(problem, f', but "{text[:40]}"', MetricError)
            readings.append(reading)
        if not readings:
            problem = "ended within the warm-up"
            raise failure(problem, f". Make --warmup less than {len(printed)}", MetricError)
        return metric.average(readings)


def read_number(text: str) -> Reading | None:
    # A pattern such as [0-9.]+ also takes the full stop that ends a sentence.
    text = text.strip().rstrip(".,")
    if not _NUMBER.fullmatch(text):
        return None
    number = Decimal(text.replace(",", ""))
    if not 0 < float(number) < math.inf:
        return None
    return Reading(float(number), 10.0 ** int(number.as_tuple().exponent))
