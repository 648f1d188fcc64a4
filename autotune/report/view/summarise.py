"""From a run folder's measurements and profile to its summary."""

import math
import statistics
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

from autotune.core.cell import Cell
from autotune.core.comparison import Comparisons
from autotune.core.config import DEFAULT, Config
from autotune.core.measurement import Gain, Phase, Status
from autotune.core.measurement_set import Measurements
from autotune.evidence.across_launches import Survey, is_clearly_slower, paired
from autotune.evidence.confirmation import Evidence
from autotune.evidence.decision import profile_of
from autotune.health.diagnosis import diagnose
from autotune.health.diagnosis.tails import tails
from autotune.profile.model import Profile, Rule
from autotune.report.view.knob_effects import knob_effects
from autotune.report.view.summary import CellResult, Outcome, Summary
from autotune.report.view.timeline import timeline
from autotune.runs.folder import RunFolder
from autotune.runs.record import Record, RunKind
from autotune.verification.result import read_verification


def summarise(folder: RunFolder) -> Summary:
    record, measurements = (
        folder.read_record(),
        Measurements(folder.read_measurements(with_raw=True)),
    )
    profile = profile_of(folder, record, measurements)
    verification = read_verification(folder, profile)
    profile = verification.profile if verification else profile
    lost = folder.lost_measurements(record, len(measurements))
    notes = [lost, None if record.finished else _unfinished(record.kind)]
    run = Summary(
        folder=folder.path,
        kind=record.kind,
        system=record.system,
        profile=profile,
        cells=(),
        faults=tuple(measurements.faults),
        is_conclusive=record.finished and record.tune.is_conclusive,
        is_whole=not lost,
        notes=(*filter(None, notes), *(note.text for note in record.notes)),
        findings=tuple(diagnose(record, list(measurements))),
        tails=tails(measurements.untouched()),
        sources=tuple(record.sources),
        verification=verification,
    )
    run = (_tuned if run.tests_profile else _observed)(run, record, measurements)
    if record.kind is RunKind.TUNE:
        timed = {result.cell for result in run.cells if result.has_time}
        run = replace(
            run,
            knob_effects=knob_effects(Survey(measurements)),
            timeline=timeline(measurements, Config(profile.env), timed),
        )
    bands = _default_bands(measurements)
    failed = {m.cell for m in measurements.faults if m.is_untouched}
    cells = (
        replace(result, outcome=Outcome.FAILED)
        if result.outcome is Outcome.NOT_MEASURED and result.cell in failed
        else replace(result, default_band_us=bands.get(result.cell))
        for result in run.cells
    )
    return replace(run, cells=tuple(cells))


def _unfinished(kind: RunKind) -> str:
    again = f" The same {kind} command continues it." if kind.can_resume else ""
    return f"This run is not finished.{again}"


def _tuned(run: Summary, record: Record, measurements: Measurements) -> Summary:
    env, margin = Config(run.profile.env), record.settings.margin
    if record.kind is RunKind.VERIFY:  # It leaves out the variables that the site sets itself.
        env = next((m.env for m in measurements if m.env), DEFAULT)
    search = measurements.comparisons(env, Phase.SEARCH)
    in_launches = measurements.comparisons(env, Phase.CONFIRM)
    confirmation = paired(measurements, env) if env else in_launches
    untouched = Comparisons().add(measurements.untouched())
    # Without launch knobs, a tuning run has a figure only for what it shipped.
    may_lose = bool(env) or record.kind is RunKind.VERIFY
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
            outcome=_outcome(gain, may_lose, margin),
            default_us=statistics.median(defaults_us),
            config=config,
            gain=gain,
            tried=tried.get(cell, ()),
        )

    controls = [abs(control.log_ratio) for control in search.controls + in_launches.controls]
    noise = math.expm1(statistics.median(controls)) if controls else None
    return replace(run, cells=tuple(map(result, record.cells)), noise=noise)


def _observed(run: Summary, record: Record, measurements: Measurements) -> Summary:
    """Summarise a run in which nothing was confirmed, such as a bench run or imported logs."""
    margin = record.settings.margin
    usable = [
        m
        for m in measurements
        if m.status is Status.OK and not measurements.is_banned(m.cell.collective, m.config)
    ]
    times_us: dict[Cell, dict[Config, list[float]]] = defaultdict(lambda: defaultdict(list))
    for m in usable:
        if m.time_us:
            times_us[m.cell][m.config].append(m.time_us)
    tried, rule_for = _tried(Comparisons().add(usable)), _rule_finder(run.profile)

    def result(cell: Cell) -> CellResult:
        medians_us = {config: statistics.median(each) for config, each in times_us[cell].items()}
        default_us = medians_us.pop(DEFAULT, None)
        if default_us is None:
            best = min(medians_us.items(), key=lambda entry: entry[1], default=None)
            return CellResult(cell=cell, outcome=Outcome.NOT_MEASURED, rival=best)
        if not medians_us:
            return CellResult(cell=cell, outcome=Outcome.DEFAULT_KEPT, default_us=default_us)
        # A default of the same launch is the better baseline, where there is one.
        ratios = {config: time_us / default_us for config, time_us in medians_us.items()}
        ratios |= dict(tried.get(cell, ()))
        ranked = tuple(sorted(ratios.items(), key=lambda entry: entry[1]))
        rule = rule_for(cell)
        rival = rule.config if rule and rule.config in ratios else ranked[0][0]
        return CellResult(
            cell=cell,
            outcome=Outcome.UNCONFIRMED,
            default_us=default_us,
            config=rival if ratios[rival] * (1 + margin) <= 1 else DEFAULT,
            tried=ranked,
            rival=(rival, default_us * ratios[rival]),
        )

    return replace(run, cells=tuple(map(result, record.cells)))


def _rule_finder(profile: Profile) -> Callable[[Cell], Rule | None]:
    rules: dict[tuple[str, int, int], list[Rule]] = defaultdict(list)
    for rule in profile.rules:
        rules[rule.series].append(rule)
    return lambda cell: next((rule for rule in rules[cell.series] if rule.covers(cell)), None)


def _default_bands(measurements: Measurements) -> dict[Cell, tuple[float, float]]:
    times_us: dict[Cell, list[float]] = defaultdict(list)
    for m in measurements.untouched():
        times_us[m.cell] += filter(None, (m.p25_us, m.time_us, m.p75_us))
    return {cell: (min(each), max(each)) for cell, each in times_us.items() if each[1:]}


def _outcome(gain: Gain | None, may_lose: bool, margin: float) -> Outcome:
    if not may_lose:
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
