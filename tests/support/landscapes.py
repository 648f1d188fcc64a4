"""Landscapes whose truth is known by construction, and how a profile does on one."""

import math
import random
from itertools import product

from autotune.core.cell import COLLECTIVES, Cell
from autotune.core.config import DEFAULT, Config
from autotune.core.landscape import Landscape, Recorded, Timing

SIZES = tuple(4**power for power in range(3, 12))


def write_landscape(
    path,
    ratios,
    *,
    collectives=("allreduce",),
    ranks=(4,),
    sizes=SIZES,
    library="openmpi-5.0.11",
):
    """`ratios` maps an algorithm to its time over the default's, or a function of the cell."""
    times = {}
    for cell in (
        Cell(collective=c, nodes=1, ranks=r, bytes=s)
        for c in collectives
        for r in ranks
        for s in sizes
    ):
        default_us = 10 + cell.bytes / 2000
        times[cell] = {DEFAULT: Timing(time_us=default_us)} | {
            Config({"algorithm": name}): Timing(
                time_us=default_us * (ratio(cell) if callable(ratio) else ratio)
            )
            for name, ratio in ratios.items()
        }
    path.write_text(Landscape(system="made up", library=library, times=times).to_csv())
    return path


def chosen_ratios(profile, landscape):
    """Each cell's recorded time under the profile, over its default's."""
    ratios = {}
    for cell, times in landscape.times.items():
        rule = profile.lookup(cell.collective, cell.bytes, ranks=cell.ranks, nodes=cell.nodes)
        ratios[cell] = times[rule.config if rule else DEFAULT].time_us / times[DEFAULT].time_us
    return ratios


def gain_captured(profile, landscape):
    possible = sum(
        math.log(times[DEFAULT].time_us / min(timing.time_us for timing in times.values()))
        for times in landscape.times.values()
    )
    return -sum(map(math.log, chosen_ratios(profile, landscape).values())) / possible


def write_biased_landscape(path, ratio, *, bias, seed=0, launches=400, shape=(4, 1, 8)):
    """Cells of 6 algorithms, in which each launch favours each configuration by its own factor.

    `ratio(cell, number)` is an algorithm's true time over the default's, `bias` the sigma of the
    factors, and `shape` counts collectives, scales and sizes. The factors come in opposite pairs,
    so that the median over launches is the truth.
    """
    rng, rows = random.Random(seed), []
    cells = [
        Cell(collective=collective, nodes=1, ranks=2 << scale, bytes=64 * 2 ** (2 * size))
        for collective, scale, size in product(COLLECTIVES[: shape[0]], *map(range, shape[1:]))
    ]
    configs = [DEFAULT, *(Config({"algorithm": f"a{number}"}) for number in range(6))]
    for launch in range(launches if bias else 1):
        if launch % 2 == 0:
            logs = [rng.gauss(0, bias) for _ in configs]
        for cell, (number, config) in product(cells, enumerate(configs)):
            time_us = 100 * (ratio(cell, number - 1) if config else 1)
            timing = Timing(time_us=time_us * math.exp(logs[number] * (-1) ** launch))
            rows.append(Recorded(cell=cell, config=config, timing=timing, launch=str(launch)))
    path.write_text(Landscape.of_rows(rows, "made up", "made up").to_csv())
    return path


def _formula_times(collective, count, size, latency_us, us_per_byte):
    """Each algorithm's time by its rounds and bytes (Thakur, Rabenseifner and Gropp, 2005)."""
    rounds, whole = math.ceil(math.log2(count)), math.floor(math.log2(count))
    wire_us, moved = size * us_per_byte, (count - 1) / count
    # Ranks beyond a power of two first fold into it, and one without a partner waits.
    fold_us = (2 * (latency_us + wire_us) if rounds > whole else 0) * (1 + count % 2)
    if collective == "allreduce":
        return {
            "recursive_doubling": whole * (latency_us + wire_us) + fold_us,
            "rabenseifner": 2 * whole * latency_us + 2 * moved * wire_us + fold_us,
            "ring": 2 * (count - 1) * latency_us + 2 * moved * wire_us,
            "nonoverlapping": 2 * rounds * (latency_us + wire_us),
        }
    if collective == "allgather":
        ring_us = (count - 1) * latency_us + moved * wire_us
        return {
            "bruck": rounds * latency_us + 1.4 * moved * wire_us,
            "recursive_doubling": whole * latency_us + 1.1 * moved * wire_us + fold_us,
            "neighbor": 1.3 * ring_us if count % 2 else count / 2 * latency_us + moved * wire_us,
            "ring": ring_us,
        }
    return {
        "binomial": rounds * (latency_us + wire_us),
        "basic_linear": latency_us + (count - 1) * (0.1 * latency_us + wire_us),
        "pipeline": (math.sqrt((count - 2) * latency_us) + math.sqrt(wire_us)) ** 2 + latency_us,
        "scatter_allgather": 2 * rounds * latency_us + 2 * moved * wire_us + fold_us / 2,
    }


# What the made-up library runs below and from 64 KiB, whatever the scale.
_FORMULA_DEFAULTS = {
    "allreduce": ("recursive_doubling", "rabenseifner"),
    "allgather": ("bruck", "ring"),
    "broadcast": ("binomial", "scatter_allgather"),
}


def write_formula_landscape(
    path, nodes, *, collectives=tuple(_FORMULA_DEFAULTS), latency_us=2.0, gbps=100, sizes=None
):
    """One rank on each node, by latency and bandwidth. Some algorithms suffer at odd counts."""
    times = {}
    for name, count, size in product(collectives, nodes, sizes or [4**n for n in range(3, 14)]):
        by_name = _formula_times(name, count, size, latency_us, 8e-3 / gbps)
        default_us = by_name[_FORMULA_DEFAULTS[name][size >= 2**16]]
        times[Cell(collective=name, nodes=count, ranks=count, bytes=size)] = {
            DEFAULT: Timing(time_us=default_us),
            **{Config({"algorithm": a}): Timing(time_us=us) for a, us in by_name.items()},
        }
    path.write_text(Landscape(system="made up", library="openmpi-5.0.11", times=times).to_csv())
    return path
