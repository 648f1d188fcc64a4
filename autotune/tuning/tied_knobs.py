"""Launch knobs that each act on one collective, so that a launch tries a value for all at once."""

import math
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from autotune.core.config import DEFAULT, Config
from autotune.core.errors import plural
from autotune.core.grouping import grouped
from autotune.core.measurement import Phase
from autotune.evidence.launch_knobs import EnvEvidence, Objection
from autotune.evidence.tied_survey import LEADER_ROUNDS, TiedSurvey, part_for
from autotune.runs.record import NoteKind
from autotune.runs.session import Session
from autotune.search.launch_sampler import GivenEnv
from autotune.tuning.screening import Screening
from autotune.tuning.study import RunStudy
from autotune.tuning.survey import survey_round

_FIRST_BASELINES, _ROUNDS_PER_BASELINE = 2, 4


class TiedKnobs:
    def __init__(self, session: Session, study: RunStudy, screening: Screening) -> None:
        self._session, self._study, self._screening = session, study, screening
        self._record, self._budget = session.record, session.budget
        self._stage, self._all = session.record.tune.launch_knobs, session.runner.launch_knobs()
        self._tied = [knob for knob in self._all if knob.collective]
        self._by_collective = grouped(self._tied, lambda knob: knob.collective)
        self.are_several = len(self._by_collective) > 1

    def start_s(self, until_s: float) -> float:
        """The point of the budget at which the other knobs must leave the survey to these."""
        if not self._tied:
            return until_s
        rounds = LEADER_ROUNDS + max(len(own.singles) for own in self._surveys())
        others = sum(len(knob.values) for knob in self._all if not knob.collective)
        return until_s - self._budget.left_s(until_s) * rounds / (rounds + others)

    def added_to(self, contenders: list[Config], until_s: float) -> list[Config]:
        """Survey these knobs, and put their winners before the other knobs' contenders."""
        self._try_values(until_s)
        surveys = self._surveys()
        if untried := sum(len(own.untried()) for own in surveys):
            self._stage.lacked_time = True
            text = f"The budget left {plural(untried, 'value')} of launch knobs untried."
            self._record.note(NoteKind.BUDGET, text)
        for setting, seen in filter(None, (own.refused() for own in surveys)):
            self._screening.accepts(setting, Objection("it holds for every size", trade_off=seen))
        if not (best := self._joined(own.winner() for own in surveys)):
            return contenders
        return [*(self._joined([best, other]) for other in contenders[:1]), best, *contenders]

    def proven_parts(self) -> Iterator[Config]:
        """Each contender, without the settings of collectives that do not gain in fresh launches.

        A smaller environment must then pass launches of its own, since these chose it.
        """
        return filter(None, map(self._proven_part, list(self._stage.contenders or ())))

    def _proven_part(self, env: Config) -> Config:
        parts = {c: own for c, k in self._by_collective.items() if (own := part_for(k, env))}
        if parts:
            self._survey_once(env)
        if len(parts) < 2:
            return env
        objection = self._screening.run(env, ())
        if fault := self._session.measurements.fault_under(env):
            culprit = parts.get(fault.cell.collective, env)
            self._screening.accepts(culprit, objection)
            return self._proven_part(self._contender(env, env.keys() - culprit.keys()))
        if objection and objection.is_lack_of_time:
            return env
        kept = set(env)
        for collective, part in parts.items():
            if not self._screening.accepts(part, self._objection(env, collective)):
                kept -= part.keys()
        smaller = self._contender(env, kept)
        self._survey_once(smaller)
        return smaller

    def _objection(self, env: Config, collective: str | None) -> Objection | None:
        """Judge an environment as if the run had only one collective."""
        own = {c: w for c, w in self._record.cell_weights().items() if c.collective == collective}
        weights = [*own.values()] if self._record.weights else self._record.weights
        record = replace(self._record, cells=[*own], weights=weights, added_cells=[])
        return EnvEvidence(record, self._session.measurements, env).objection(())

    def _contender(self, env: Config, names: Collection[str]) -> Config:
        """A part of a contender, which becomes the next one."""
        part = Config({name: value for name, value in env.items() if name in names})
        contenders = self._stage.contenders or []
        if part and part not in contenders:
            contenders.insert(contenders.index(env) + 1, part)
        return part

    def _try_values(self, until_s: float) -> None:
        session, budget, stage = self._session, self._budget, self._stage
        while (
            self._tied and (left := budget.left_s(until_s) / budget.round_s(session.cells())) >= 1
        ):
            surveys = self._surveys()
            done = max(own.rounds_done() for own in surveys)
            suspect = min((s for own in surveys for s in own.suspects), key=str, default=None)
            # The last rounds go to the leaders, since one look at a value decides nothing.
            may_explore = left > LEADER_ROUNDS or not done
            env = suspect or self._joined(own.next_setting(may_explore) for own in surveys)
            if env and stage.baselines < _FIRST_BASELINES + done // _ROUNDS_PER_BASELINE:
                survey_round(session, DEFAULT, until_s)
                stage.baselines += 1
            elif not (env and self._launch(env, until_s)):
                break

    def _joined(self, settings: Iterable[Config]) -> Config:
        """As many of the settings as may be set together."""
        env, runner = DEFAULT, self._session.runner
        for setting in settings:
            more = Config({**env, **setting})
            env = env if runner.why_not_env(more) or runner.why_withheld(more) else more
        return env

    def _survey_once(self, env: Config) -> None:
        """Survey an environment if it is new, so that its test cells are chosen without bias."""
        if env and not self._session.measurements.under(env, Phase.SURVEY):
            self._launch(env, math.inf)

    def _launch(self, env: Config, until_s: float) -> bool:
        self._study.ask_env(GivenEnv(self._all, env), 0)
        measured = survey_round(self._session, env, until_s)
        self._study.tell()
        return bool(measured)

    def _surveys(self) -> list[TiedSurvey]:
        surveyed = (m for m in self._session.measurements if m.phase is Phase.SURVEY)
        launches = grouped(surveyed, lambda m: m.launch).values()
        only_tied = [own for own in launches if part_for(self._tied, own[0].env) == own[0].env]
        return [TiedSurvey(own, only_tied, self._record) for own in self._by_collective.values()]
