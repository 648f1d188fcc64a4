"""Each cell of a run: its default time, and what the profile was shown to do there."""

import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cache

from autotune.core.cell import Cell
from autotune.core.config import DEFAULT, Config
from autotune.core.gain import Gain
from autotune.core.grouping import grouped
from autotune.core.measurement import Phase, Status
from autotune.core.measurement_set import Comparisons, Measurements
from autotune.evidence.confirmation import Evidence
from autotune.evidence.launch_knobs import is_clearly_slower, paired
from autotune.profile.bridges import all_rules
from autotune.profile.model import PredictedGain, Profile, Rule
from autotune.runs.record import Record, RunKind


class Outcome(StrEnum):
    FASTER = "faster"
    DEFAULT_KEPT = "default kept"
    UNAFFECTED = "unaffected"  # Launch knobs apply, and no difference was confirmed.
    SLOWER = "slower"  # Launch knobs cost this cell time, and the user allowed that.
    FAILED = "failed"  # The default itself crashed, hung or gave wrong data.
    NOT_MEASURED = "not measured"
    UNCONFIRMED = "unconfirmed"  # Imported logs compare something with the default.
    PREDICTED = "predicted"  # Never measured, but a rule of the cost model's covers it.
    BRIDGED = "bridged"  # A bridge covers it, on the evidence of other scales.


class Basis(StrEnum):
    """Where a figure comes from, which must go with it wherever it is shown."""

    MEASURED = "measured"
    REPLAYED = "replayed"
    IMPORTED = "imported"
    UNCONFIRMED = "unconfirmed"
    PREDICTED = "predicted"
    BRIDGED = "bridged"


class Reason(StrEnum):
    """Why the best that was seen in a cell was not shipped."""

    NOISE = "within noise"
    MARGIN = "under the margin"
    LOST = "lost in confirmation"
    CHECK = "failed a check"
    BUDGET = "out of budget"
    STOPPED = "run not finished"
    HELD_BACK = "held back as unsafe"
    BANNED = "banned"
    WHOLE_JOB = "not for the whole job"
    PASSED_OVER = "passed over"
    UNVERIFIED = "not verified"


_UNTIMED = (Outcome.FAILED, Outcome.NOT_MEASURED, Outcome.PREDICTED, Outcome.BRIDGED)


@dataclass(frozen=True, kw_only=True)
class CellResult:
    cell: Cell
    outcome: Outcome
    default_us: float | None = None
    default_band_us: tuple[float, float] | None = None
    """From the lowest first quartile of any launch to the highest third quartile."""
    config: Config = DEFAULT
    """The per-call configuration that the profile deploys here."""
    gain: Gain | None = None
    """This cell's own figure, from confirmation launches only."""
    tried: tuple[tuple[Config, float], ...] = ()
    """What the search saw, fastest first, as time over the default's. Unconfirmed."""
    rival: tuple[Config, float] | None = None
    """The best labelled configuration of imported logs, and its time in µs. Unconfirmed."""
    predicted: PredictedGain | None = None
    default_choice: Config | None = None
    """What the untouched default ran, for a library that reports it. `summarise` sets the rest."""
    best_config: Config | None = None
    """The best seen, with any launch knobs that it needs and the profile lacks."""
    best_ratio: float | None = None
    """Its time over the default's. With a `reason`, it is unconfirmed and optimistic."""
    reason: Reason | None = None
    """None if nothing that was seen beat what was shipped."""
    reason_detail: str = ""

    @property
    def has_time(self) -> bool:
        return self.outcome not in _UNTIMED

    @property
    def is_changed(self) -> bool:
        """Whether its tuned time is more than the default's with noise on it."""
        return bool(self.rival) or self.outcome in (Outcome.FASTER, Outcome.SLOWER)

    def basis(self, of_run: Basis) -> Basis:
        """What the cell's tuned figures rest on."""
        if self.predicted:
            return Basis.PREDICTED
        if self.outcome is Outcome.BRIDGED:
            return Basis.BRIDGED
        return Basis.UNCONFIRMED if self.rival else of_run

    @property
    def ratio(self) -> float | None:
        """Tuned time over default time. `basis` says what it rests on."""
        if gain := self.gain or self.predicted:
            return 1 / gain.speedup
        return self.rival[1] / self.default_us if self.rival and self.default_us else None

    @property
    def tuned_us(self) -> float | None:
        if self.rival:
            return self.rival[1]
        if self.default_us is None or self.gain is None:
            return self.default_us
        return self.default_us / self.gain.speedup


def cell_results(record: Record, measurements: Measurements, profile: Profile) -> list[CellResult]:
    result_of = _tuned if record.kind.tests_profile else _observed
    bands = _default_bands(measurements)
    failed = {m.cell for m in measurements.faults if m.is_untouched}
    return [
        replace(result, outcome=Outcome.FAILED)
        if result.outcome is Outcome.NOT_MEASURED and result.cell in failed
        else replace(result, default_band_us=bands.get(result.cell))
        for result in result_of(record, measurements, profile)
    ]


def _tuned(record: Record, measurements: Measurements, profile: Profile) -> Iterable[CellResult]:
    env, margin = Config(profile.env), record.settings.margin
    if record.kind is RunKind.VERIFY:  # It leaves out the variables that the site sets itself.
        env = next((m.env for m in measurements if m.env), DEFAULT)
    search = measurements.comparisons(env, Phase.SEARCH)
    confirmation = (
        paired(measurements, env) if env else measurements.comparisons(env, Phase.CONFIRM)
    )
    untouched = Comparisons().add(measurements.untouched())
    # Without launch knobs, a tuning run has a figure only for what it shipped.
    may_lose = bool(env) or record.kind is RunKind.VERIFY
    evidence, tried, rule_for = (
        Evidence(confirmation, () if env else search.candidates),
        _tried(search),
        _rule_finder(profile),
    )

    @cache
    def correction(rule: Rule) -> float:
        """The factor by which a rule's gain was corrected for selection. Its cells share it."""
        pairs = [(cell, rule.config) for cell in rule.measured_cells()]
        if record.kind is RunKind.TUNE and rule.gain and all(map(evidence.launches, pairs)):
            return rule.gain.speedup / evidence.gain(pairs).speedup
        return 1.0

    def result(cell: Cell) -> CellResult:
        defaults_us = confirmation.defaults_us.get(cell) or untouched.defaults_us.get(cell)
        rule = rule_for(cell)
        config = rule.config if rule else DEFAULT
        gain = evidence.gain([(cell, config)]) if evidence.launches((cell, config)) else None
        if gain and rule:
            is_whole = rule.measured_bytes == (cell.bytes,) and record.kind is RunKind.TUNE
            gain = rule.gain if is_whole else _scaled(gain, correction(rule))
        if rule and rule.predicted and not gain:
            return CellResult(
                cell=cell, outcome=Outcome.PREDICTED, config=config, predicted=rule.predicted
            )
        if rule and rule.bridge and not gain:
            return CellResult(cell=cell, outcome=Outcome.BRIDGED, config=config)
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

    return map(result, record.asked_cells())


def _scaled(gain: Gain, factor: float) -> Gain:
    speedup, low, high = (round(x * factor, 4) for x in (gain.speedup, gain.low, gain.high))
    return replace(gain, speedup=speedup, low=low, high=high)


def _observed(
    record: Record, measurements: Measurements, profile: Profile
) -> Iterable[CellResult]:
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
    tried, rule_for = _tried(Comparisons().add(usable)), _rule_finder(profile)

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

    return map(result, record.cells)


def _rule_finder(profile: Profile) -> Callable[[Cell], Rule | None]:
    rules = grouped(all_rules(profile), lambda rule: rule.series)
    return lambda cell: next((r for r in rules.get(cell.series, ()) if r.covers(cell)), None)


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
    """Each cell's configurations with their mean time ratios, the fastest first."""
    by_pair = grouped(search.candidates, lambda c: (c.cell, c.config))
    means = {pair: statistics.fmean(c.log_ratio for c in each) for pair, each in by_pair.items()}
    ranked = grouped(sorted(means, key=means.__getitem__), lambda pair: pair[0])
    return {c: tuple((p[1], math.exp(means[p])) for p in pairs) for c, pairs in ranked.items()}
