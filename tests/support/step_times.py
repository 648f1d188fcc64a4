"""Simulated step times, and what `compare --in-job` makes of them."""

from collections.abc import Callable

import numpy as np

from autotune.comparison.in_job.arms import RuleSet
from autotune.comparison.in_job.estimate import TimedStep
from autotune.comparison.in_job.job import Design
from autotune.comparison.in_job.records import JobRecord
from autotune.comparison.in_job.result import InJobResult
from autotune.workloads.tracer.agreement import PROFILE, schedule
from autotune.workloads.tracer.switching import FIRST_MEETING

DESIGN = Design()
AT = np.arange(DESIGN.steps)
Noise = Callable[[np.random.Generator], np.ndarray]


def noise(rng: np.random.Generator, correlation: float = 0.0) -> np.ndarray:
    """5% a step."""
    shocks = rng.normal(0, 0.05 * np.sqrt(1 - correlation**2), len(AT) + 100)
    return np.convolve(shocks, correlation ** np.arange(101), "valid")


def wave(rng: np.random.Generator) -> np.ndarray:
    return 0.05 * np.sin(2 * np.pi * (AT / rng.uniform(150, 600) + rng.random()))


KINDS: dict[str, Noise] = {
    "a wave of 5%": lambda rng: noise(rng) + wave(rng),
    "a ramp of 20%": lambda rng: noise(rng) + rng.choice([-0.2, 0.2]) * AT / len(AT),
    "a random walk": lambda rng: noise(rng) + rng.normal(0, 0.004, len(AT)).cumsum(),
    "a jump of 10%": lambda rng: noise(rng) + 0.1 * (rng.integers(len(AT)) < AT),
    "a slow warm-up": lambda rng: noise(rng) + 0.3 * np.exp(-AT / 40),
    "wave, 2% stall 3x": lambda rng: noise(rng) + wave(rng) + 1.1 * (rng.random(len(AT)) < 0.02),
    "wave, every 10th +20%": lambda rng: (
        noise(rng) + wave(rng) + 0.2 * (rng.integers(10) == AT % 10)
    ),
    "wave, heavy tails": lambda rng: 0.05 * rng.standard_t(3, len(AT)) / np.sqrt(3) + wave(rng),
    "wave, correlation 0.3": lambda rng: noise(rng, 0.3) + wave(rng),
    "wave, correlation 0.6": lambda rng: noise(rng, 0.6) + wave(rng),
    "wave, correlation 0.9": lambda rng: noise(rng, 0.9) + wave(rng),
}


def simulate(log_times: np.ndarray, gain: float, variants: int, seed: int) -> InJobResult:
    """Every arm with rules takes `gain` off a step."""
    length = DESIGN.block_steps
    sets = [RuleSet(name=str(n), collectives=frozenset()) for n in range(2 + variants)]
    rounds = schedule(range(2, len(sets)), (DESIGN.steps - FIRST_MEETING) // length, seed)
    blocks = [(number, arm) for number, arms in enumerate(rounds) for arm in arms]
    seconds = np.exp(log_times[FIRST_MEETING:])
    steps = [
        TimedStep(number, block, arm, seconds[block * length + at] * (1 - gain * (arm >= PROFILE)))
        for block, (number, arm) in enumerate(blocks)
        for at in range(1, length)
    ]
    return InJobResult(sets=sets, record=JobRecord(steps=steps), launch_knobs={})
