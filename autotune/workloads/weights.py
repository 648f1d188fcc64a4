"""How much each kind of call matters."""

import math
import statistics

from autotune.core.bandwidth import bus_factor
from autotune.workloads.model import Call, Workload

# A typical cluster. Only the ratio matters: a step costs as much as sending 50 kB.
_STEP_LATENCY_US = 5.0
_BYTES_PER_US = 10_000.0


def call_weights(workload: Workload) -> dict[Call, float]:
    """Each kind's share of communication time. The shares add up to one.

    A kind with no traced time gets a latency-bandwidth guess, scaled to the kinds that have one.
    """
    calls = workload.calls
    guesses = {
        call: usage.count * guessed_time_us(call) for call, usage in calls.items() if usage.count
    }
    traced = {call: time for call in guesses if (time := calls[call].time_us)}
    scale = statistics.median([time / guesses[call] for call, time in traced.items()] or [1.0])
    times = {call: traced.get(call, guess * scale) for call, guess in guesses.items()}
    total = sum(times.values())
    return {call: time / total for call, time in times.items()}


def guessed_latency_us(ranks: int | None) -> float:
    return _STEP_LATENCY_US * math.ceil(math.log2(max(ranks or 2, 2)))


def guessed_time_us(call: Call) -> float:
    moved = (call.bytes or 0) * bus_factor(call.collective, call.ranks or 2)
    return guessed_latency_us(call.ranks) + moved / _BYTES_PER_US
