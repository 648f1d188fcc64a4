"""What every sampler must do, when a plain Optuna study asks it."""

import optuna
import pytest
from optuna.samplers import BruteForceSampler, TPESampler

from autotune.core.cell import Cell
from autotune.core.config import DEFAULT, Config
from autotune.core.grouping import grouped
from autotune.core.measurement import Measurement, Status
from autotune.core.spec import SAMPLER_NAMES
from autotune.runs.budget import CostEstimator
from autotune.search.parameters import ParameterSpace, pair_of, pair_params
from autotune.search.registry import SAMPLERS, pair_sampler
from autotune.search.sampler import RoundBudget
from autotune.search.state import SearchState

CELLS = [Cell(collective="allreduce", nodes=1, ranks=4, bytes=4**n) for n in range(3, 9)]
WIDER = [Cell(collective="allreduce", nodes=2, ranks=8, bytes=4**n) for n in range(3, 9)]
FAST, SLOW, BROKEN = (Config({"algorithm": name}) for name in ("fast", "slow", "broken"))
OBJECTS = {
    "brute force": lambda: BruteForceSampler(seed=0),
    "grouped tpe": lambda: TPESampler(seed=0, n_startup_trials=1, multivariate=True, group=True),
}
pytestmark = pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")


@pytest.fixture(params=[*SAMPLERS, *OBJECTS])
def sampler(request):
    name = request.param
    return pair_sampler(OBJECTS[name]() if name in OBJECTS else name, seed=0)


def state_of(candidates):
    return SearchState(candidates, CostEstimator(lambda *_: 1.0))


@pytest.fixture
def state():
    return state_of({cell: [FAST, SLOW, BROKEN] for cell in CELLS})


def play_round(sampler, state, seconds, spare_s=100, waves=((CELLS[0].scale,),)):
    """Ask for a whole round, then tell it. Give the pairs that the trials' parameters name."""
    pairs = ((cell, c) for cell, configs in state.candidates().items() for c in configs)
    space, study = ParameterSpace(map(pair_params, pairs)), optuna.create_study(sampler=sampler)
    sampler.plan(state, RoundBudget(waves, seconds, spare_s))
    trials = [study.ask(space.of(names)) for names in iter(sampler.next_parameters, [])]
    for trial in trials:
        study.tell(trial, 1 + trial.number / 100)
    return [pair_of(trial.params) for trial in trials]


def seconds_of(pairs):
    return len(pairs) + len({cell for cell, _ in pairs})


def test_the_spec_offers_every_sampler():
    assert set(SAMPLER_NAMES) == set(SAMPLERS)


def test_a_round_fits_its_time_with_the_defaults_counted(sampler, state):
    pairs = play_round(sampler, state, 7)

    assert 4 <= seconds_of(pairs) <= 7
    assert len(set(pairs)) == len(pairs)


def test_nothing_is_asked_for_when_nothing_fits(sampler, state):
    assert play_round(sampler, state, 1, spare_s=1.5) == []


def test_scales_of_one_wave_each_get_the_whole_round(sampler):
    state = state_of({cell: [FAST, SLOW, BROKEN] for cell in CELLS + WIDER})
    scales = CELLS[0].scale, WIDER[0].scale

    in_turn = play_round(sampler, state, 8, waves=[[scale] for scale in scales])
    beside = grouped(play_round(sampler, state, 8, waves=[scales]), lambda pair: pair[0].scale)

    assert seconds_of(in_turn) <= 8
    assert all(7 <= seconds_of(beside[scale]) <= 8 for scale in scales)


def test_only_candidates_are_asked_for_where_cells_have_different_knobs(sampler):
    chains = [Config({"algorithm": "chain", "fanout": 2**n, "bytes": n}) for n in range(3)]
    state = state_of({CELLS[0]: [FAST, *chains[:2]], CELLS[1]: [SLOW, chains[2]]})
    for _ in range(2):
        pairs = play_round(sampler, state, 5)
        assert pairs
        assert all(config in state.candidates()[cell] for cell, config in pairs)
        state.add([Measurement(cell=cell, config=config, time_us=1) for cell, config in pairs])


def test_a_faulty_candidate_is_dropped_at_every_size(sampler, state):
    state.add([Measurement(cell=CELLS[0], config=BROKEN, status=Status.WRONG)])

    assert {config for _, config in play_round(sampler, state, 100)} == {FAST, SLOW}
    assert all(config != BROKEN for _, config in sampler.beliefs(state))


def test_beliefs_follow_the_measurements_of_the_state_that_is_asked_about(sampler):
    for fast, slow in ((FAST, SLOW), (SLOW, FAST)):
        state = state_of({cell: [FAST, SLOW, BROKEN] for cell in CELLS})
        state.add(
            [
                Measurement(cell=cell, config=config, time_us=time_us, cost_s=1)
                for cell in CELLS
                for config, time_us in {DEFAULT: 10, fast: 5, slow: 20}.items()
            ]
        )
        beliefs = sampler.beliefs(state)

        assert all(beliefs[c, fast].mean < -0.5 and beliefs[c, slow].mean > 0.3 for c in CELLS)
