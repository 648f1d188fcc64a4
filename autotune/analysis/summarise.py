"""From a run folder's measurements and profile to its summary."""

import math
import statistics
from collections import defaultdict

from autotune.analysis.across_launches import Survey, is_clearly_slower, paired
from autotune.analysis.confirmation import Evidence
from autotune.analysis.knob_effects import knob_effects
from autotune.analysis.summary import CellResult, Outcome, Summary
from autotune.analysis.timeline import timeline
from autotune.core.cell import Cell
from autotune.core.comparison import Comparisons
from autotune.core.config import Config
from autotune.core.measurement import Gain, Phase
from autotune.core.spec import Spec
from autotune.profile.document import load_profile
from autotune.profile.model import Profile, Rule
from autotune.store.folder import RunFolder


def summarise(folder: RunFolder) -> Summary:
    record, measurements = folder.read_record(), folder.read_measurements()
    has_profile = folder.profile_path.exists()
    profile = (
        load_profile(folder.profile_path)
        if has_profile
        else Profile(backend=record.system.backend)
    )
    env = Config(profile.env)
    search = Comparisons().add(m for m in measurements if m.phase is Phase.SEARCH and m.env == env)
    in_launches = Comparisons().add(
        m for m in measurements if m.phase is Phase.CONFIRM and m.env == env
    )
    confirmation = paired(measurements, env) if env else in_launches
    untouched = Comparisons().add(m for m in measurements if not m.env and not m.config)
    evidence, tried = Evidence(confirmation), _tried(search)
    faults = tuple(m for m in measurements if m.status.is_fault)
    failed = {m.cell for m in faults if not m.config and not m.env}
    rules: dict[tuple[str, int, int], list[Rule]] = defaultdict(list)
    for rule in profile.rules:
        rules[rule.series].append(rule)

    def result(cell: Cell) -> CellResult:
        defaults_us = confirmation.defaults_us.get(cell) or untouched.defaults_us.get(cell)
        if not defaults_us:
            outcome = Outcome.FAILED if cell in failed else Outcome.NOT_MEASURED
            return CellResult(cell=cell, outcome=outcome)
        config = next((rule.config for rule in rules[cell.series] if rule.covers(cell)), Config())
        gain = evidence.gain([(cell, config)]) if evidence.launches((cell, config)) else None
        return CellResult(
            cell=cell,
            outcome=_outcome(gain, bool(env), record.spec.get("margin", Spec().margin)),
            default_us=statistics.median(defaults_us),
            config=config,
            gain=gain,
            tried=tried.get(cell, ()),
        )

    controls = [abs(control.log_ratio) for control in search.controls + in_launches.controls]
    cells = tuple(map(result, record.cells))
    timed = {result.cell for result in cells if result.has_time}
    unfinished = [] if record.finished else [_UNFINISHED]
    return Summary(
        folder=folder.path,
        system=record.system,
        profile=profile,
        cells=cells,
        faults=faults,
        noise=math.expm1(statistics.median(controls)) if controls else None,
        is_conclusive=record.finished and not record.unconfirmed,
        notes=(*unfinished, *record.notes),
        knob_effects=knob_effects(Survey(measurements)),
        timeline=timeline(measurements, env, timed),
    )


_UNFINISHED = "This run is not finished. The same tune command continues it."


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
