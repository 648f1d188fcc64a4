"""The Optuna trials that measurements amount to, and the journal rebuilt from them.

A trial's parameters are its knobs and its cell, or its environment's variables. Rebuilt trials are
dated by the rebuild. `--keep none` deletes the journal with the measurements.
"""

import logging
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping

from optuna.trial import TrialState

from autotune.core.config import DEFAULT, Config, Value
from autotune.core.grouping import grouped
from autotune.core.measurement import Measurement, Phase, Status
from autotune.core.measurement_set import Comparisons, Measurements
from autotune.evidence.survey import Survey
from autotune.runs.folder import RunFolder, holder_of
from autotune.runs.journal import read, read_recent
from autotune.runs.record import Record, RunKind
from autotune.search.journal import Journal, TrialResult, holds
from autotune.search.parameters import ParameterSpace, env_params, pair_params

_LOG = logging.getLogger(__name__)
PER_CALL, LAUNCH = "per-call-knobs", "launch-knobs"
# A trial takes about 1 kB, so a larger record is rebuilt from the latest repeats of each pair.
MOST_MEASUREMENTS = 100_000


def restore_study(folder: RunFolder, *, has_lock: bool = False) -> None:
    """Rebuild a tuning run's journal if it is lost, damaged or stale, unless a tuner has it."""
    record, holder = folder.read_record(), None if has_lock else holder_of(folder.lock_path)
    is_in_use = holder and (holder.is_certain or not (record.finished or record.stopped))
    if record.kind is not RunKind.TUNE or is_in_use or not folder.journal_path.exists():
        return
    results = recorded_results(record, read_for_study(folder, record))
    try:
        if not holds(folder.study_path, results):
            write_study(folder, record, results, defaultdict(ParameterSpace))
    except OSError as error:
        _LOG.warning("could not rebuild %s: %s.", folder.study_path, error.strerror)


def read_for_study(folder: RunFolder, record: Record) -> Measurements:
    path, is_large = folder.journal_path, record.measurements > MOST_MEASUREMENTS
    return Measurements(read_recent(path)[0] if is_large else read(path))


def recorded_results(record: Record, measurements: Measurements) -> dict[str, list[TrialResult]]:
    """Give each study's trials, by its name."""
    envs, interrupted = env_results(record, measurements), _interrupted_env(record, measurements)
    return {
        LAUNCH: [result for env, result in envs.items() if env != interrupted],
        PER_CALL: list(pair_results(measurements)),
    }


def write_study(
    folder: RunFolder,
    record: Record,
    results: Mapping[str, Collection[TrialResult]],
    spaces: Mapping[str, ParameterSpace],
) -> Journal:
    """Replace the folder's journal with one of these trials."""
    metric = f"speedup ({', '.join(('unconfirmed', *record.system.labels))})"
    journal = Journal(folder.study_path, spaces, metric)
    for name, ended in results.items():
        spaces[name].cover(result.params for result in ended)
        journal.add(name, ended)
    journal.write()
    return journal


def pair_results(measurements: Iterable[Measurement]) -> Iterator[TrialResult]:
    """Yield a trial for each time that the search measured a candidate."""
    searched = (m for m in measurements if m.phase is Phase.SEARCH and not m.variant)
    for together in grouped(searched, lambda m: (m.launch, m.cell)).values():
        log_ratios = {c.config: c.log_ratio for c in Comparisons().add(together).candidates}
        most_samples = max(m.n_samples for m in together)
        for m in together:
            if m.config:
                yield _pair_result(m, log_ratios.get(m.config), m.n_samples < most_samples)


def _pair_result(m: Measurement, log_ratio: float | None, was_dropped: bool) -> TrialResult:
    attrs: dict[str, Value | float] = {"launch": m.launch}
    if m.env:
        attrs["launch knobs"] = str(m.env)
    if m.time_us:
        attrs["time_us"] = m.time_us
    if m.status is not Status.OK:
        attrs["reason"] = _reason(m)
    elif log_ratio is None:
        attrs["reason"] = "the default has no time to compare with"
    elif was_dropped:
        attrs["reason"] = "dropped early as clearly slow"
    state = TrialState.PRUNED if "reason" in attrs else TrialState.COMPLETE
    speedup = None if log_ratio is None or m.status is not Status.OK else math.exp(-log_ratio)
    params = pair_params((m.cell, m.config))
    return TrialResult(params, TrialState.FAIL if m.status.is_fault else state, speedup, attrs)


def env_results(record: Record, measurements: Iterable[Measurement]) -> dict[Config, TrialResult]:
    """Give a trial for each surveyed environment, the untouched one included."""
    surveyed = [m for m in measurements if m.phase is Phase.SURVEY]
    seen, results = Survey(surveyed), {}
    for env, own in grouped(surveyed, lambda m: m.env).items():
        params, value = env_params(env), seen.value(env, record) if env else 0.0
        if env and (fault := next((m for m in own if m.status.is_fault), None)):
            results[env] = TrialResult(params, TrialState.FAIL, None, {"reason": _reason(fault)})
        elif value is None:
            results[env] = TrialResult(
                params, TrialState.PRUNED, None, {"reason": "nothing timed"}
            )
        else:
            results[env] = TrialResult(params, TrialState.COMPLETE, math.exp(-value), {})
    return results


def _interrupted_env(record: Record, measurements: Iterable[Measurement]) -> Config | None:
    """Find the environment whose survey round a stop cut short. It is to be asked for again."""
    surveyed = [m for m in measurements if m.phase is Phase.SURVEY]
    if not surveyed or record.tune.launch_knobs.contenders is not None:
        return None
    by_env, last = grouped(surveyed, lambda m: m.env), surveyed[-1].env
    is_partial = {m.cell for m in by_env[last]} < {m.cell for m in by_env.get(DEFAULT, ())}
    return last if is_partial and not any(m.status.is_fault for m in by_env[last]) else None


def _reason(m: Measurement) -> str:
    return f"{m.status}: {m.detail}" if m.detail else str(m.status)
