"""Turn a prediction into a rule, which happens only when the user asks for it."""

import os
from dataclasses import replace
from pathlib import Path

from autotune.backends.registry import backend_class
from autotune.core.errors import InputError
from autotune.core.library import LIBRARIES
from autotune.core.units import MAX_BYTES
from autotune.evidence.ranges import SizeGrid
from autotune.prediction.forecast import PredictedChoice, is_legal
from autotune.profile.document import save_profile
from autotune.profile.model import Rule, in_order


def save_with_rule(forecast: PredictedChoice, out: Path) -> Rule:
    """Write a new profile: the run's own, and one rule that is marked as predicted."""
    if os.path.lexists(out):
        raise InputError(f"{out} exists, and is never overwritten. Give --out a new file name.")
    if objection := _objection(forecast):
        raise InputError(f"no rule was added for {forecast.cell}: {objection}")
    rule, profile = _rule(forecast), forecast.profile
    try:
        save_profile(replace(profile, rules=tuple(in_order([*profile.rules, rule]))), out)
    except OSError as error:
        raise InputError(f"cannot write {out}: {error.strerror}. Choose another --out.") from None
    return rule


def hazard(forecast: PredictedChoice) -> str | None:
    """Why a rule for the predicted choice is unsafe, unless the run was told that it is not."""
    library = forecast.profile.backend
    if library not in LIBRARIES or not forecast.config:
        return None
    return backend_class(library).rule_hazard(
        forecast.cell, forecast.config, forecast.record.settings
    )


def _objection(forecast: PredictedChoice) -> str | None:
    if forecast.profile.path is None:
        return "the run has no profile yet. Finish it with the same tune command."
    if forecast.rule:
        return f"the rule for {forecast.rule} already covers it. Use the run's own profile."
    if forecast.was_measured:
        return "it was measured, and no gain was confirmed. Tune again with a larger --budget."
    if not forecast.config:
        return "the default is predicted to be best. Use the run's own profile."
    return hazard(forecast)


def _rule(forecast: PredictedChoice) -> Rule:
    """Make a rule as wide as a measured size's would be, but overlapping no other."""
    cell, record = forecast.cell, forecast.record
    rule = SizeGrid([*record.all_cells(), cell]).rule([cell], forecast.config)
    others = [other for other in forecast.profile.rules if other.series == cell.series]
    start = max([rule.min_bytes, *(r.max_bytes + 1 for r in others if r.max_bytes < cell.bytes)])
    end = min([rule.max_bytes, *(r.min_bytes - 1 for r in others if r.min_bytes > cell.bytes)])
    start, end = (
        edge if is_legal(rule.config, replace(cell, bytes=edge), record) else cell.bytes
        for edge in (start, min(end, MAX_BYTES))
    )
    return replace(
        rule, min_bytes=start, max_bytes=end, measured_bytes=(), predicted=forecast.gain
    )
