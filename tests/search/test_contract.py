"""What every strategy must do."""

import pytest

from autotune.core.cell import Cell
from autotune.core.config import DEFAULT, Config
from autotune.core.measurement import Measurement, Status
from autotune.core.spec import STRATEGY_NAMES
from autotune.runs.budget import CostEstimator
from autotune.search.registry import STRATEGIES
from autotune.search.state import SearchState

CELLS = [Cell(collective="allreduce", nodes=1, ranks=4, bytes=4**n) for n in range(3, 9)]
FAST, SLOW, BROKEN = (Config({"algorithm": name}) for name in ("fast", "slow", "broken"))


@pytest.fixture(params=STRATEGIES.values(), ids=list(STRATEGIES))
def strategy(request):
    return request.param(seed=0)


@pytest.fixture
def state():
    return SearchState(
        {cell: [FAST, SLOW, BROKEN] for cell in CELLS}, CostEstimator(lambda *_: 1.0)
    )


def test_the_spec_offers_every_strategy():
    assert set(STRATEGY_NAMES) == set(STRATEGIES)


def test_a_round_fits_its_time_with_the_defaults_counted(strategy, state):
    chosen = strategy.propose(state, 7, 100)

    assert 4 <= sum(1 + len(configs) for configs in chosen.values()) <= 7
    assert all(len(set(configs)) == len(configs) for configs in chosen.values())


def test_nothing_is_proposed_when_nothing_fits(strategy, state):
    assert strategy.propose(state, 1, 1.5) == {}


def test_a_faulty_candidate_is_dropped_at_every_size(strategy, state):
    state.add([Measurement(cell=CELLS[0], config=BROKEN, status=Status.WRONG)])

    assert all(BROKEN not in configs for configs in strategy.propose(state, 100, 100).values())
    assert all(config != BROKEN for _, config in strategy.beliefs(state))


def test_beliefs_follow_the_measurements(strategy, state):
    times_us = {DEFAULT: 10, FAST: 5, SLOW: 20}
    state.add(
        [
            Measurement(cell=cell, config=config, time_us=time_us, cost_s=1)
            for cell in CELLS
            for config, time_us in times_us.items()
        ]
    )
    beliefs = strategy.beliefs(state)

    assert all(
        beliefs[cell, FAST].mean < -0.5 and beliefs[cell, SLOW].mean > 0.3 for cell in CELLS
    )
