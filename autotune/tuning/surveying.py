"""The search for launch knobs: every cell under each environment that Optuna asks for."""

import math
from collections.abc import Mapping, Sequence

from autotune.analysis.across_launches import CLEARLY_SLOWER, Survey
from autotune.core.cell import Cell
from autotune.core.config import DEFAULT, Config
from autotune.core.measurement import Phase
from autotune.core.space import LaunchKnob
from autotune.core.spec import Spec
from autotune.search.launch_study import LaunchStudy
from autotune.store import journal
from autotune.tuning.session import Session

_FIRST_BASELINES = 2
_TRIALS_PER_BASELINE = 4
_TRIALS_PER_KNOB = 6


def survey_round(session: Session, env: Config, until_s: float) -> bool:
    """Time the default in every cell under an environment, and say whether nothing failed."""
    results = session.measure_defaults(
        Phase.SURVEY, session.record.cells, until_s=until_s, env=env
    )
    return not any(result.status.is_fault for result in results)


def round_s(session: Session, *, thorough: bool = False) -> float:
    """What one launch of every cell's default costs."""
    cells = session.record.cells
    return session.launch_cost_s(cells) + sum(
        session.costs.seconds(c, thorough=thorough) for c in cells
    )


def survey(
    session: Session,
    spec: Spec,
    knobs: Sequence[LaunchKnob],
    weights: Mapping[Cell, float],
    until_s: float,
) -> Config:
    """The most promising environment, which may be the untouched one."""
    path, checkpoint = session.folder.study_path, session.record.checkpoint
    path.touch()
    journal.drop_torn_line(path)
    study = LaunchStudy(path, knobs, spec.seed)
    affordable = session.seconds_left(until_s) / round_s(session) - 1
    if session.stop.reason:
        return DEFAULT
    planned = checkpoint.setdefault(
        "planned_trials", min(int(0.8 * affordable), _TRIALS_PER_KNOB * len(knobs))
    )
    while session.seconds_left(until_s) >= round_s(session):
        tried = len(study.results()) - 1
        if (
            checkpoint.setdefault("baselines", 1)
            < _FIRST_BASELINES + tried // _TRIALS_PER_BASELINE
        ):
            survey_round(session, DEFAULT, until_s)
            checkpoint["baselines"] += 1
            continue
        if tried >= planned or (env := study.ask(planned)) is None:
            break
        # One bad setting must not eat the time of all the others.
        works = survey_round(session, env, min(until_s, session.spent_s() + 3 * round_s(session)))
        if session.stop.reason:
            break
        study.tell(
            env, _value(Survey(session.measurements), env, weights, spec) if works else None
        )
    return study.winner(math.log1p(spec.margin), Survey(session.measurements).noise(weights))


def _value(seen: Survey, env: Config, weights: Mapping[Cell, float], spec: Spec) -> float | None:
    """A cell that looks clearly slower would sink the environment later, so it costs extra."""
    value = seen.value(env, weights)
    if value is None or spec.allow_slower:
        return value
    losses = (
        r - math.log(CLEARLY_SLOWER) - 4 * seen.spread(c) for c, r in seen.log_ratios(env).items()
    )
    return value + max(0.0, *losses)
