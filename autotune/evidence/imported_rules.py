"""The rules that a sweep made by hand suggests. None has evidence until `verify` has run."""

import math
import statistics
from collections import defaultdict
from typing import NamedTuple

from autotune.core.cell import Cell
from autotune.core.config import DEFAULT, Config
from autotune.core.errors import InputError, plural
from autotune.core.library import LIBRARIES
from autotune.core.measurement import Pair
from autotune.core.measurement_set import Measurements
from autotune.evidence.ranges import SizeGrid
from autotune.profile.hazards import Use
from autotune.profile.model import Rule
from autotune.profile.target import target_for
from autotune.runs.record import Record


class Suggestion(NamedTuple):
    rules: tuple[Rule, ...]
    notes: list[str]


def suggest_rules(record: Record, measurements: Measurements) -> Suggestion:
    """Choose for each cell the configuration that beat the default in every repeat."""
    if not any(m.config for m in measurements):
        return Suggestion((), [])
    margin = record.settings.margin
    for source in record.sources:
        if source.failure and source.collective:
            measurements.ban(source.collective, Config.parse(source.config))
    log_ratios: dict[Pair, list[float]] = defaultdict(list)
    for c in measurements.comparisons(DEFAULT).candidates:
        log_ratios[c.cell, c.config].append(c.log_ratio)
    grid = SizeGrid(m.cell for m in measurements)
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
    if not log_ratios:
        notes.append(
            "No size has both a default and another configuration, so nothing could be compared. "
            "Add a log of the default, or label one as FILE=default."
        )
    return Suggestion(grid.rules(choices), notes)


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
