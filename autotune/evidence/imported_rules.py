"""The rules and variables that a sweep made by hand suggests. Only `verify` gives evidence."""

import math
import statistics
from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

from autotune.core.cell import Cell, scales_text
from autotune.core.config import DEFAULT, Config
from autotune.core.errors import InputError, plural
from autotune.core.labels import knobs_of, variables_of
from autotune.core.library import LIBRARIES
from autotune.core.measurement import Pair
from autotune.core.measurement_set import Measurements
from autotune.evidence.imported_variables import compare_labels, suggested_env
from autotune.evidence.ranges import SizeGrid
from autotune.profile.hazards import Use
from autotune.profile.model import Rule
from autotune.profile.target import target_for
from autotune.runs.record import Record


class Suggestion(NamedTuple):
    rules: tuple[Rule, ...]
    notes: list[str]
    env: Config = DEFAULT


def suggest_rules(record: Record, measurements: Measurements) -> Suggestion:
    """Choose for each cell the configuration that beat the default in every repeat."""
    if not any(m.config for m in measurements):
        return Suggestion((), [])
    margin, labels = record.settings.margin, compare_labels(record, measurements)
    env, grid = suggested_env(labels), SizeGrid(m.cell for m in measurements)
    measurements = _per_call(record, measurements, env)
    log_ratios: dict[Pair, list[float]] = defaultdict(list)
    for c in measurements.comparisons(DEFAULT).candidates:
        log_ratios[c.cell, c.config].append(c.log_ratio)
    choices: dict[Cell, Config] = {}
    refused: dict[tuple[str, Config], str] = {}
    for cell, config in sorted(log_ratios, key=lambda pair: statistics.fmean(log_ratios[pair])):
        logs = log_ratios[cell, config]
        if cell in choices or -statistics.fmean(logs) < math.log1p(margin) or max(logs) >= 0:
            continue
        if measurements.is_banned(cell.collective, config):
            refused[cell.collective, config] = "a run of it failed or gave wrong data."
        elif obstacle := _obstacle(grid.rule([cell], config), record):
            refused[cell.collective, config] = obstacle
        else:
            choices[cell] = config
    notes = [_refusals_note(refused)] if refused else []
    if env and (slower := {effect.cell.scale for effect in labels[0].clear(-1)}):
        notes.append(
            f"The profile's variables were also slower, at {scales_text(slower)}. That may be "
            "noise, as most scales do not show it. Verify there before a job runs there."
        )
    if not (log_ratios or labels):
        notes.append(
            "No size has both a default and another configuration, so nothing could be compared. "
            "Add a log of the default, or label one as FILE=default."
        )
    return Suggestion(grid.rules(choices), notes, env)


def _per_call(record: Record, measurements: Measurements, env: Config) -> Measurements:
    """The times that differ only in per-call knobs: those under `env`, if any were swept there."""
    labels = {m.config for m in measurements}
    under = env if any(variables_of(c) == env and knobs_of(c) for c in labels) else DEFAULT
    failed = [(m.cell.collective, m.config) for m in measurements.faults]
    failed += [(s.collective or "", Config.parse(s.config)) for s in record.sources if s.failure]
    if any(map(variables_of, labels)):
        own = (m for m in measurements if variables_of(m.config) == under)
        measurements = Measurements(replace(m, config=knobs_of(m.config)) for m in own)
    for collective, label in failed:
        if variables_of(label) in (DEFAULT, env):
            measurements.ban(collective, knobs_of(label))
    return measurements


def _obstacle(rule: Rule, record: Record) -> str | None:
    if record.system.backend not in LIBRARIES:
        return None
    target, library = (
        target_for(record.system.backend),
        record.system.fingerprint.get("library", ""),
    )
    try:
        target.check(rule)
    except InputError as error:
        return error.cause
    # `import` has no options for these two. It suggests such rules, and deployment warns of them.
    assumed = ("assume_commutative", "assume_matching_counts", *record.settings.assumptions())
    return target.why_unsafe(Use(rule.collective, rule.ranks, rule.config, library), assumed)


def _refusals_note(refused: dict[tuple[str, Config], str]) -> str:
    (collective, config), reason = next(iter(refused.items()))
    count = len(refused) - 1
    more = f" The same goes for {plural(count, 'other configuration')}." if count else ""
    return f"{config} was faster for {collective}, but got no rule: {reason}{more}"
