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
