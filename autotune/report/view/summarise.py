"""From a run folder's measurements and profile to its summary."""

import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from autotune.core.cell import Cell
from autotune.core.comparison import Comparisons
from autotune.core.config import DEFAULT, Config
from autotune.core.measurement import Gain, Measurement, Phase, Status
from autotune.core.spec import Spec
from autotune.evidence.across_launches import Survey, is_clearly_slower, paired
from autotune.evidence.confirmation import Evidence
from autotune.health.diagnosis import diagnose
from autotune.health.diagnosis.tails import tails
from autotune.profile.document import load_profile
from autotune.profile.model import Cost, Profile, Rule
from autotune.report.view.knob_effects import knob_effects
from autotune.report.view.summary import CellResult, Outcome, Summary
from autotune.report.view.timeline import timeline
from autotune.runs import journal
from autotune.runs.folder import Record, RunFolder

_DEFAULT_MARGIN = Spec().margin
_UNFINISHED = "This run is not finished. The same {} command continues it."


def summarise(folder: RunFolder) -> Summary:
    record, measurements = folder.read_record(), _read(folder)
    profile = _profile(folder, record, len(measurements))
    # A wrong result may come with a time, which says nothing.
    valid = [m for m in measurements if m.status is Status.OK]
    faults = tuple(m for m in measurements if m.status.is_fault)
    run = Summary(
        folder=folder.path,
        kind=record.kind,
        system=record.system,
        profile=profile,
        cells=(),
        faults=faults,
        is_conclusive=record.finished and not record.unconfirmed and not record.is_thin,
        notes=(*([] if record.finished else [_UNFINISHED.format(record.kind)]), *record.notes),
        findings=tuple(diagnose(record, measurements)),
        tails=tails(valid),
        sources=tuple(record.sources),
    )
    run = (_tuned if record.kind == "tune" else _observed)(run, record, valid)
    if record.kind == "tune":
        timed = {result.cell for result in run.cells if result.has_time}
        run = replace(
            run,
            knob_effects=knob_effects(Survey(measurements)),
            timeline=timeline(measurements, Config(profile.env), timed),
        )
    bands = _default_bands(valid)
    failed = {m.cell for m in faults if _is_untouched(m)}
    cells = (
        replace(result, outcome=Outcome.FAILED)
        if result.outcome is Outcome.NOT_MEASURED and result.cell in failed
        else replace(result, default_band_us=bands.get(result.cell))
        for result in run.cells
    )
    return replace(run, cells=tuple(cells))


def _read(folder: RunFolder) -> list[Measurement]:
    """Only the default's samples are needed, and all of a long run's would not fit in memory."""
    if not folder.journal_path.exists():
        return folder.read_measurements()
    measurements = []
    for measurement in journal.read(folder.journal_path, with_raw=True):
        if not _is_untouched(measurement):
            measurement.raw = None
        measurements.append(measurement)
    return measurements


def _profile(folder: RunFolder, record: Record, measurements: int) -> Profile:
    if folder.profile_path.exists():
        return load_profile(folder.profile_path)
    cost = Cost(measured_s=record.spent_s, launches=record.launches, measurements=measurements)
    return Profile(backend=record.system.backend, cost=cost if record.kind == "bench" else None)


def _tuned(run: Summary, record: Record, valid: Sequence[Measurement]) -> Summary:
    env = Config(run.profile.env)
    search = Comparisons().add(m for m in valid if m.phase is Phase.SEARCH and m.env == env)
    in_launches = Comparisons().add(m for m in valid if m.phase is Phase.CONFIRM and m.env == env)
    confirmation = paired(valid, env) if env else in_launches
    untouched = Comparisons().add(filter(_is_untouched, valid))
    evidence, tried, rule_for = Evidence(confirmation), _tried(search), _rule_finder(run.profile)

    def result(cell: Cell) -> CellResult:
        defaults_us = confirmation.defaults_us.get(cell) or untouched.defaults_us.get(cell)
        rule = rule_for(cell)
        config = rule.config if rule else DEFAULT
        gain = evidence.gain([(cell, config)]) if evidence.launches((cell, config)) else None
        if rule and rule.predicted and not gain:
            return CellResult(
                cell=cell, outcome=Outcome.PREDICTED, config=config, predicted=rule.predicted
            )
        if not defaults_us:
            return CellResult(cell=cell, outcome=Outcome.NOT_MEASURED)
        return CellResult(
            cell=cell,
            outcome=_outcome(gain, bool(env), _margin(record)),
            default_us=statistics.median(defaults_us),
            config=config,
            gain=gain,
            tried=tried.get(cell, ()),
        )

    controls = [abs(control.log_ratio) for control in search.controls + in_launches.controls]
    noise = math.expm1(statistics.median(controls)) if controls else None
    return replace(run, cells=tuple(map(result, record.cells)), noise=noise)


def _observed(run: Summary, record: Record, valid: Sequence[Measurement]) -> Summary:
    """A bench run or imported logs: nothing in them was confirmed."""
    banned = {(m.cell.collective, _settings(m)) for m in run.faults if not _is_untouched(m)}
    usable = [
        replace(m, config=_settings(m)) if m.env else m
        for m in valid
        if m.time_us and (m.cell.collective, _settings(m)) not in banned
    ]
    times_us: dict[Cell, dict[Config, list[float]]] = defaultdict(lambda: defaultdict(list))
    for m in usable:
        times_us[m.cell][m.config].append(m.time_us or 0)
    tried, rule_for = _tried(Comparisons().add(usable)), _rule_finder(run.profile)

    def result(cell: Cell) -> CellResult:
        medians_us = {config: statistics.median(each) for config, each in times_us[cell].items()}
        default_us = medians_us.pop(DEFAULT, None)
        if default_us is None:
            best = min(medians_us.items(), key=lambda entry: entry[1], default=None)
            return CellResult(cell=cell, outcome=Outcome.NOT_MEASURED, rival=best)
        if not medians_us:
            return CellResult(cell=cell, outcome=Outcome.DEFAULT_KEPT, default_us=default_us)
        # A default of the same launch is the fairer yardstick, where there is one.
        ratios = {config: time_us / default_us for config, time_us in medians_us.items()}
        ratios |= dict(tried.get(cell, ()))
        ranked = tuple(sorted(ratios.items(), key=lambda entry: entry[1]))
        rule = rule_for(cell)
        rival = rule.config if rule and rule.config in ratios else ranked[0][0]
        return CellResult(
            cell=cell,
            outcome=Outcome.UNCONFIRMED,
            default_us=default_us,
            config=rival if ratios[rival] * (1 + _margin(record)) <= 1 else DEFAULT,
            tried=ranked,
            rival=(rival, default_us * ratios[rival]),
        )

    return replace(run, cells=tuple(map(result, record.cells)))


def _is_untouched(measurement: Measurement) -> bool:
    return not measurement.config and not measurement.env


def _settings(measurement: Measurement) -> Config:
    if not measurement.env:
        return measurement.config
    return Config({**measurement.config, **measurement.env})


def _margin(record: Record) -> float:
    return float(record.spec.get("margin", _DEFAULT_MARGIN))


def _rule_finder(profile: Profile) -> Callable[[Cell], Rule | None]:
    rules: dict[tuple[str, int, int], list[Rule]] = defaultdict(list)
    for rule in profile.rules:
        rules[rule.series].append(rule)
    return lambda cell: next((rule for rule in rules[cell.series] if rule.covers(cell)), None)


def _default_bands(valid: Iterable[Measurement]) -> dict[Cell, tuple[float, float]]:
    times_us: dict[Cell, list[float]] = defaultdict(list)
    for m in filter(_is_untouched, valid):
        times_us[m.cell] += filter(None, (m.p25_us, m.time_us, m.p75_us))
    return {cell: (min(each), max(each)) for cell, each in times_us.items() if each[1:]}


def _outcome(gain: Gain | None, has_env: bool, margin: float) -> Outcome:
    if not has_env:
        return Outcome.FASTER if gain else Outcome.DEFAULT_KEPT
    if gain is None:
        return Outcome.NOT_MEASURED
    if gain.is_worth_shipping(margin):
        return Outcome.FASTER
    return Outcome.SLOWER if is_clearly_slower(gain) else Outcome.UNAFFECTED


def _tried(search: Comparisons) -> dict[Cell, tuple[tuple[Config, float], ...]]:
    ratios: dict[Cell, dict[Config, list[float]]] = defaultdict(lambda: defaultdict(list))
    for cell, config, _, log_ratio in search.candidates:
        ratios[cell][config].append(log_ratio)
    return {
        cell: tuple(
            sorted(
                ((config, math.exp(statistics.fmean(logs))) for config, logs in by_config.items()),
                key=lambda entry: entry[1],
            )
        )
        for cell, by_config in ratios.items()
    }
