"""The search for launch knobs: every cell under each environment that Optuna asks for."""

import math
from collections.abc import Mapping, Sequence
from functools import partial

from autotune.core.cell import Cell
from autotune.core.config import DEFAULT, Config
from autotune.core.measurement import Phase
from autotune.core.spec import Spec
from autotune.evidence.across_launches import CLEARLY_SLOWER, Survey
from autotune.runs import journal
from autotune.runs.session import Session
from autotune.search.launch_study import LaunchStudy

_FIRST_BASELINES = 2
_TRIALS_PER_BASELINE = 4
_TRIALS_PER_KNOB = 6
_SHARE_PER_KNOB = 0.15


def survey_round(session: Session, env: Config, until_s: float) -> bool:
    """Time the default in every cell under an environment, and say whether nothing failed."""
    results = session.measure_defaults(
        Phase.SURVEY, session.record.cells, until_s=until_s, env=env
    )
    return not any(result.status.is_fault for result in results)


def survey(session: Session, until_s: float) -> list[Config]:
    """Find the environments that look better than the untouched one, the most promising first."""
    record, budget, path = session.record, session.budget, session.folder.study_path
    stage, knobs = record.tune.launch_knobs, session.runner.launch_knobs()
    spec, weights, round_s = (
        record.settings,
        record.cell_weights(),
        partial(budget.round_s, record.cells),
    )
    path.touch()
    journal.drop_torn_line(path)
    study = LaunchStudy(path, knobs, spec.seed)
    if stage.planned_trials is None:
        done, affordable = len(study.results()) - 1, budget.left_s(until_s) / round_s() - 1
        stage.planned_trials = min(done + int(0.8 * affordable), _TRIALS_PER_KNOB * len(knobs))
    while budget.left_s(until_s) >= round_s():
        tried = len(study.results()) - 1
        if stage.baselines < _FIRST_BASELINES + tried // _TRIALS_PER_BASELINE:
            survey_round(session, DEFAULT, until_s)
            stage.baselines += 1
            continue
        if tried >= stage.planned_trials or (env := study.ask(stage.planned_trials)) is None:
            break
        # One bad setting must not use up the time of all the others.
        works = survey_round(session, env, min(until_s, budget.spent_s() + 3 * round_s()))
        value = _value(Survey(session.measurements), env, weights, spec) if works else None
        study.tell(env, value)
    working = [env for env, value in study.results().items() if env and value is not None]
    contenders = _contenders(Survey(session.measurements), working, weights, spec)
    if len(contenders) > 1:
        # One slow launch of the smallest contender must not let needless knobs in.
        survey_round(session, contenders[-1], budget.spent_s() + 3 * round_s())
    return _contenders(Survey(session.measurements), working, weights, spec)


def _contenders(
    seen: Survey, envs: Sequence[Config], weights: Mapping[Cell, float], spec: Spec
) -> list[Config]:
    """The winner, and then the best part of each to fall back on."""
    values = {env: _value(seen, env, weights, spec) or 0.0 for env in envs}
    best_gain, least = -min(values.values(), default=0.0), math.log1p(spec.margin)
    # Every knob may cost something that the survey cannot see, so each must earn its place.
    price = max(least, _SHARE_PER_KNOB * best_gain, min(seen.noise(weights), best_gain / 2))
    scores = {env: value + price * len(env) for env, value in values.items() if value < -least}
    contenders: list[Config] = []
    while scores:
        contenders.append(min(scores, key=scores.__getitem__))
        scores = {env: s for env, s in scores.items() if env.items() < contenders[-1].items()}
    return contenders


def _value(seen: Survey, env: Config, weights: Mapping[Cell, float], spec: Spec) -> float | None:
    """The objective, with a penalty for a cell so slow that it would fail the screening."""
    value = seen.value(env, weights)
    if value is None or spec.allow_slower:
        return value
    losses = (
        r - math.log(CLEARLY_SLOWER) - 4 * seen.spread(c) for c, r in seen.log_ratios(env).items()
    )
    return value + max(0.0, *losses)
