"""Time and memory of one planning round: the fit, the beliefs, and Optuna's ask and tell.

Usage: python benchmarks/planning.py [--pairs 2000,20000]
The times that are planned from are made up. Each case runs in a process of its own.
"""

import argparse
import math
import random
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import islice, product
from pathlib import Path

from optuna.trial import TrialState

from autotune.core.cell import COLLECTIVES, Cell
from autotune.core.config import DEFAULT, Config
from autotune.core.measurement import Measurement
from autotune.runs.budget import CostEstimator
from autotune.search.journal import Journal, TrialResult
from autotune.search.modelled import CostModelSampler
from autotune.search.parameters import ParameterSpace, pair_params
from autotune.search.sampler import RoundBudget
from autotune.search.state import SearchState
from autotune.tuning.proposal import propose
from autotune.tuning.trials import PER_CALL, pair_results

# By candidate pairs, the most seconds.
TARGETS_S = {2000: 2, 20_000: 15}
MOST_GB = 2
SIZES = [4 * 2**power for power in range(5, 25)]
# By candidate pairs: collectives, scales, and configurations in each cell.
SHAPES = {
    "many collectives": {2000: (10, 1, 10), 20_000: (10, 10, 10)},
    "one, many scales": {2000: (1, 2, 50), 20_000: (1, 10, 100)},
    "one, one scale": {2000: (1, 1, 100), 20_000: (1, 1, 1000)},
}


def cost_s(size, call_us, thorough):
    return max(0.02, 5 * call_us / 1e6)


def made_up_state(collectives, scales, count, share):
    rng = random.Random(0)
    settings = product(range(1, 65), ("ll", "ll128", "simple"), "abcdef")
    configs = [
        Config({"algorithm": algorithm, "protocol": protocol, "channels": channels})
        for channels, protocol, algorithm in islice(settings, count)
    ]
    cells = [
        Cell(collective=collective, nodes=2**scale, ranks=4 * 2**scale, bytes=size)
        for collective, scale, size in product(COLLECTIVES[:collectives], range(scales), SIZES)
    ]
    best_size = {pair: rng.uniform(7, 26) for pair in product(COLLECTIVES, configs)}
    measurements = []
    for cell in cells if share else ():
        default_us = 10 + cell.bytes / 5000
        measurements.append(Measurement(cell=cell, config=DEFAULT, time_us=default_us))
        for config in rng.sample(configs, math.floor(share * count + rng.random())):
            off = abs(math.log2(cell.bytes) - best_size[cell.collective, config])
            ratio = math.exp(0.08 * off - 0.2 + rng.gauss(0, 0.04))
            measurements.append(Measurement(cell=cell, config=config, time_us=ratio * default_us))
    for m in measurements:
        m.cost_s = cost_s(m.cell.bytes, m.time_us, False)
    costs = CostEstimator(cost_s)
    costs.add(measurements)
    state = SearchState(dict.fromkeys(cells, configs), costs)
    state.add(measurements)
    state.seconds_left = 0.02 * len(cells) * count
    return state, measurements


def one_round(shape, share, path):
    """Trials, wall seconds, CPU seconds, and the process's peak memory in GB."""
    (state, measurements), sampler = made_up_state(*shape, share), CostModelSampler(seed=0)
    pairs = [(cell, c) for cell, configs in state.candidates().items() for c in configs]
    journal = Journal(path, {PER_CALL: ParameterSpace(map(pair_params, pairs))}, "speedup")
    journal.add(PER_CALL, pair_results(measurements))
    journal.write()
    waves = [[scale] for scale in {cell.scale for cell, _ in pairs}]

    wall_s, cpu_s = time.perf_counter(), time.process_time()
    propose(state, sampler.beliefs(state), margin=0.03)
    sampler.plan(state, RoundBudget(waves, state.seconds_left / 4, state.seconds_left))
    trials = list(journal.ask(PER_CALL, sampler))
    for trial in trials:
        attrs = {"launch": 1, "time_us": 10.0}
        journal.tell(trial, TrialResult(trial.params, TrialState.COMPLETE, 1.0, attrs))
    journal.write()
    wall_s, cpu_s = time.perf_counter() - wall_s, time.process_time() - cpu_s
    peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    return len(trials), wall_s, cpu_s, peak_gb


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", default="2000,20000", choices=("2000", "20000", "2000,20000"))
    sizes = map(int, parser.parse_args().pairs.split(","))
    print(f"{'pairs':>6}  {'shape':<17}measured  trials  wall s   CPU s  target s  peak GB")
    missed = False
    for pairs, name, share in product(sizes, SHAPES, (0, 0.25, 1)):
        with ProcessPoolExecutor(1) as pool, tempfile.TemporaryDirectory() as scratch:
            case = SHAPES[name][pairs], share, Path(scratch, "journal.log")
            trials, wall_s, cpu_s, peak_gb = pool.submit(one_round, *case).result()
        # Planning uses one thread, so CPU time is its wall time on a quiet machine.
        missed |= cpu_s > TARGETS_S[pairs] or peak_gb > MOST_GB
        print(
            f"{pairs:>6}  {name:<17}{share:>8.0%}{trials:>8}{wall_s:>8.2f}{cpu_s:>8.2f}"
            f"{TARGETS_S[pairs]:>10}{peak_gb:>9.2f}",
            flush=True,
        )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
